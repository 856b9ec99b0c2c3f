//! Finds phrases and citations in what a model wrote.

use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};
use serde_json::Value;

use crate::error::Flaw;

/// The size to which a list of phrases may compile.
const MAX_REGEX_BYTES: usize = 1 << 28;

/// In code, `[0]` is an index.
static CODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)```.*?```|`[^`\n]*`").expect("a valid pattern"));
static CITATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[\[【]\^?([0-9]+(?:\s*[-–,，、]\s*[0-9]+)*)[\]】]").expect("a valid pattern")
});

/// Matches any of `phrases`, which the config has under `key`. `None` if there are none.
pub fn compile_phrases<'p>(
    key: &str,
    phrases: impl Iterator<Item = &'p str>,
) -> Result<Option<Regex>, Flaw> {
    let mut patterns = Vec::new();
    for phrase in phrases.map(str::trim) {
        if phrase.is_empty() {
            return Err(Flaw::new(key, "an empty phrase would fail every answer"));
        }
        patterns.push(phrase_pattern(phrase));
    }
    if patterns.is_empty() {
        return Ok(None);
    }
    let regex = RegexBuilder::new(&patterns.join("|"))
        .case_insensitive(true)
        .size_limit(MAX_REGEX_BYTES)
        .build()
        .map_err(|error| Flaw::new(key, error))?;
    Ok(Some(regex))
}

/// Matches `phrase` with any spacing, and with either kind of apostrophe.
fn phrase_pattern(phrase: &str) -> String {
    let words: Vec<_> = phrase.split_whitespace().map(regex::escape).collect();
    let body = words.join(r"\s+").replace('’', "'").replace('\'', "['’]");
    let start = word_boundary(phrase.chars().next());
    let end = word_boundary(phrase.chars().last());
    format!("{start}{body}{end}")
}

/// Where a phrase begins or ends with a Latin letter or a digit, a word must too.
fn word_boundary(edge: Option<char>) -> &'static str {
    match edge {
        Some(edge) if edge.is_ascii_alphanumeric() => r"(?-u:\b)",
        _ => "",
    }
}

/// What a reader sees of `text`: the strings in it if it is JSON, where escapes could hide a word.
pub fn visible_text(text: &str) -> String {
    let mut strings = String::new();
    if let Ok(json) = serde_json::from_str(text) {
        collect_strings(&json, &mut strings);
    }
    if strings.is_empty() {
        text.to_owned()
    } else {
        strings
    }
}

/// Appends each key and each string of `value` as a line.
fn collect_strings(value: &Value, lines: &mut String) {
    match value {
        Value::String(text) => lines.extend([text, "\n"]),
        Value::Array(items) => {
            for item in items {
                collect_strings(item, lines);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                lines.extend([key, "\n"]);
                collect_strings(member, lines);
            }
        }
        _ => {}
    }
}

/// The numbers in the citations of `text`, such as `[1, 2]`.
pub fn cited_numbers(text: &str) -> Vec<usize> {
    let outside_code = CODE.replace_all(text, " ");
    let mut numbers = Vec::new();
    for citation in CITATION.captures_iter(&outside_code) {
        for digits in citation[1].split(|c: char| !c.is_ascii_digit()) {
            if !digits.is_empty() {
                // A number that is too large to parse names no passage either.
                numbers.push(digits.parse().unwrap_or(usize::MAX));
            }
        }
    }
    numbers
}
