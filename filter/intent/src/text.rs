//! Normalised text and its tokens.

mod language;
mod normalise;
mod script;

use std::ops::Range;

use signalbox_protocol::understand::Language;

pub use self::normalise::normalise;
pub use self::script::{is_glyph, is_han};
use crate::table::Key;

/// A longer run of letters and digits is data, such as a hash or base64, and no word.
const MAX_WORD_BYTES: usize = 40;
/// A Chinese character takes this many bytes, and an English word with its space takes more.
const BYTES_PER_TOKEN: usize = 3;

/// What a token is made of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    /// Letters and digits.
    Word,
    /// One character of a script that is written without spaces.
    Glyph,
    /// One punctuation mark or symbol, or a run of data.
    Symbol,
}

impl TokenKind {
    #[inline]
    fn of(letter: char) -> Self {
        if letter.is_ascii_alphanumeric() {
            Self::Word
        } else if letter.is_ascii() {
            Self::Symbol
        } else if is_glyph(letter) {
            Self::Glyph
        } else if letter.is_alphanumeric() {
            Self::Word
        } else {
            Self::Symbol
        }
    }
}

/// A word, a Chinese character or a symbol.
#[derive(Debug, Clone, Copy)]
pub struct Token {
    /// Its hash.
    pub key: Key,
    /// What it is made of.
    pub kind: TokenKind,
    /// Its first character.
    pub first: char,
    /// The byte offset at which it starts.
    pub start: usize,
    /// The byte offset at which it ends.
    pub end: usize,
}

/// Normalised text, split into tokens once for all its readers.
#[derive(Debug, Clone, Default)]
pub struct Text {
    string: String,
    tokens: Vec<Token>,
}

impl Text {
    /// Tokenises `string`, which is taken to be normalised.
    pub fn new(string: String) -> Self {
        let tokens = tokenise(&string);
        Self { string, tokens }
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.string
    }

    /// The text, without its tokens.
    pub fn into_string(self) -> String {
        self.string
    }

    /// All of the tokens.
    pub fn span(&self) -> Span<'_> {
        Span {
            source: &self.string,
            tokens: &self.tokens,
        }
    }
}

fn tokenise(text: &str) -> Vec<Token> {
    let mut tokens = Vec::with_capacity(text.len() / BYTES_PER_TOKEN);
    let mut letters = text.char_indices();
    let mut next = letters.next();
    while let Some((start, first)) = next {
        next = letters.next();
        if first == ' ' {
            continue;
        }
        let mut key = Key::EMPTY.with_char(first);
        let mut kind = TokenKind::of(first);
        while let Some((_, letter)) = next
            && kind == TokenKind::Word
            && TokenKind::of(letter) == TokenKind::Word
        {
            key = key.with_char(letter);
            next = letters.next();
        }
        let end = next.map_or(text.len(), |(offset, _)| offset);
        if end.saturating_sub(start) > MAX_WORD_BYTES {
            kind = TokenKind::Symbol;
        }
        tokens.push(Token {
            key,
            kind,
            first,
            start,
            end,
        });
    }
    tokens
}

/// A run of a text's tokens.
#[derive(Debug, Clone, Copy)]
pub struct Span<'a> {
    source: &'a str,
    /// The tokens.
    pub tokens: &'a [Token],
}

impl<'a> Span<'a> {
    /// The text that the tokens cover.
    pub fn as_str(&self) -> &'a str {
        let ends = self.tokens.first().zip(self.tokens.last());
        ends.map_or_default(|(first, last)| self.source_text(first.start..last.end))
    }

    /// The text at these byte offsets, which count from the start of the whole [`Text`].
    pub fn source_text(&self, bytes: Range<usize>) -> &'a str {
        self.source.get(bytes).unwrap_or_default()
    }

    /// The text of one token.
    pub fn token_text(&self, token: &Token) -> &'a str {
        self.source_text(token.start..token.end)
    }

    /// Some of the tokens.
    pub fn slice(&self, tokens: Range<usize>) -> Self {
        Self {
            source: self.source,
            tokens: self.tokens.get(tokens).unwrap_or_default(),
        }
    }

    /// The last `count` tokens, or all of them if there are fewer.
    pub(crate) fn last(&self, count: usize) -> Self {
        let end = self.tokens.len();
        self.slice(end.saturating_sub(count)..end)
    }

    /// The tokens that are not symbols.
    pub fn words(&self) -> impl Iterator<Item = &'a Token> + use<'a> {
        self.tokens
            .iter()
            .filter(|token| token.kind != TokenKind::Symbol)
    }

    /// The text of each of the [`words`](Self::words).
    pub fn word_texts(self) -> impl Iterator<Item = &'a str> {
        self.words().map(move |token| self.token_text(token))
    }

    /// The language, by script, and among Latin scripts by accents and the commonest short words.
    pub fn language(&self) -> Language {
        let mut counts = language::WordCounts::default();
        for token in self.words() {
            counts.add(token.first, self.token_text(token));
        }
        counts.language()
    }
}

/// Appends `more`, with a space if two Latin words would otherwise run together, as they can amid
/// Chinese.
pub(crate) fn push_separated(text: &mut String, more: &str) {
    if text.ends_with(|last: char| last.is_ascii_alphanumeric())
        && more.starts_with(|first: char| first.is_ascii_alphanumeric())
    {
        text.push(' ');
    }
    text.push_str(more);
}
