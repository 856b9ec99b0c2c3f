//! Normalised text and its tokens.

use std::ops::Range;

use signalbox_protocol::understand::Language;
use unicode_normalization::UnicodeNormalization;

use super::table::Key;

/// A longer run of letters and digits is data, such as a hash or base64, and no word.
const LONGEST_WORD: usize = 40;

/// Folds widths, ligatures, quotes and dashes, drops invisible characters and collapses white
/// space.
///
/// Letter case and punctuation stay, so `ORA-01555` and `v2.3.1` come out whole.
pub fn normalise(text: &str) -> String {
    if text.is_ascii() {
        tidy(text.chars(), text.len())
    } else {
        tidy(text.nfkc(), text.len())
    }
}

fn tidy(letters: impl Iterator<Item = char>, length: usize) -> String {
    let mut tidied = String::with_capacity(length);
    let mut gap = None;
    for letter in letters {
        let plain = match letter {
            '!'..='~' => letter,
            '\n' | '\r' | '\u{2028}' | '\u{2029}' => {
                gap = Some('\n');
                continue;
            }
            _ if letter.is_whitespace() => {
                gap = gap.or(Some(' '));
                continue;
            }
            '\u{ad}'
            | '\u{200b}'..='\u{200f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}'
            | '\u{feff}' => {
                continue;
            }
            _ if letter.is_control() => continue,
            '‘' | '’' => '\'',
            '“' | '”' => '"',
            '\u{2010}'..='\u{2013}' | '\u{2212}' => '-',
            _ => letter,
        };
        if let Some(gap) = gap.take().filter(|_| !tidied.is_empty()) {
            tidied.push(gap);
        }
        tidied.push(plain);
    }
    tidied
}

/// What a token is made of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Letters and digits.
    Word,
    /// One character of a script that is written without spaces.
    Glyph,
    /// One mark or symbol, or a run of data.
    Mark,
}

/// A word, a Chinese character or a mark.
#[derive(Debug, Clone, Copy)]
pub struct Token {
    /// Its hash.
    pub key: Key,
    /// What it is made of.
    pub kind: Kind,
    /// Its first character.
    pub first: char,
    /// Where it starts in the text.
    pub start: usize,
    /// Where it ends.
    pub end: usize,
}

/// Whether `letter` is a Chinese character.
pub fn is_han(letter: char) -> bool {
    matches!(letter, '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}')
}

fn is_kana(letter: char) -> bool {
    matches!(letter, '\u{3041}'..='\u{30fa}')
}

/// Whether `letter` is of a script that is written without spaces: Chinese, Japanese or Thai.
pub fn is_glyph(letter: char) -> bool {
    is_han(letter) || is_kana(letter) || matches!(letter, '\u{e01}'..='\u{e4e}')
}

#[inline]
fn kind_of(letter: char) -> Kind {
    match letter {
        _ if letter.is_ascii_alphanumeric() => Kind::Word,
        _ if letter.is_ascii() => Kind::Mark,
        _ if is_glyph(letter) => Kind::Glyph,
        _ if letter.is_alphanumeric() => Kind::Word,
        _ => Kind::Mark,
    }
}

/// Normalised text, split into tokens once for all who read it.
#[derive(Debug, Clone, Default)]
pub struct Text {
    string: String,
    tokens: Vec<Token>,
}

impl Text {
    /// Splits `string`, which is taken to be normalised.
    pub fn new(string: String) -> Self {
        let mut tokens = Vec::with_capacity(string.len() / 3);
        let mut letters = string.char_indices();
        let mut next = letters.next();
        while let Some((start, first)) = next {
            next = letters.next();
            if first == ' ' {
                continue;
            }
            let (mut key, kind) = (Key::EMPTY.with(first), kind_of(first));
            while let Some((_, letter)) =
                next.filter(|&(_, it)| kind == Kind::Word && kind_of(it) == Kind::Word)
            {
                key = key.with(letter);
                next = letters.next();
            }
            let end = next.map_or(string.len(), |(at, _)| at);
            let kind = if end.saturating_sub(start) > LONGEST_WORD {
                Kind::Mark
            } else {
                kind
            };
            tokens.push(Token {
                key,
                kind,
                first,
                start,
                end,
            });
        }
        Self { string, tokens }
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.string
    }

    /// The text.
    pub fn into_string(self) -> String {
        self.string
    }

    /// All of the tokens.
    pub fn view(&self) -> View<'_> {
        View {
            source: &self.string,
            tokens: &self.tokens,
        }
    }
}

/// A run of a text's tokens.
#[derive(Debug, Clone, Copy)]
pub struct View<'a> {
    source: &'a str,
    /// The tokens.
    pub tokens: &'a [Token],
}

impl<'a> View<'a> {
    /// The text that the tokens cover.
    pub fn as_str(&self) -> &'a str {
        let ends = self.tokens.first().zip(self.tokens.last());
        ends.map_or_default(|(first, last)| self.between(first.start..last.end))
    }

    /// The text at these offsets of the whole.
    pub fn between(&self, bytes: Range<usize>) -> &'a str {
        self.source.get(bytes).unwrap_or_default()
    }

    /// Some of the tokens.
    pub fn slice(&self, tokens: Range<usize>) -> Self {
        Self {
            source: self.source,
            tokens: self.tokens.get(tokens).unwrap_or_default(),
        }
    }

    /// The tokens that are not marks.
    pub fn words(&self) -> impl Iterator<Item = &'a Token> + use<'a> {
        self.tokens.iter().filter(|token| token.kind != Kind::Mark)
    }

    /// The language, by script, and among Latin scripts by accents and the commonest short words.
    pub fn language(&self) -> Language {
        let (mut han, mut kana, mut english, mut foreign) = (0.0, 0.0, 0.0, 0.0);
        for token in self.words() {
            let word = self.between(token.start..token.end);
            match token.first {
                '0'..='9' => {}
                first if is_han(first) => han += 1.0,
                first if is_kana(first) => kana += 1.0,
                _ if !word.is_ascii() || is_foreign(word) => foreign += 1.0,
                _ => english += 1.0,
            }
        }
        // A Chinese question may quote a whole English error message.
        if han > 0.25 * (english + foreign) && han > 5.0 * kana {
            Language::Zh
        } else if 4.0 * (foreign + kana) > english {
            Language::Other
        } else {
            Language::En
        }
    }
}

#[rustfmt::skip]
fn is_foreign(word: &str) -> bool {
    matches!(
        word,
        "el" | "que" | "por" | "una" | "mi" | "es" | "como" | "puedo" | "je" | "le" | "les" | "est" | "une" | "pas"
            | "mon" | "vous" | "ich" | "ist" | "und" | "das" | "der" | "nicht" | "mein" | "wie" | "che" | "il" | "meu"
    )
}
