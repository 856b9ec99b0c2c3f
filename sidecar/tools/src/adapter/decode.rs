//! Turns a reply's text into a value without changing what it says.

use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8};
use regex::{Captures, Regex};
use serde_json::Value;

use crate::failure::Failure;
use crate::status::Status;

/// A sign of what [`parse_json`] must repair, which most replies lack.
static MAY_NEED_REPAIR: LazyLock<Regex> = LazyLock::new(|| regex(r"[0-9]{19}|\\u[dD][89a-fA-F]"));
static STRING_OR_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| regex(r#""(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*"#));
/// A surrogate pair, a lone surrogate (the one group), or any other escape.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F]|(\\u[dD][89a-fA-F][[:xdigit:]]{2})|\\.")
});

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid regex")
}

/// A reply of the given media type, which may be empty.
pub(super) fn decode(bytes: &[u8], media_type: &str) -> Result<Value, Failure> {
    let mut parts = media_type.split(';').map(str::trim);
    let essence = parts.next().unwrap_or_default();
    let charset = parts
        .find_map(|part| part.strip_prefix("charset="))
        .unwrap_or_default();
    let encoding = Encoding::for_label(charset.trim_matches('"').as_bytes()).unwrap_or(UTF_8);
    let (text, _, is_malformed) = encoding.decode(bytes);
    if is_malformed {
        return Err(Failure::unknown(Status::BadReply, "The reply is not text."));
    }
    let claims_json = essence.ends_with("/json") || essence.ends_with("+json");
    if !claims_json || text.trim().is_empty() {
        return Ok(from_text(&text));
    }
    parse_json(&text).ok_or_else(|| {
        Failure::unknown(Status::BadReply, "The reply claims to be JSON and is not.").transient()
    })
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

/// Parses JSON. An integer too long for 64 bits becomes a string, since an id must not be rounded,
/// and half of a surrogate pair, which a server leaves when it cuts a string, becomes U+FFFD.
pub(super) fn parse_json(text: &str) -> Option<Value> {
    if !MAY_NEED_REPAIR.is_match(text) {
        return serde_json::from_str(text).ok();
    }
    serde_json::from_str(&STRING_OR_NUMBER.replace_all(text, repair_token)).ok()
}

fn repair_token(found: &Captures<'_>) -> String {
    let token = &found[0];
    if token.starts_with('"') {
        return ESCAPE.replace_all(token, repair_escape).into_owned();
    }
    let is_float = token.contains(['.', 'e', 'E']);
    if is_float || token.parse::<i64>().is_ok() || token.parse::<u64>().is_ok() {
        token.to_owned()
    } else {
        format!("\"{token}\"")
    }
}

fn repair_escape(escape: &Captures<'_>) -> String {
    let is_lone_surrogate = escape.get(1).is_some();
    if is_lone_surrogate {
        char::REPLACEMENT_CHARACTER.to_string()
    } else {
        escape[0].to_owned()
    }
}
