//! Detects whether a message is a follow-up, and of which kind.

use signalbox_protocol::understand::{FollowUp, Language};

use super::words::{Word, tag};
use crate::lexicon::Role;
use crate::text::{Span, Text};

/// A message of more tokens than this explains itself.
const MAX_FOLLOW_UP_TOKENS: usize = 48;
/// The most words in a fragment, after its opener.
const MAX_FRAGMENT_WORDS: usize = 8;
/// How many words after a dummy "it" its infinitive may start.
const INFINITIVE_REACH: usize = 4;
/// Words that may come before a fragment, besides the openers.
const LEAD_INS: [&str; 9] = [
    "and", "or", "but", "ok", "okay", "so", "then", "also", "好的",
];

/// How `text` depends on the turns before it. A long one does not, and need not be tagged.
pub fn kind(text: &Text) -> FollowUp {
    if text.span().tokens.len() > MAX_FOLLOW_UP_TOKENS {
        return FollowUp::No;
    }
    Message::parse(text).follow_up()
}

/// A message with its words tagged.
pub struct Message<'a> {
    pub text: Span<'a>,
    /// Of a long message, only the first words.
    pub words: Vec<Word<'a>>,
    pub is_long: bool,
}

impl<'a> Message<'a> {
    pub fn parse(text: &'a Text) -> Self {
        let text = text.span();
        let token_count = text.tokens.len();
        Self {
            text,
            words: tag(text.slice(0..token_count.min(MAX_FOLLOW_UP_TOKENS))),
            is_long: token_count > MAX_FOLLOW_UP_TOKENS,
        }
    }

    pub fn is_chinese(&self) -> bool {
        self.text.language() == Language::Zh
    }

    /// The words that may name a subject.
    pub fn content_words(&self) -> impl Iterator<Item = &Word<'a>> {
        self.words.iter().filter(|word| word.role == Role::Content)
    }

    /// The last word before the closing punctuation.
    pub fn last_word(&self) -> Option<&Word<'a>> {
        self.words.iter().rfind(|word| !word.is_symbol())
    }

    pub fn follow_up(&self) -> FollowUp {
        if self.is_long || self.words.iter().all(Word::is_symbol) || self.is_small_talk() {
            FollowUp::No
        } else if self.fragment().is_some() {
            FollowUp::Fragment
        } else if self.unresolved_pronoun().is_some() {
            FollowUp::Pronoun
        } else if self.lacks_subject() || self.lacks_place() {
            FollowUp::Implicit
        } else {
            FollowUp::No
        }
    }

    fn has_role(&self, role: Role) -> bool {
        self.words.iter().any(|word| word.role == role)
    }

    fn is_small_talk(&self) -> bool {
        self.has_role(Role::Greeting) && !self.has_role(Role::Attribute)
    }

    /// Whether it has no subject of its own. A bare number or identifier answers a question, and is
    /// no subject.
    fn lacks_subject(&self) -> bool {
        let is_one_word = self.words.iter().filter(|word| !word.is_symbol()).count() == 1;
        self.content_words()
            .all(|word| is_one_word && word.text.bytes().any(|byte| byte.is_ascii_digit()))
    }

    /// Whether it asks what is near without saying near what, which Chinese would put first.
    fn lacks_place(&self) -> bool {
        let mut previous: Option<&Word<'_>> = None;
        for word in &self.words {
            if word.role == Role::RelativePlace {
                return previous.is_none_or(|place| !place.is_noun() && place.text != "的");
            }
            previous = Some(word);
        }
        false
    }

    /// The words that vary the last question: "for Android" in "and for Android?", or "安卓" in
    /// "那安卓呢?".
    pub fn fragment(&self) -> Option<&[Word<'a>]> {
        let start = self.words.iter().position(|word| !is_lead_in(word))?;
        let (lead_in, rest) = self.words.split_at_checked(start)?;
        let last = rest.iter().rposition(|word| !word.is_symbol())?;
        let rest = rest.get(..=last)?;

        let is_question = self.text.as_str().ends_with('?');
        let fragment = match rest {
            [fragment @ .., particle] if particle.text == "呢" => fragment,
            [first, ..] if first.role == Role::Preposition && is_question => rest,
            _ if lead_in.iter().any(introduces_fragment) => rest,
            _ => return None,
        };
        let is_short = (1..=MAX_FRAGMENT_WORDS).contains(&fragment.len());
        (is_short && fragment.iter().all(fits_fragment)).then_some(fragment)
    }

    /// The position of the first pronoun that no earlier clause of the message accounts for.
    pub fn unresolved_pronoun(&self) -> Option<usize> {
        let mut has_content = false;
        let mut has_name = false;
        let mut has_antecedent = false;
        for (index, word) in self.words.iter().enumerate() {
            match word.role {
                Role::Content => {
                    has_content = true;
                    has_name |= word.is_name;
                }
                Role::ClauseBreak => has_antecedent |= has_content,
                Role::PersonPronoun | Role::PluralPronoun
                    if has_name && word.is_any(&["his", "her", "their"]) => {}
                Role::SingularPronoun if self.is_dummy_pronoun(index) => {}
                Role::SingularPronoun
                | Role::PluralPronoun
                | Role::PersonPronoun
                | Role::Demonstrative
                    if !has_antecedent =>
                {
                    return Some(index);
                }
                _ => {}
            }
        }
        None
    }

    /// Whether an "it" only holds the place of what follows: "how long does it take to ship a
    /// parcel?"
    fn is_dummy_pronoun(&self, index: usize) -> bool {
        let (before, rest) = self.words.split_at_checked(index).unwrap_or_default();
        let is_object = before
            .last()
            .is_some_and(|word| matches!(word.role, Role::Verb | Role::Preposition));
        let mut windows = rest.array_windows().take(INFINITIVE_REACH);
        !is_object && windows.any(is_infinitive_clause)
    }
}

fn is_lead_in(word: &Word<'_>) -> bool {
    word.role == Role::Opener || word.is_symbol() || word.is_any(&LEAD_INS)
}

fn introduces_fragment(word: &Word<'_>) -> bool {
    word.role == Role::Opener || word.is_any(&["and", "or"])
}

/// A fragment has no verb and no pronoun.
fn fits_fragment(word: &Word<'_>) -> bool {
    let is_in_noun_phrase = matches!(
        word.role,
        Role::Content | Role::Attribute | Role::Modifier | Role::Article | Role::Preposition
    );
    is_in_noun_phrase || word.is_any(&["and", "or", "的"])
}

/// Matches "take to ship parcels" and "safe to delete logs".
fn is_infinitive_clause([head, to, verb, object]: &[Word<'_>; 4]) -> bool {
    to.is("to")
        && !object.is_symbol()
        && !verb.is_name
        && verb.role != Role::Article
        && (head.role != Role::Verb || head.is_any(&["take", "takes"]))
}
