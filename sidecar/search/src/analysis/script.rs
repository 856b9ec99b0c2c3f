//! Tells writing systems apart.

/// An ideograph says about as much as this many letters.
const LETTERS_PER_IDEOGRAPH: usize = 3;

/// Whether `c` is Chinese, Japanese or Korean.
pub(super) fn is_ideograph(c: char) -> bool {
    matches!(
        c,
        '\u{3040}'..='\u{30FA}' // Hiragana and katakana
            | '\u{30FC}' // The prolonged sound mark
            | '\u{3400}'..='\u{9FFF}' // Unified ideographs
            | '\u{AC00}'..='\u{D7A3}' // Hangul syllables
            | '\u{F900}'..='\u{FAFF}' // Compatibility ideographs
            | '\u{20000}'..='\u{323AF}' // Later extensions of the unified ideographs
    )
}

pub(super) fn is_latin(c: char) -> bool {
    matches!(
        c,
        '\0'..='\u{24F}' // Basic Latin to Latin Extended-B
            | '\u{1E00}'..='\u{1EFF}' // Latin Extended Additional
    )
}

/// The share of `text` that is in the Latin script, with an ideograph counted as several letters.
pub fn latin_share(text: &str) -> f32 {
    let mut latin = 0;
    let mut other = 0;
    for letter in text.chars().filter(|c| c.is_alphabetic()) {
        if is_latin(letter) {
            latin += 1;
        } else if is_ideograph(letter) {
            other += LETTERS_PER_IDEOGRAPH;
        } else {
            other += 1;
        }
    }
    if other == 0 {
        return 1.0;
    }
    latin as f32 / (latin + other) as f32
}
