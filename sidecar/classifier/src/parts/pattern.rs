//! Compiles users' regular expressions.

use regex::Regex;
use signalbox_intent::text::normalise;

use crate::error::{Error, Result};

/// Compiles a pattern for normalised text, in which a full-width `？` or `，` has become `?` or `,`.
pub fn compile(pattern: &str, pointer: &str) -> Result<Regex> {
    let mut normalised = String::new();
    for letter in pattern.chars() {
        let folded = normalise(&letter.to_string());
        if letter.is_ascii() || folded.is_empty() {
            normalised.push(letter);
        } else {
            normalised.push_str(&regex::escape(&folded));
        }
    }
    Regex::new(&normalised).map_err(|cause| Error::config(pointer, cause))
}
