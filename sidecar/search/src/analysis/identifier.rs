//! Finds where a word or an identifier ends, and where its parts do.

use unicode_normalization::char::is_combining_mark;

use super::script::is_ideograph;

/// What may stand between the parts of an identifier.
pub(super) const JOINERS: [char; 3] = ['-', '_', '.'];
/// What may follow a single letter in the name of a programming language.
const LANGUAGE_SUFFIXES: [&str; 2] = ["++", "#"];

fn is_word_char(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_alphanumeric();
    }
    (c.is_alphanumeric() || is_combining_mark(c)) && !is_ideograph(c)
}

/// The start of `text`: words with single joiners between them, or a name such as `C++` or `F#`.
pub(super) fn leading_identifier(text: &str) -> &str {
    let mut end = 0;
    loop {
        let rest = &text[end..];
        end += rest.find(|c| !is_word_char(c)).unwrap_or(rest.len());
        match text[end..].strip_prefix(JOINERS) {
            Some(next) if next.starts_with(is_word_char) => end += 1,
            _ => break,
        }
    }
    if end == 1 {
        for suffix in LANGUAGE_SUFFIXES {
            if text[end..].starts_with(suffix) {
                return &text[..end + suffix.len()];
            }
        }
    }
    &text[..end]
}

/// Up to the first joiner or change of case: `create` of `createOrder`, `HTTP` of `HTTPServer`, all
/// of `URLs`.
pub(super) fn first_part(identifier: &str) -> &str {
    let bytes = identifier.as_bytes();
    let boundary = (1..bytes.len()).find(|&index| is_boundary(bytes, index));
    &identifier[..boundary.unwrap_or(identifier.len())]
}

fn is_boundary(bytes: &[u8], index: usize) -> bool {
    match bytes[index] {
        b'-' | b'_' | b'.' => true,
        b'A'..=b'Z' => {
            is_lowercase_at(bytes, index - 1)
                || (is_lowercase_at(bytes, index + 1) && is_lowercase_at(bytes, index + 2))
        }
        _ => false,
    }
}

fn is_lowercase_at(bytes: &[u8], index: usize) -> bool {
    bytes.get(index).is_some_and(u8::is_ascii_lowercase)
}
