//! Lists findings in errors and warnings, without flooding the reader.

/// The most findings of one kind that are spelt out.
const MAX_SHOWN: usize = 5;

/// One warning for all `findings` of a kind, if there are any.
pub fn warning(heading: &str, findings: &[String]) -> Option<String> {
    if findings.is_empty() {
        return None;
    }
    Some(format!("{heading}: {}", summarise(findings)))
}

/// The first few findings, and the number of the rest.
pub fn summarise(findings: &[String]) -> String {
    let (shown, hidden) = findings.split_at(findings.len().min(MAX_SHOWN));
    let shown = shown.join(", ");
    match hidden.len() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
