//! Between text and the inside of a JSON string.

use std::borrow::Cow;

/// The length of an escape such as `\u00e9`.
const UNICODE_ESCAPE_BYTES: usize = 6;

/// `text` as a JSON string, with its quotes.
pub fn quote(text: &str) -> String {
    // Writing a string to memory cannot fail.
    serde_json::to_string(text).unwrap_or_default()
}

/// `text` as it is written between a JSON string's quotes.
pub fn escape(text: &str) -> String {
    let quoted = quote(text);
    quoted
        .get(1..quoted.len().saturating_sub(1))
        .unwrap_or_default()
        .to_owned()
}

/// Decodes the inside of a string that the scanner has accepted.
pub(super) fn unescape(mut written: &str) -> Cow<'_, str> {
    let mut text = String::new();
    while let Some((plain, escape)) =
        memchr::memchr(b'\\', written.as_bytes()).and_then(|i| written.split_at_checked(i))
    {
        text.reserve(written.len());
        text.push_str(plain);
        let (character, length) = first_escape(escape.as_bytes());
        text.push(character);
        written = escape.get(length..).unwrap_or_default();
    }
    if text.is_empty() {
        return Cow::Borrowed(written);
    }
    text.push_str(written);
    Cow::Owned(text)
}

/// The character that `escape` starts with, and how many bytes spell it.
fn first_escape(escape: &[u8]) -> (char, usize) {
    let Some(first) = code_unit(escape) else {
        let character = match escape.get(1) {
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            other => other.map_or('\\', |&byte| char::from(byte)),
        };
        return (character, 2);
    };
    // The second escape is read only if the first is half of a surrogate pair.
    let second = std::iter::once_with(|| code_unit(escape.get(UNICODE_ESCAPE_BYTES..)?)).flatten();
    let decoded = char::decode_utf16(std::iter::once(first).chain(second)).next();
    let character = decoded
        .and_then(Result::ok)
        .unwrap_or(char::REPLACEMENT_CHARACTER);
    let length = UNICODE_ESCAPE_BYTES.saturating_mul(character.len_utf16());
    (character, length)
}

fn code_unit(escape: &[u8]) -> Option<u16> {
    let digits = escape.strip_prefix(b"\\u")?.first_chunk::<4>()?;
    digits.iter().try_fold(0, |unit: u16, &digit| {
        Some(unit << 4 | char::from(digit).to_digit(16)? as u16)
    })
}
