//! Tells follow-ups from messages that stand on their own, and makes them self-contained without an
//! LLM.

mod lexicon;
mod search;
mod subject;
mod words;

use signalbox_protocol::understand::{FollowUp, Language};

use self::lexicon::Role;
pub(super) use self::search::related;
use self::subject::Subjects;
use self::words::{Word, noun_phrases, tag};
use super::rewriter::{Rewriter, join};
use super::text::{Text, View};
use super::{History, turns};

/// A message of more tokens than this explains itself.
const LONGEST_FOLLOW_UP: usize = 48;
/// The most words in a fragment, after its opener.
const LONGEST_FRAGMENT: usize = 8;

/// Builds the lexicon, so that no request has to.
pub(super) fn prepare() {
    lexicon::lexicon();
}

/// Whether `word` is a common word of English.
pub(super) fn is_everyday_word(word: &str) -> bool {
    lexicon::lexicon()
        .at(Text::new(word.to_owned()).view().tokens, 0)
        .is_some()
}

/// How `text` leans on the turns before it. A long one does not, and need not be tagged.
pub(super) fn kind(text: &Text) -> FollowUp {
    if text.view().tokens.len() > LONGEST_FOLLOW_UP {
        FollowUp::No
    } else {
        Message::parse(text).follow_up()
    }
}

/// A user's message, tagged.
pub(super) struct Message<'a> {
    text: View<'a>,
    words: Vec<Word<'a>>,
    is_long: bool,
}

impl<'a> Message<'a> {
    pub fn parse(text: &'a Text) -> Self {
        let text = text.view();
        let count = text.tokens.len();
        Self {
            text,
            words: tag(text.slice(0..count.min(LONGEST_FOLLOW_UP))),
            is_long: count > LONGEST_FOLLOW_UP,
        }
    }

    pub fn follow_up(&self) -> FollowUp {
        let has = |role| self.words.iter().any(|word| word.role == role);
        if self.is_long
            || self.words.iter().all(Word::is_mark)
            || (has(Role::Courtesy) && !has(Role::Aspect))
        {
            FollowUp::No
        } else if self.fragment().is_some() {
            FollowUp::Fragment
        } else if self.pronoun().is_some() {
            FollowUp::Pronoun
        } else if self.names_nothing() || self.lacks_place() {
            FollowUp::Implicit
        } else {
            FollowUp::No
        }
    }

    /// Whether it has no subject of its own. A bare number or identifier answers a question, and is
    /// none.
    fn names_nothing(&self) -> bool {
        let mut content = self.words.iter().filter(|word| word.role == Role::Content);
        let is_bare = self.words.iter().filter(|word| !word.is_mark()).count() == 1;
        content.all(|word| is_bare && word.text.bytes().any(|byte| byte.is_ascii_digit()))
    }

    /// Whether it asks what is near without saying near what, which Chinese would put first.
    fn lacks_place(&self) -> bool {
        let before = |at: usize| at.checked_sub(1).and_then(|at| self.words.get(at));
        let near = self.words.iter().position(|word| word.role == Role::Near);
        near.is_some_and(|at| before(at).is_none_or(|word| !word.is_noun() && word.text != "的"))
    }

