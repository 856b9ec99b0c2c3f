//! Splits text and identifiers into words.

use std::sync::LazyLock;

use regex::Regex;

static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\p{Han}|[\p{L}\p{N}--\p{Han}]+").expect("a valid regex"));

/// Lower-case words. Each Chinese character counts as one.
pub(crate) fn words(text: &str) -> impl Iterator<Item = String> {
    WORD.find_iter(text)
        .map(|word| word.as_str().to_lowercase())
}

/// Puts spaces between the words of `getOrderByID` or `get_order.by-id`.
pub(crate) fn split_identifier(identifier: &str) -> String {
    let mut spaced = String::new();
    let mut previous = ' ';
    let mut letters = identifier
        .chars()
        .map(|c| if c.is_alphanumeric() { c } else { ' ' })
        .peekable();
    while let Some(letter) = letters.next() {
        let next_is_lowercase = letters.peek().is_some_and(|next| next.is_lowercase());
        let follows_acronym = previous.is_uppercase() && next_is_lowercase;
        if letter.is_uppercase() && (previous.is_lowercase() || follows_acronym) {
            spaced.push(' ');
        }
        spaced.push(letter);
        previous = letter;
    }
    spaced
}
