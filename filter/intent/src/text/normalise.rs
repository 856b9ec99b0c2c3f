//! Gives one spelling to text that can be typed in several ways.

use unicode_normalization::UnicodeNormalization;

/// Folds widths, ligatures, quotes and dashes, drops invisible characters and collapses white
/// space.
///
/// Letter case and punctuation stay, so `ORA-01555` and `v2.3.1` come out whole.
pub fn normalise(text: &str) -> String {
    if text.is_ascii() {
        fold(text.chars(), text.len())
    } else {
        fold(text.nfkc(), text.len())
    }
}

fn fold(letters: impl Iterator<Item = char>, capacity: usize) -> String {
    let mut folded = String::with_capacity(capacity);
    // White space is written only when more text follows it, which also trims the end.
    let mut pending_space = None;
    for letter in letters {
        let plain = match letter {
            '!'..='~' => letter,
            '\n' | '\r' | '\u{2028}' | '\u{2029}' => {
                pending_space = Some('\n');
                continue;
            }
            _ if letter.is_whitespace() => {
                pending_space = pending_space.or(Some(' '));
                continue;
            }
            _ if is_invisible(letter) || letter.is_control() => continue,
            '‘' | '’' => '\'',
            '“' | '”' => '"',
            '\u{2010}'..='\u{2013}' | '\u{2212}' => '-',
            _ => letter,
        };
        if let Some(space) = pending_space.take()
            && !folded.is_empty()
        {
            folded.push(space);
        }
        folded.push(plain);
    }
    folded
}

/// Whether `letter` is a soft hyphen, has no width, or only sets the direction of writing.
fn is_invisible(letter: char) -> bool {
    matches!(
        letter,
        '\u{ad}'
            | '\u{200b}'..='\u{200f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}'
            | '\u{feff}'
    )
}
