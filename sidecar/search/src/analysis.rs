//! Cuts text into the terms that BM25 matches.
//!
//! Words are lower-cased, stripped of accents and stemmed. An identifier gives its parts and their
//! concatenation, so `limit-req`, `limit_req` and `limitReq` all match one another, and `limit`.
//! Chinese, Japanese and Korean give overlapping pairs of characters, which rank better than a
//! dictionary's words and cannot mis-split a product's name.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};
use frostem::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

const LONGEST_TERM: usize = 128;
const JOINERS: [char; 3] = ['-', '_', '.'];
const STOP_WORDS: &str = "a about am an and are as at be been but by can could did do does for from had has have he her \
    his how i if in into is it its me my no not of on or our s she should so such t than that the their them then \
    there these they this to was we were what when where which who whom whose why will with would you your";

/// What a term was made from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// An ordinary word.
    Word,
    /// A number, an acronym or a part of an identifier: something that a synonym cannot replace.
    Exact,
    /// A whole identifier. It shares its position with its first part.
    Whole,
    /// Two neighbouring ideographs, or one that stands alone.
    Ideographs,
    /// One ideograph out of a run. It is indexed so that a query of one character can match.
    Character,
}

/// Calls `emit` with each term of `text`, its position and its kind.
pub(crate) fn analyze(text: &str, emit: impl FnMut(&str, usize, Kind)) {
    let text: Cow<str> = if text.is_ascii() {
        text.into()
    } else {
        text.nfkc().collect()
    };
    let shouting = text.contains(' ') && !text.contains(char::is_lowercase);
    let mut analyzer = Analyzer {
        emit,
        shouting,
        position: 0,
        folded: String::new(),
    };
    let mut rest = &*text;
    while let Some(start) = rest.find(char::is_alphanumeric) {
        rest = &rest[start..];
        let end = match rest.starts_with(is_ideograph) {
            true => analyzer.ideographs(rest),
            false => analyzer.compound(rest),
        };
        rest = &rest[end..];
    }
}

/// The terms that a search for `text` looks up, in order.
pub fn terms(text: &str) -> Vec<String> {
    let mut terms = Vec::new();
    analyze(text, |term, _, kind| {
        terms.extend((kind != Kind::Character).then(|| term.to_owned()))
    });
    terms
}

struct Analyzer<F> {
    emit: F,
    /// In a text that is all capitals, capitals do not mark an acronym.
    shouting: bool,
    position: usize,
    folded: String,
}

impl<F: FnMut(&str, usize, Kind)> Analyzer<F> {
    /// Reads the run of ideographs that starts `text`, and returns its length.
    fn ideographs(&mut self, text: &str) -> usize {
        let run = &text[..text.find(|c| !is_ideograph(c)).unwrap_or(text.len())];
        let mut characters = run.char_indices().peekable();
        while let Some((start, character)) = characters.next() {
            let single = &run[start..start + character.len_utf8()];
            (self.emit)(
                single,
                self.position,
                if single == run {
                    Kind::Ideographs
                } else {
                    Kind::Character
                },
            );
            if let Some((at, next)) = characters.peek() {
                (self.emit)(
                    &run[start..at + next.len_utf8()],
                    self.position,
                    Kind::Ideographs,
                );
            }
            self.position += 1;
        }
        run.len()
    }

    /// Reads the word or identifier that starts `text`, and returns its length.
    fn compound(&mut self, text: &str) -> usize {
        let compound = &text[..compound_length(text)];
        if first_part(compound).len() == compound.len() {
            self.part(compound, false);
            return compound.len();
        }
        self.term(compound, Kind::Whole);
        let mut rest = compound;
        while !rest.is_empty() {
            let part = first_part(rest);
            self.part(part, true);
            rest = rest[part.len()..].trim_start_matches(JOINERS);
        }
        compound.len()
    }

    fn part(&mut self, part: &str, in_identifier: bool) {
        let acronym = !self.shouting && part.chars().filter(|c| c.is_uppercase()).count() > 1;
        let exact = in_identifier
            || acronym
            || part.contains(|c: char| c.is_ascii_digit() || c == '+' || c == '#');
        static STOP: LazyLock<HashSet<&str>> = LazyLock::new(|| STOP_WORDS.split(' ').collect());
        self.fold(part);
        if acronym || !STOP.contains(self.folded.as_str()) {
            self.emit_folded(if exact { Kind::Exact } else { Kind::Word });
            self.position += 1;
        }
    }

