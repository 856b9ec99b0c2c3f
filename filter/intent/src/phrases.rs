//! Finds any number of phrases in one pass.

use std::collections::BTreeMap;
use std::ops::Range;

use signalbox_protocol::understand::parts::Blob;

use crate::table::{Key, Table};
use crate::text::{Text, Token, TokenKind, normalise};

/// Set on an entry that is the prefix of a longer phrase.
const IS_PREFIX: u32 = 1 << 31;
const VALUE_MASK: u32 = !IS_PREFIX;
/// The value of a prefix that is no phrase itself.
const NO_VALUE: u32 = VALUE_MASK;

/// A trie of tokens, laid out in a hash table: the cost of a search does not depend on how many
/// phrases there are.
#[derive(Debug, Clone, Default)]
pub struct Phrases(Table);

/// A phrase that was found.
pub(crate) struct PhraseMatch {
    pub tokens: Range<usize>,
    pub value: u32,
}

impl Phrases {
    /// Indexes phrases, each with a value below 2³¹ − 1. Of two equal phrases, the later stays.
    pub fn new<'a>(phrases: impl IntoIterator<Item = (&'a str, u32)>) -> Self {
        let mut entries = BTreeMap::new();
        for (phrase, value) in phrases {
            let text = Text::new(normalise(phrase));
            let Some((last, prefix)) = text.span().tokens.split_last() else {
                continue;
            };
            let mut key = Key::EMPTY;
            for token in prefix {
                key = key.with_word(token.key);
                *entries.entry(key).or_insert(NO_VALUE) |= IS_PREFIX;
            }
            let entry = entries.entry(key.with_word(last.key)).or_default();
            *entry = (*entry & IS_PREFIX) | value;
        }
        Self(Table::new(entries.into_iter()))
    }

    pub(crate) fn from_blob(blob: Blob) -> Self {
        Self(Table::from_blob(blob))
    }

    /// The encoded form.
    pub fn into_blob(self) -> Blob {
        self.0.into_blob()
    }

    /// The longest phrase that starts at token `start` and cuts no identifier in two.
    pub(crate) fn longest_at(&self, tokens: &[Token], start: usize) -> Option<PhraseMatch> {
        let mut key = Key::EMPTY;
        let mut longest = None;
        for (end, token) in (start.saturating_add(1)..).zip(tokens.get(start..)?) {
            key = key.with_word(token.key);
            let Some(entry) = self.0.get(key) else { break };
            let value = entry & VALUE_MASK;
            if value != NO_VALUE && !splits_identifier(tokens, end) {
                longest = Some(PhraseMatch {
                    tokens: start..end,
                    value,
                });
            }
            if entry & IS_PREFIX == 0 {
                break;
            }
        }
        longest.filter(|_| !splits_identifier(tokens, start))
    }

    /// Every phrase, leftmost and longest first, with none overlapping.
    pub(crate) fn find_all(&self, tokens: &[Token]) -> impl Iterator<Item = PhraseMatch> {
        let mut next = if self.0.is_empty() { tokens.len() } else { 0 };
        std::iter::from_fn(move || {
            let found = (next..tokens.len()).find_map(|start| self.longest_at(tokens, start))?;
            next = found.tokens.end;
            Some(found)
        })
    }
}

/// Whether the gap before token `index` lies within something like `ORA-01555`, `v2.3.1`, `user_id`
/// or `C++`.
pub(crate) fn splits_identifier(tokens: &[Token], index: usize) -> bool {
    let from_previous = starting_before(tokens, index, 1);
    starts_with_suffixed_word(from_previous)
        || starts_with_joined_words(from_previous)
        || starts_with_joined_words(starting_before(tokens, index, 2))
}

/// The tokens from `distance` places before `index`, or none if the text starts later.
fn starting_before(tokens: &[Token], index: usize, distance: usize) -> &[Token] {
    index
        .checked_sub(distance)
        .and_then(|start| tokens.get(start..))
        .unwrap_or_default()
}

/// Matches `user_id`.
fn starts_with_joined_words(tokens: &[Token]) -> bool {
    let [left, joiner, right, ..] = tokens else {
        return false;
    };
    matches!(joiner.first, '-' | '_' | '.' | '/' | '@')
        && left.kind == TokenKind::Word
        && right.kind == TokenKind::Word
        && left.end == joiner.start
        && joiner.end == right.start
}

/// Matches `C#`.
fn starts_with_suffixed_word(tokens: &[Token]) -> bool {
    let [word, suffix, ..] = tokens else {
        return false;
    };
    matches!(suffix.first, '+' | '#') && word.kind == TokenKind::Word && word.end == suffix.start
}
