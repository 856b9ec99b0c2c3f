//! Turns a reply's text into a value without changing what it says.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::{Status, failure::Failure};

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid regex")
}

/// A sign of what [`parse_json`] must mend, which most replies lack.
static SUSPECT: LazyLock<Regex> = LazyLock::new(|| regex(r"[0-9]{19}|\\u[dD][89a-fA-F]"));
static STRING_OR_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| regex(r#""(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*"#));
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F]|(\\u[dD][89a-fA-F][[:xdigit:]]{2})|\\.")
});

/// Parses JSON. An integer too long for 64 bits becomes a string, since an id must not be rounded,
/// and half of a surrogate pair, which a server leaves when it cuts a string, becomes U+FFFD.
pub(super) fn parse_json(text: &str) -> Option<Value> {
    if !SUSPECT.is_match(text) {
        return serde_json::from_str(text).ok();
    }
    let mend = |found: &Captures<'_>| match &found[0] {
        string if string.starts_with('"') => {
            let whole =
                |escape: &Captures<'_>| escape.get(1).map_or(&escape[0], |_| "\u{fffd}").to_owned();
            ESCAPE.replace_all(string, whole).into_owned()
        }
        number
            if number.contains(['.', 'e', 'E'])
                || number.parse::<i64>().is_ok()
                || number.parse::<u64>().is_ok() =>
        {
            number.to_owned()
        }
        integer => format!("\"{integer}\""),
    };
    serde_json::from_str(&STRING_OR_NUMBER.replace_all(text, mend)).ok()
}

/// Text of no declared type: an object or a list if it is one, and else the text, so that `1.10`
/// stays `1.10`.
pub(super) fn from_text(text: &str) -> Value {
    match text.trim() {
        "" => Value::Null,
        text if text.starts_with(['{', '[']) => parse_json(text).unwrap_or_else(|| text.into()),
        text => text.into(),
    }
}

/// A reply of the given media type, which may be empty.
pub(super) fn decode(bytes: &[u8], media_type: &str) -> Result<Value, Failure> {
    let mut parts = media_type.split(';').map(str::trim);
    let claims_json = parts
        .next()
        .is_some_and(|kind| kind.ends_with("/json") || kind.ends_with("+json"));
    let charset = parts
        .find_map(|part| part.strip_prefix("charset="))
        .unwrap_or_default()
        .trim_matches('"');
    let encoding =
        encoding_rs::Encoding::for_label(charset.as_bytes()).unwrap_or(encoding_rs::UTF_8);
    match encoding.decode(bytes) {
        (_, _, true) => Err(Failure::unknown(Status::BadReply, "The reply is not text.")),
        (text, ..) if claims_json && !text.trim().is_empty() => {
            parse_json(&text).ok_or_else(|| {
                Failure::unknown(Status::BadReply, "The reply claims to be JSON and is not.")
                    .transient()
            })
        }
        (text, ..) => Ok(from_text(&text)),
    }
}