    fn term(&mut self, text: &str, kind: Kind) {
        self.fold(text);
        self.emit_folded(kind);
    }

    /// Joiners go, except between digits: 1.25 is not 12.5.
    fn fold(&mut self, text: &str) {
        self.folded.clear();
        for (at, c) in text.char_indices().take_while(|(at, _)| *at < LONGEST_TERM) {
            let digit = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
            match c {
                '-' | '_' | '.' if !(digit(at.wrapping_sub(1)) && digit(at + 1)) => {}
                _ if c.is_ascii() => self.folded.push(c.to_ascii_lowercase()),
                _ if is_latin(c) => self
                    .folded
                    .extend(c.to_lowercase().nfd().filter(|&c| !is_combining_mark(c))),
                _ => self.folded.extend(c.to_lowercase()),
            }
        }
    }

    fn emit_folded(&mut self, kind: Kind) {
        match self.folded.bytes().all(|byte| byte.is_ascii_lowercase()) {
            true => (self.emit)(
                &Stemmer::new(Algorithm::English).stem(&self.folded),
                self.position,
                kind,
            ),
            false => (self.emit)(&self.folded, self.position, kind),
        }
    }
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric()
        || (!c.is_ascii() && (c.is_alphanumeric() || is_combining_mark(c)) && !is_ideograph(c))
}

/// Words with single joiners between them, or a name such as `C++` or `F#`.
fn compound_length(text: &str) -> usize {
    let mut end = 0;
    loop {
        end += text[end..]
            .find(|c| !is_word(c))
            .unwrap_or(text.len() - end);
        match text[end..].strip_prefix(JOINERS) {
            Some(rest) if rest.starts_with(is_word) => end += 1,
            _ => break,
        }
    }
    let suffix = ["++", "#"]
        .into_iter()
        .find(|suffix| end == 1 && text[end..].starts_with(suffix));
    end + suffix.map_or(0, str::len)
}

/// Up to the first joiner or change of case: `create` of `createOrder`, `HTTP` of `HTTPServer`, all
/// of `URLs`.
fn first_part(text: &str) -> &str {
    let bytes = text.as_bytes();
    let lower = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_lowercase);
    let boundary = (1..bytes.len()).find(|&at| match bytes[at] {
        b'-' | b'_' | b'.' => true,
        b'A'..=b'Z' => lower(at - 1) || (lower(at + 1) && lower(at + 2)),
        _ => false,
    });
    &text[..boundary.unwrap_or(text.len())]
}

fn is_ideograph(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30FA}' | '\u{30FC}' | '\u{3400}'..='\u{9FFF}' | '\u{AC00}'..='\u{D7A3}'
        | '\u{F900}'..='\u{FAFF}' | '\u{20000}'..='\u{323AF}')
}

fn is_latin(c: char) -> bool {
    c < '\u{250}' || ('\u{1E00}'..='\u{1EFF}').contains(&c)
}

/// The share of `text` that is in the Latin script. An ideograph says about as much as three
/// letters.
pub fn latin_share(text: &str) -> f32 {
    let (mut latin, mut other) = (0, 0);
    for letter in text.chars().filter(|c| c.is_alphabetic()) {
        match letter {
            _ if is_latin(letter) => latin += 1,
            _ if is_ideograph(letter) => other += 3,
            _ => other += 1,
        }
    }
    if other == 0 {
        1.0
    } else {
        latin as f32 / (latin + other) as f32
    }
}

/// A domain's own words and phrases, which a search takes literally and weighs more.
#[derive(Debug, Clone, Default)]
pub struct TermList {
    by_first_term: HashMap<String, Vec<Vec<String>>>,
}

impl TermList {
    /// Analyses each phrase.
    pub fn new(phrases: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut list = Self::default();
        for phrase in phrases.into_iter().map(|phrase| terms(phrase.as_ref())) {
            if let Some(first) = phrase.first() {
                list.by_first_term
                    .entry(first.clone())
                    .or_default()
                    .push(phrase);
            }
        }
        list
    }

    /// The length of the longest phrase that starts `terms`, or zero.
    pub(crate) fn longest_match(&self, terms: &[String]) -> usize {
        let phrases = terms
            .first()
            .and_then(|first| self.by_first_term.get(first))
            .into_iter()
            .flatten();
        phrases
            .filter(|phrase| terms.starts_with(phrase))
            .map(Vec::len)
            .max()
            .unwrap_or(0)
    }
}
