//! Finds any number of phrases in one pass.

use std::collections::BTreeMap;
use std::ops::Range;

use signalbox_protocol::understand::parts::Blob;

use super::table::{Key, Table};
use super::text::{Kind, Text, Token, normalise};

/// Set on a phrase that is the start of a longer one.
const CONTINUES: u32 = 1 << 31;
/// The value of a start that is no phrase itself.
const NO_VALUE: u32 = !CONTINUES;

/// A trie of tokens, laid out in a hash table: the cost of a search does not depend on how many
/// phrases there are.
#[derive(Debug, Clone, Default)]
pub struct Phrases(pub Table);

impl Phrases {
    /// Indexes phrases, each with a value below 2³¹ − 1. Of two equal phrases, the later stays.
    pub fn new<'a>(phrases: impl IntoIterator<Item = (&'a str, u32)>) -> Self {
        let mut entries = BTreeMap::new();
        for (phrase, value) in phrases {
            let text = Text::new(normalise(phrase));
            let Some((last, start)) = text.view().tokens.split_last() else {
                continue;
            };
            let mut key = Key::EMPTY;
            for token in start {
                key = key.then(token.key);
                *entries.entry(key).or_insert(NO_VALUE) |= CONTINUES;
            }
            let entry = entries.entry(key.then(last.key)).or_default();
            *entry = *entry & CONTINUES | value;
        }
        Self(Table::new(entries.into_iter()))
    }

    /// The encoded form.
    pub fn into_blob(self) -> Blob {
        self.0.0
    }

    /// The longest phrase that starts at token `start` and cuts no identifier in two: where it
    /// ends, and its value.
    pub fn at(&self, tokens: &[Token], start: usize) -> Option<(usize, u32)> {
        let mut key = Key::EMPTY;
        let mut longest = None;
        for (end, token) in (start.saturating_add(1)..).zip(tokens.get(start..)?) {
            key = key.then(token.key);
            let Some(entry) = self.0.get(key) else { break };
            if entry & NO_VALUE != NO_VALUE && !splits_identifier(tokens, end) {
                longest = Some((end, entry & NO_VALUE));
            }
            if entry & CONTINUES == 0 {
                break;
            }
        }
        longest.filter(|_| !splits_identifier(tokens, start))
    }

    /// Every phrase, leftmost and longest first, with none overlapping.
    pub fn find<'a>(
        &'a self,
        tokens: &'a [Token],
    ) -> impl Iterator<Item = (Range<usize>, u32)> + 'a {
        let mut next = if self.0.is_empty() { tokens.len() } else { 0 };
        std::iter::from_fn(move || {
            let (start, (end, value)) =
                (next..tokens.len()).find_map(|at| Some((at, self.at(tokens, at)?)))?;
            next = end;
            Some((start..end, value))
        })
    }
}

/// Whether the gap before token `at` lies within something like `ORA-01555`, `v2.3.1`, `user_id` or
/// `C++`.
pub(super) fn splits_identifier(tokens: &[Token], at: usize) -> bool {
    let joins = |start: Option<usize>| match start.and_then(|start| tokens.get(start..)) {
        Some([left, mark, right, ..]) => {
            matches!(mark.first, '-' | '_' | '.' | '/' | '@')
                && (left.kind, right.kind) == (Kind::Word, Kind::Word)
                && (left.end, mark.end) == (mark.start, right.start)
        }
        _ => false,
    };
    let has_suffix = matches!(
        at.checked_sub(1).and_then(|start| tokens.get(start..)),
        Some([word, mark, ..]) if matches!(mark.first, '+' | '#') && word.kind == Kind::Word && word.end == mark.start
    );
    has_suffix || joins(at.checked_sub(1)) || joins(at.checked_sub(2))
}
