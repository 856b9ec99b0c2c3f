//! What the model sees of a text. Training calls the same functions.

use crate::table::{Key, Table};
use crate::text::{Span, Token, TokenKind};

/// The most characters in a Chinese word that has a vector.
pub const MAX_COMPOUND_CHARS: usize = 4;
/// A shorter part of an unknown word means nothing.
const MIN_PIECE_CHARS: usize = 3;
/// One order number is as good as another, but 404 and 500 differ.
const MIN_SERIAL_DIGITS: usize = 5;

/// Visits each word and each pair of neighbours, where a Chinese character counts as a word.
pub fn for_each_ngram(text: Span<'_>, mut visit: impl FnMut(Key)) {
    let mut previous = Key::EMPTY;
    for token in text.words() {
        let key = if is_serial_number(text.token_text(token)) {
            Key::EMPTY.with_char('#')
        } else {
            token.key
        };
        visit(key);
        visit(previous.with_word(key));
        previous = key;
    }
    visit(previous.with_word(Key::EMPTY));
}

#[inline]
fn is_serial_number(word: &str) -> bool {
    word.len() >= MIN_SERIAL_DIGITS && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Visits the row and weight of each word piece of the text that `vocabulary` lists.
pub fn for_each_piece(vocabulary: &Table, text: Span<'_>, mut visit: impl FnMut(u32, f32)) {
    let mut rest = text.tokens;
    while let Some(token) = rest.first() {
        let mut consumed = 1;
        match token.kind {
            TokenKind::Symbol => {}
            TokenKind::Word => match vocabulary.get(token.key) {
                Some(row) => visit(row, 1.0),
                None => split_word(vocabulary, text.token_text(token), &mut visit),
            },
            TokenKind::Glyph => {
                if let Some(compound) = longest_compound(vocabulary, rest) {
                    visit(compound.row, 1.0);
                    consumed = compound.chars;
                }
            }
        }
        rest = rest.get(consumed..).unwrap_or_default();
    }
}

/// An entry of the vocabulary.
struct Piece {
    row: u32,
    chars: usize,
}

/// Covers an unknown or misspelt word with known pieces, each weighted by how much of the word it
/// is.
fn split_word(vocabulary: &Table, word: &str, visit: &mut impl FnMut(u32, f32)) {
    let word_chars = word.chars().count() as f32;
    let mut rest = word.chars();
    while !rest.as_str().is_empty() {
        let letters = rest.clone().take_while(|letter| letter.is_alphabetic());
        let mut consumed = 1;
        if let Some(piece) = longest_prefix(vocabulary, letters)
            && piece.chars >= MIN_PIECE_CHARS
        {
            visit(piece.row, piece.chars as f32 / word_chars);
            consumed = piece.chars;
        }
        rest.nth(consumed.saturating_sub(1));
    }
}

/// The longest Chinese word at the start of `tokens`.
fn longest_compound(vocabulary: &Table, tokens: &[Token]) -> Option<Piece> {
    let glyphs = tokens
        .iter()
        .take(MAX_COMPOUND_CHARS)
        .take_while(|token| token.kind == TokenKind::Glyph)
        .map(|token| token.first);
    longest_prefix(vocabulary, glyphs)
}

fn longest_prefix(vocabulary: &Table, letters: impl Iterator<Item = char>) -> Option<Piece> {
    let mut key = Key::EMPTY;
    let mut longest = None;
    for (chars, letter) in (1..).zip(letters) {
        key = key.with_char(letter);
        if let Some(row) = vocabulary.get(key) {
            longest = Some(Piece { row, chars });
        }
    }
    longest
}
