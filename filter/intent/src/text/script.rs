//! Tells which script a character belongs to.

/// Whether `letter` is a Chinese character.
pub fn is_han(letter: char) -> bool {
    matches!(letter, '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}')
}

pub fn is_kana(letter: char) -> bool {
    matches!(letter, '\u{3041}'..='\u{30fa}')
}

/// Whether `letter` is of a script that is written without spaces: Chinese, Japanese or Thai.
pub fn is_glyph(letter: char) -> bool {
    is_han(letter) || is_kana(letter) || matches!(letter, '\u{e01}'..='\u{e4e}')
}