    /// The words that vary the last question: "for Android" in "and for Android?", "安卓" in "那安卓呢?".
    fn fragment(&self) -> Option<&[Word<'a>]> {
        let is_lead_in = |word: &&Word<'_>| {
            word.role == Role::Opener
                || word.is_mark()
                || word.is(&[
                    "and", "or", "but", "ok", "okay", "so", "then", "also", "好的",
                ])
        };
        let (lead_in, rest) = self
            .words
            .split_at(self.words.iter().take_while(is_lead_in).count());
        let rest = rest.get(..=rest.iter().rposition(|word| !word.is_mark())?)?;
        let (rest, is_marked) = match rest {
            [start @ .., last] if last.text == "呢" => (start, true),
            [first, ..] if first.role == Role::Preposition && self.text.as_str().ends_with('?') => {
                (rest, true)
            }
            _ => (
                rest,
                lead_in
                    .iter()
                    .any(|word| word.role == Role::Opener || word.is(&["and", "or"])),
            ),
        };
        let is_verbless = rest.iter().all(|word| {
            matches!(
                word.role,
                Role::Content | Role::Aspect | Role::Vague | Role::Article | Role::Preposition
            ) || word.is(&["and", "or", "的"])
        });
        (is_marked && is_verbless && (1..=LONGEST_FRAGMENT).contains(&rest.len())).then_some(rest)
    }

    /// The position of the first pronoun that no earlier clause of the message accounts for.
    fn pronoun(&self) -> Option<usize> {
        let (mut clause_names_something, mut has_antecedent, mut has_name) = (false, false, false);
        for (at, word) in self.words.iter().enumerate() {
            match word.role {
                Role::Content => {
                    (clause_names_something, has_name) = (true, has_name || word.is_name)
                }
                Role::Joint => has_antecedent |= clause_names_something,
                Role::Person | Role::Things if has_name && word.is(&["his", "her", "their"]) => {}
                Role::Thing if self.is_placeholder(at) => {}
                Role::Thing | Role::Things | Role::Person | Role::Pointer if !has_antecedent => {
                    return Some(at);
                }
                _ => {}
            }
        }
        None
    }

    /// Whether an "it" only holds the place of what follows: "how long does it take to ship a
    /// parcel?"
    fn is_placeholder(&self, at: usize) -> bool {
        let (before, from) = self.words.split_at_checked(at).unwrap_or_default();
        let is_subject = before
            .last()
            .is_none_or(|word| !matches!(word.role, Role::Verb | Role::Preposition));
        let mut after = from.windows(4).take(4);
        is_subject
            && after.any(|words| {
                matches!(words, [head, to, verb, object] if to.is(&["to"]) && !object.is_mark() && !verb.is_name
                    && verb.role != Role::Article && (head.role != Role::Verb || head.is(&["take", "takes"])))
            })
    }

    /// A follow-up with what it leaves unsaid filled in, if the history tells.
    pub fn resolve(&self, rewriter: &Rewriter, history: &dyn History) -> Option<String> {
        let asked: Vec<Text> = turns(history)
            .filter(|it| it.from_user)
            .map(|it| rewriter.rewrite(&it.text))
            .collect();
        let asked: Vec<Message<'_>> = asked.iter().rev().map(Message::parse).collect();
        if let Some(fragment) = self
            .fragment()
            .filter(|words| words.iter().any(|it| it.role == Role::Content))
        {
            let at = asked
                .iter()
                .rposition(|message| message.follow_up() != FollowUp::Fragment)?;
            let (question, before) = asked.get(..=at)?.split_last()?;
            return match question.fill_in(before).map(Text::new) {
                Some(question) => self.vary(fragment, &Message::parse(&question)),
                None => self.vary(fragment, question),
            };
        }
        self.fill_in(&asked).or_else(|| {
            let answer = rewriter.rewrite(&turns(history).find(|turn| !turn.from_user)?.text);
            self.fill_in(&[Message::parse(&answer)])
        })
    }

    /// Names the subject that the `earlier` messages left in focus, if this one is a follow-up.
    fn fill_in(&self, earlier: &[Message<'_>]) -> Option<String> {
        if self.follow_up() == FollowUp::No {
            return None;
        }
        let mut subjects = Subjects::default();
        earlier.iter().for_each(|message| subjects.hear(message));
        let pronoun = self.pronoun();
        let subject = subjects.meant(
            pronoun
                .and_then(|at| self.words.get(at))
                .map(|word| word.role),
            self,
        )?;
        pronoun
            .and_then(|at| self.replace_pronoun(at, subject))
            .or_else(|| self.append(subject))
    }

    /// Asks `question` again, with `fragment` in the place of its counterpart.
    fn vary(&self, fragment: &[Word<'_>], question: &Message<'_>) -> Option<String> {
        let (first, last) = fragment.first().zip(fragment.last())?;
        let variation = self.text.between(first.bytes.start..last.bytes.end);
        let has_preposition = first.role == Role::Preposition;
        let counterparts = noun_phrases(&question.words).filter_map(|at| {
            let before = question
                .words
                .get(..at.start)?
                .iter()
                .rfind(|word| word.role != Role::Article);
            let preposition = before.filter(|word| word.role == Role::Preposition);
            let phrase = question.words.get(at)?;
            // In "iOS 17 devices" and "iOS上", a name takes the place of the name alone.
            let name = phrase
                .iter()
                .take_while(|it| {
                    it.is_name || it.text.starts_with(|first: char| first.is_ascii_digit())
                })
                .last();
            let name = name.filter(|_| fragment.iter().any(|word| word.is_name));
            let both_are_names = name.is_some();
            let shares_noun = last.text.is_ascii() && phrase.last()?.stem() == last.stem();
            let start = match preposition {
                Some(it) if has_preposition && (both_are_names || it.is(&[first.text])) => it,
                Some(_) if !has_preposition && both_are_names => phrase.first()?,
                _ if !has_preposition && shares_noun => phrase.first()?,
                _ => return None,
            };
            Some(start.bytes.start..name.or(phrase.last())?.bytes.end)
        });
        match counterparts.last() {
            Some(counterpart) => Some(question.splice(counterpart, &[variation])),
            None if question.is_long || question.is_chinese() => {
                Some(question.splice(0..0, &[variation, " "]))
            }
            None => Some(question.splice(
                question.end()?,
                &[if has_preposition { " " } else { ", " }, variation],
            )),
        }
    }

    fn replace_pronoun(&self, at: usize, subject: &str) -> Option<String> {
        let (pronoun, after) = self.words.get(at..)?.split_first()?;
        let next = after.iter().find(|word| word.role != Role::Vague);
        let precedes_noun = next.is_some_and(Word::is_noun);
        if pronoun.role == Role::Pointer && precedes_noun && !self.is_chinese() {
            return None;
        }
        if let [mark, verb, ..] = after
            && mark.text == "'"
            && verb.is(&["s", "re"])
        {
            let verb_in_full = if verb.is(&["s"]) { " is" } else { " are" };
            return Some(self.splice(
                pronoun.bytes.start..verb.bytes.end,
                &[subject, verb_in_full],
            ));
        }
        let is_possessive =
            pronoun.is(&["its", "their", "his"]) || (pronoun.is(&["her"]) && precedes_noun);
        let ending = match (is_possessive, subject.ends_with('s')) {
            (false, _) => "",
            (true, true) => "'",
            (true, false) => "'s",
        };
        Some(self.splice(pronoun.bytes.clone(), &[subject, ending]))
    }

    fn append(&self, subject: &str) -> Option<String> {
        if self.is_chinese() {
            return Some(self.splice(0..0, &[subject, " "]));
        }
        let link = match self.words.iter().rfind(|word| !word.is_mark())?.role {
            Role::Aspect => " of ",
            Role::Preposition => " ",
            _ => " for ",
        };
        Some(self.splice(self.end()?, &[link, subject]))
    }

    fn is_chinese(&self) -> bool {
        self.text.language() == Language::Zh
    }

    /// The place before the closing punctuation.
    fn end(&self) -> Option<std::ops::Range<usize>> {
        self.words
            .iter()
            .rfind(|word| !word.is_mark())
            .map(|word| word.bytes.end..word.bytes.end)
    }

    fn splice(&self, bytes: std::ops::Range<usize>, pieces: &[&str]) -> String {
        let mut spliced = self.text.between(0..bytes.start).to_owned();
        pieces.iter().for_each(|piece| join(&mut spliced, piece));
        join(
            &mut spliced,
            self.text
                .between(bytes.end..self.text.tokens.last().map_or(0, |token| token.end)),
        );
        spliced
    }
}
