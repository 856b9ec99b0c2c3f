//! What the model sees of a text. Fitting calls the same functions.

use crate::table::{Key, Table};
use crate::text::{Kind, Token, View};

/// The most characters in a Chinese word that has a vector.
pub const LONGEST_COMPOUND: usize = 4;
/// A shorter part of an unknown word means nothing.
const SHORTEST_PIECE: usize = 3;

/// Visits each word and each pair of neighbours, where a Chinese character counts as a word.
pub fn grams(text: View<'_>, mut visit: impl FnMut(Key)) {
    let mut previous = Key::EMPTY;
    for token in text.words() {
        let word = text.between(token.start..token.end);
        // One order number is as good as another, but 404 and 500 differ.
        let is_serial = word.len() > 4 && word.bytes().all(|byte| byte.is_ascii_digit());
        let key = if is_serial {
            Key::EMPTY.with('#')
        } else {
            token.key
        };
        visit(key);
        visit(previous.then(key));
        previous = key;
    }
    visit(previous.then(Key::EMPTY));
}

/// Visits the row and weight of each piece of the text that `known` lists.
pub fn pieces(known: &Table, text: View<'_>, mut visit: impl FnMut(u32, f32)) {
    let mut rest = text.tokens;
    while let Some(token) = rest.first() {
        let mut length = 1;
        match token.kind {
            Kind::Mark => {}
            Kind::Word => match known.get(token.key) {
                Some(row) => visit(row, 1.0),
                None => split(known, text.between(token.start..token.end), &mut visit),
            },
            Kind::Glyph => {
                let glyphs = rest
                    .iter()
                    .take(LONGEST_COMPOUND)
                    .take_while(|token| token.kind == Kind::Glyph);
                if let Some((count, row)) = longest(known, glyphs.map(|&Token { first, .. }| first))
                {
                    visit(row, 1.0);
                    length = count;
                }
            }
        }
        rest = rest.get(length..).unwrap_or_default();
    }
}

/// Covers an unknown or misspelt word with known pieces, each weighted by how much of the word it
/// is.
fn split(known: &Table, word: &str, visit: &mut impl FnMut(u32, f32)) {
    let letters = word.chars().count() as f32;
    let mut rest = word.chars();
    while !rest.as_str().is_empty() {
        let piece = longest(
            known,
            rest.clone().take_while(|letter| letter.is_alphabetic()),
        );
        let piece = piece.filter(|&(count, _)| count >= SHORTEST_PIECE);
        if let Some((count, row)) = piece {
            visit(row, count as f32 / letters);
        }
        rest.nth(piece.map_or(0, |(count, _)| count.saturating_sub(1)));
    }
}

/// The length and row of the longest known start of `letters`.
fn longest(known: &Table, letters: impl Iterator<Item = char>) -> Option<(usize, u32)> {
    let mut key = Key::EMPTY;
    let starts = (1..).zip(letters).filter_map(|(count, letter)| {
        key = key.with(letter);
        Some((count, known.get(key)?))
    });
    starts.last()
}
