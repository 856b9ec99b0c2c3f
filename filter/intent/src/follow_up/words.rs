//! Tags the words of a message, and finds its noun phrases.

use std::ops::Range;

use super::lexicon::{Role, lexicon, role};
use crate::phrases::splits_identifier;
use crate::table::Key;
use crate::text::{Kind, View};

/// A word, an identifier, an idiom or a mark.
#[derive(Debug, Clone)]
pub struct Word<'a> {
    pub text: &'a str,
    pub bytes: Range<usize>,
    pub role: Role,
    /// Whether it is written like a name: "Android", "iOS", "v2".
    pub is_name: bool,
}

impl Word<'_> {
    pub fn is(&self, choices: &[&str]) -> bool {
        choices
            .iter()
            .any(|choice| self.text.eq_ignore_ascii_case(choice))
    }

    pub fn stem(&self) -> Key {
        stem(self.text)
    }

    pub fn is_noun(&self) -> bool {
        matches!(self.role, Role::Content | Role::Aspect)
    }

    pub fn is_mark(&self) -> bool {
        !self.text.starts_with(char::is_alphanumeric)
    }
}

/// The same for a word's singular and plural.
pub fn stem(word: &str) -> Key {
    Key::of(word.trim_suffix('s'))
}

pub fn tag(text: View<'_>) -> Vec<Word<'_>> {
    let mut words: Vec<Word<'_>> = Vec::with_capacity(text.tokens.len());
    let mut at = 0;
    while let Some(token) = text.tokens.get(at) {
        let next = at.saturating_add(1);
        let (end, role) = match token.kind {
            Kind::Mark => (
                next,
                if ",.;:?!。\n".contains(token.first) {
                    Role::Joint
                } else {
                    Role::Filler
                },
            ),
            _ => lexicon()
                .at(text.tokens, at)
                .map(|(end, value)| (end, role(value)))
                .unwrap_or_else(|| {
                    (
                        (next..)
                            .find(|&end| !splits_identifier(text.tokens, end))
                            .unwrap_or(next),
                        Role::Content,
                    )
                }),
        };
        let spelling = text.slice(at..end).as_str();
        let opens_sentence = words
            .last()
            .is_none_or(|it| it.role == Role::Joint && it.is_mark() && it.text != ",");
        let has_capital = |letters: &str| letters.bytes().any(|byte| byte.is_ascii_uppercase());
        let has_inner_capital = spelling.get(1..).is_some_and(has_capital);
        let is_name = match role {
            Role::Content => has_inner_capital || has_capital(spelling),
            Role::Aspect | Role::Verb | Role::Vague => has_capital(spelling) && !opens_sentence,
            _ => has_inner_capital && matches!(spelling, "US" | "IT" | "WHO"),
        };
        let bytes = token.start..token.start.saturating_add(spelling.len());
        let role = if is_name {
            Role::Content
        } else {
            in_context(role, spelling, words.last())
        };
        words.push(Word {
            text: spelling,
            bytes,
            role,
            is_name,
        });
        at = end;
    }
    mark_main_verb(&mut words);
    words
}

/// "How much does a wolfhound weigh?" must have a verb after its "does", and with no other it is
/// the last noun.
fn mark_main_verb(words: &mut [Word<'_>]) {
    let Some(auxiliary) = words
        .iter()
        .position(|word| word.is(&["do", "does", "did"]))
    else {
        return;
    };
    let clause = words
        .iter_mut()
        .skip(auxiliary)
        .skip(1)
        .take_while(|it| !matches!(it.role, Role::Joint | Role::Preposition));
    let clause: Vec<_> = clause.collect();
    let has_verb = clause
        .iter()
        .any(|word| word.role == Role::Verb || word.is(&["do", "have", "not", "t"]));
    let last_noun = clause
        .into_iter()
        .filter(|word| word.is_noun())
        .skip(1)
        .last();
    if let Some(verb) = last_noun.filter(|word| !has_verb && !word.is_name) {
        verb.role = Role::Verb;
    }
}

/// Corrects a word's role by the word before it and by its ending.
fn in_context(role: Role, word: &str, previous: Option<&Word<'_>>) -> Role {
    let Some(previous) = previous.filter(|_| word.is_ascii()) else {
        return role;
    };
    let follows_subject =
        previous.role == Role::Speaker || previous.is(&["it", "they", "he", "she", "please"]);
    match role {
        Role::Verb if previous.role == Role::Article => Role::Aspect,
        Role::Content | Role::Aspect if follows_subject => Role::Verb,
        Role::Content if word.len() > 5 && word.ends_with("ly") => Role::Vague,
        Role::Content
            if word.len() > 5 && word.ends_with("ed") && previous.role != Role::Article =>
        {
            Role::Verb
        }
        Role::Pointer if previous.is_noun() && word.eq_ignore_ascii_case("that") => Role::Joint,
        _ => role,
    }
}

/// The runs of nouns that name something: "throat cancer", "Museum of Modern Art", "限流插件".
pub fn noun_phrases<'a>(words: &'a [Word<'_>]) -> impl Iterator<Item = Range<usize>> + 'a {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = (next..words.len())
            .find(|&at| words.get(at).is_some_and(|it| it.role == Role::Content))?;
        next = start.saturating_add(1);
        loop {
            let length = match words.get(next.saturating_sub(1)..)? {
                [_, word, ..] if word.role == Role::Content => 1,
                [_, aspect, word, ..]
                    if aspect.role == Role::Aspect && word.role == Role::Content =>
                {
                    2
                }
                [left, link, right, ..]
                    if left.is_name && right.is_name && link.is(&["of", "and", "&", "the"]) =>
                {
                    2
                }
                _ => return Some(start..next),
            };
            next = next.saturating_add(length);
        }
    })
}
