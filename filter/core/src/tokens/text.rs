//! Counts plain text, in bounded memory.

use tokenizers::{EncodeOptions, Token, Tokenizer};

use super::words::Words;

/// The tokenizer keeps scratch space of many times its largest input for good, so it is fed pieces
/// of this size.
const PIECE_BYTES: usize = 32 << 10;

/// A tokenizer that is used only to count.
pub(super) struct TextCounter {
    tokenizer: Tokenizer,
    words: Option<Words>,
}

impl TextCounter {
    pub fn new(tokenizer: Tokenizer) -> Self {
        Self {
            words: Words::of(&tokenizer),
            tokenizer,
        }
    }

    pub fn count(&self, mut text: &str) -> usize {
        let options = EncodeOptions::no_specials()
            .without_padding()
            .without_truncation();
        let mut tokens: Vec<Token> = Vec::new();
        let mut tokenize = |text: &str| {
            tokens.clear();
            self.tokenizer
                .encode_into(text, &options, &mut tokens)
                .map_or(text.len(), |()| tokens.len())
        };
        let mut total: usize = 0;
        while !text.is_empty() {
            let (piece, rest) = text.split_at_checked(piece_end(text)).unwrap_or((text, ""));
            total = total.saturating_add(match &self.words {
                Some(words) => words.count(piece, &mut tokenize),
                None => tokenize(piece),
            });
            text = rest;
        }
        total
    }
}

/// Pieces end where a word does, since no token spans that, unless there is no such place.
fn piece_end(text: &str) -> usize {
    if text.len() <= PIECE_BYTES {
        return text.len();
    }
    let limit = text.floor_char_boundary(PIECE_BYTES);
    let backwards = || text.get(..limit).unwrap_or_default().char_indices().rev();
    let ends_word = |((_, next), (_, last)): &((usize, char), (usize, char))| {
        last.is_alphabetic() && matches!(next, ' ' | '\n' | ',' | '，' | '。')
    };
    backwards()
        .zip(backwards().skip(1))
        .find(ends_word)
        .map_or(limit, |((position, _), _)| position)
}

/// Stands in for a closed tokenizer: a quarter of a token for an ASCII letter or a space, three
/// quarters for other characters of one or two bytes, 1.25 for three bytes (Chinese) and 2.5 for
/// four (emoji).
pub(super) fn estimate(text: &str) -> usize {
    let quarters = text.bytes().map(|byte| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b' ' => 1,
        0x80..=0xbf => 0,
        0xe0..=0xef => 5,
        0xf0.. => 10,
        _ => 3,
    });
    super::sum(quarters).div_ceil(4)
}
