//! Cuts text into the terms that BM25 matches.
//!
//! Words are lower-cased, stripped of accents and stemmed. An identifier gives its parts and their
//! concatenation, so `limit-req`, `limit_req` and `limitReq` all match one another, and `limit`.
//! Chinese, Japanese and Korean give overlapping pairs of characters, which rank better than a
//! dictionary's words and cannot mis-split a product's name.

mod identifier;
mod script;
mod term_list;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::LazyLock;

use foldhash::HashSet;
use frostem::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use self::identifier::{JOINERS, first_part, leading_identifier};
pub use self::script::latin_share;
use self::script::{is_ideograph, is_latin};
pub use self::term_list::TermList;

/// The rest of a longer word is not read.
const MAX_TERM_BYTES: usize = 128;

static STOP_WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    let words = "a about am an and are as at be been but by can could did do does for from had has \
        have he her his how i if in into is it its me my no not of on or our s she should so such \
        t than that the their them then there these they this to was we were what when where \
        which who whom whose why will with would you your";
    words.split(' ').collect()
});

/// What a term was made from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TermKind {
    /// An ordinary word.
    Word,
    /// A number, an acronym or a part of an identifier: something that a synonym cannot replace.
    Exact,
    /// A whole identifier. It shares its position with its first part.
    Identifier,
    /// Two neighbouring ideographs, or one that stands alone.
    Ideographs,
    /// One ideograph out of a run. It is indexed so that a query of one character can match, but a
    /// query does not look it up.
    IndexOnly,
}

/// Calls `emit` with each term of `text`, its position and its kind.
pub(crate) fn analyze(text: &str, emit: impl FnMut(&str, usize, TermKind)) {
    let text: Cow<str> = if text.is_ascii() {
        text.into()
    } else {
        text.nfkc().collect()
    };
    let mut analyzer = Analyzer {
        emit,
        all_capitals: text.contains(' ') && !text.contains(char::is_lowercase),
        position: 0,
        folded: String::new(),
    };
    let mut rest = &*text;
    while let Some(start) = rest.find(char::is_alphanumeric) {
        rest = &rest[start..];
        let length = if rest.starts_with(is_ideograph) {
            analyzer.read_ideographs(rest)
        } else {
            analyzer.read_identifier(rest)
        };
        rest = &rest[length..];
    }
}

/// The terms that a search for `text` looks up, in order.
pub fn terms(text: &str) -> Vec<String> {
    let mut terms = Vec::new();
    analyze(text, |term, _, kind| {
        if kind != TermKind::IndexOnly {
            terms.push(term.to_owned());
        }
    });
    terms
}

struct Analyzer<F> {
    emit: F,
    /// In a text that is all capitals, capitals do not mark an acronym.
    all_capitals: bool,
    position: usize,
    /// The current term, in lower case and without accents. The buffer is reused.
    folded: String,
}

impl<F: FnMut(&str, usize, TermKind)> Analyzer<F> {
    /// Reads the run of ideographs that starts `text`, and returns its length.
    fn read_ideographs(&mut self, text: &str) -> usize {
        let run = &text[..text.find(|c| !is_ideograph(c)).unwrap_or(text.len())];
        let mut characters = run.char_indices().peekable();
        while let Some((start, character)) = characters.next() {
            let single = &run[start..start + character.len_utf8()];
            let kind = if single == run {
                TermKind::Ideographs
            } else {
                TermKind::IndexOnly
            };
            (self.emit)(single, self.position, kind);
            if let Some((next_start, next)) = characters.peek() {
                let pair = &run[start..next_start + next.len_utf8()];
                (self.emit)(pair, self.position, TermKind::Ideographs);
            }
            self.position += 1;
        }
        run.len()
    }

    /// Reads the word or identifier that starts `text`, and returns its length.
    fn read_identifier(&mut self, text: &str) -> usize {
        let identifier = leading_identifier(text);
        let has_parts = first_part(identifier).len() < identifier.len();
        if !has_parts {
            self.emit_word(identifier, TermKind::Word);
            return identifier.len();
        }
        self.fold(identifier);
        self.emit_folded(TermKind::Identifier);
        let mut rest = identifier;
        while !rest.is_empty() {
            let part = first_part(rest);
            self.emit_word(part, TermKind::Exact);
            rest = rest[part.len()..].trim_start_matches(JOINERS);
        }
        identifier.len()
    }

    /// Emits `word` unless it is a stop word. An acronym or a number is exact, whatever `kind` is.
    fn emit_word(&mut self, word: &str, mut kind: TermKind) {
        let is_acronym =
            !self.all_capitals && word.chars().filter(|c| c.is_uppercase()).count() > 1;
        if is_acronym || word.contains(|c| matches!(c, '0'..='9' | '+' | '#')) {
            kind = TermKind::Exact;
        }
        self.fold(word);
        if is_acronym || !STOP_WORDS.contains(self.folded.as_str()) {
            self.emit_folded(kind);
            self.position += 1;
        }
    }

    /// Joiners go, except between digits: 1.25 is not 12.5.
    fn fold(&mut self, text: &str) {
        self.folded.clear();
        for (offset, c) in text.char_indices() {
            if offset >= MAX_TERM_BYTES {
                break;
            }
            if JOINERS.contains(&c) && !is_between_digits(text, offset) {
                continue;
            }
            if c.is_ascii() {
                self.folded.push(c.to_ascii_lowercase());
            } else if is_latin(c) {
                let decomposed = c.to_lowercase().nfd();
                self.folded
                    .extend(decomposed.filter(|&c| !is_combining_mark(c)));
            } else {
                self.folded.extend(c.to_lowercase());
            }
        }
    }

    fn emit_folded(&mut self, kind: TermKind) {
        if self.folded.bytes().all(|byte| byte.is_ascii_lowercase()) {
            let stemmer = Stemmer::new(Algorithm::English);
            (self.emit)(&stemmer.stem(&self.folded), self.position, kind);
        } else {
            (self.emit)(&self.folded, self.position, kind);
        }
    }
}

/// Whether the one-byte character at `offset` has a digit on each side.
fn is_between_digits(text: &str, offset: usize) -> bool {
    text[..offset].ends_with(|c: char| c.is_ascii_digit())
        && text[offset + 1..].starts_with(|c: char| c.is_ascii_digit())
}
