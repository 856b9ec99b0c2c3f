//! Detects a text's language from counts of its words.

use signalbox_protocol::understand::Language;

use super::script::{is_han, is_kana};

/// A Chinese question may quote a whole English error message, so few characters are enough.
const MIN_HAN_PER_WORD: f32 = 0.25;
/// Japanese mixes Chinese characters with kana.
const MIN_HAN_PER_KANA: f32 = 5.0;
/// Most words of another language in Latin script look like English ones.
const ENGLISH_WORDS_PER_FOREIGN: f32 = 4.0;

#[derive(Default)]
pub struct WordCounts {
    han: f32,
    kana: f32,
    english: f32,
    foreign: f32,
}

impl WordCounts {
    /// Counts a `word` whose first character is `first`.
    #[inline]
    pub fn add(&mut self, first: char, word: &str) {
        if first.is_ascii_digit() {
            return;
        }
        if is_han(first) {
            self.han += 1.0;
        } else if is_kana(first) {
            self.kana += 1.0;
        } else if !word.is_ascii() || is_foreign_stopword(word) {
            self.foreign += 1.0;
        } else {
            self.english += 1.0;
        }
    }

    pub fn language(&self) -> Language {
        let is_chinese = self.han > MIN_HAN_PER_WORD * (self.english + self.foreign)
            && self.han > MIN_HAN_PER_KANA * self.kana;
        if is_chinese {
            Language::Zh
        } else if ENGLISH_WORDS_PER_FOREIGN * (self.foreign + self.kana) > self.english {
            Language::Other
        } else {
            Language::En
        }
    }
}

/// The commonest short words of Spanish, French, German, Italian and Portuguese.
#[rustfmt::skip]
fn is_foreign_stopword(word: &str) -> bool {
    matches!(
        word,
        "el" | "que" | "por" | "una" | "mi" | "es" | "como" | "puedo"
            | "je" | "le" | "les" | "est" | "une" | "pas" | "mon" | "vous"
            | "ich" | "ist" | "und" | "das" | "der" | "nicht" | "mein" | "wie"
            | "che" | "il" | "meu"
    )
}
