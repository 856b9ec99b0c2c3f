//! Looks up the common words of English and Chinese. Whatever is not listed may name a subject.

mod words;

use std::sync::LazyLock;

pub use self::words::Role;
use self::words::WORDS;
use crate::phrases::Phrases;
use crate::text::{Text, Token};

/// Each word's value is the position of its list in [`WORDS`].
static LEXICON: LazyLock<Phrases> = LazyLock::new(build);

/// A listed word or idiom that was found in a text.
pub struct Entry {
    pub role: Role,
    /// The position of the token after it.
    pub end: usize,
}

/// Builds the lexicon, so that no request has to.
pub fn preload() {
    LazyLock::force(&LEXICON);
}

/// The longest entry that starts at token `start`.
pub fn lookup(tokens: &[Token], start: usize) -> Option<Entry> {
    let found = LEXICON.longest_at(tokens, start)?;
    let &(role, _) = WORDS.get(found.value as usize)?;
    Some(Entry {
        role,
        end: found.tokens.end,
    })
}

/// Whether `word` is listed.
pub fn contains(word: &str) -> bool {
    let text = Text::new(word.to_owned());
    lookup(text.span().tokens, 0).is_some()
}

fn build() -> Phrases {
    let mut inflected = Vec::new();
    let mut listed = Vec::new();
    for (list, (role, words)) in (0..).zip(WORDS) {
        for word in words.split(' ') {
            listed.push((word.replace('_', " "), list));
            if !word.is_ascii() {
                continue;
            }
            if matches!(role, Role::Attribute | Role::Verb) {
                inflected.push((format!("{word}s"), list));
            }
            if role == Role::Verb {
                let stem = word.trim_end_matches('e');
                inflected.push((format!("{stem}ed"), list));
                inflected.push((format!("{stem}ing"), list));
            }
        }
    }
    // A listed word comes last, so that it wins over an inflection with the same spelling.
    let entries = inflected.iter().chain(&listed);
    Phrases::new(entries.map(|(word, list)| (word.as_str(), *list)))
}
