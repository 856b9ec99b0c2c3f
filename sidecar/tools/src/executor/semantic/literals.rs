//! The parts of a text that must match exactly: numbers, ids, names, dates and negation.

use std::sync::LazyLock;

use regex::Regex;

/// The alternatives of [`LITERAL`]. White space in them is ignored.
const PATTERNS: [&str; 4] = [
    // Anything with a digit, together with its sign, unit and separators.
    r"[[:graph:]\p{Sc}−]*\p{N}[[:graph:]\p{N}]*",
    // Ids without digits: addresses, paths, snake_case, quoted text, codes and capitalised names.
    r#"[[:alnum:]]*(?:[-_@#/\\:+.]+[[:alnum:]]+)+|"[^"]+"|“[^”]+”|「[^」]+」|[A-Z]\+\+
        |\p{Ll}*\p{Lu}[\p{Ll}\p{Lu}]*"#,
    // Numbers, dates and negation in English words.
    r"(?i-u:\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve
        |\w+teen(?:th)?|half|quarter|(?:twen|thir|for|fif|six|seven|eigh|nine)(?:ty|tieth)
        |hundreds?|thousands?|\w+illions?|dozen|once|twice|single|double|triple|minus
        |first|second|third|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf)th
        |jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?
        |sept?(?:ember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?
        |(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?s?
        |today|tonight|tomorrow|yesterday|morning|noon|afternoon|evening|night|midnight
        |spring|summer|autumn|fall|winter|(?:minute|hour|day|week|weekend|weekday|month|year)s?
        |last|next|previous|ago|before|after|no|not|never|without|cannot|\w+n't)\b)",
    // The same in Chinese.
    r"[零〇一二两三四五六七八九十百千万亿半壹贰叁肆伍陆柒捌玖拾佰仟
        今明昨前后去本上下早晚午年月周日天春夏秋冬不没无非]",
];

static LITERAL: LazyLock<Regex> = LazyLock::new(|| {
    let pattern: String = PATTERNS.join("|").split_whitespace().collect();
    Regex::new(&pattern).expect("a valid regex")
});

pub(in crate::executor) fn literals(text: &str) -> Vec<String> {
    LITERAL
        .find_iter(&uncapitalize(text.trim_start()))
        .map(|found| found.as_str().trim_end_matches(['.', ',', '?', '!']))
        .filter(|literal| *literal != "I")
        .map(str::to_owned)
        .collect()
}

/// A capital that only begins the text marks no name.
fn uncapitalize(text: &str) -> String {
    let mut letters = text.chars();
    match letters.next() {
        Some(first) if letters.as_str().starts_with(char::is_lowercase) => {
            first.to_lowercase().chain(letters).collect()
        }
        _ => text.to_owned(),
    }
}

#[cfg(test)]
mod tests;
