//! Finds personal data in text. Checksums keep order numbers and timestamps from being taken for
//! it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use signalbox_protocol::policy::Personal;

/// In order of precedence. Word boundaries are ASCII, so that a number is found between Chinese
/// characters.
const PATTERNS: [(Personal, &str); 4] = [
    (
        Personal::Email,
        r"[A-Za-z0-9._%+\-]+@[A-Za-z0-9\-]+(?:\.[A-Za-z0-9\-]+)*\.[A-Za-z]{2,}",
    ),
    (
        Personal::Id,
        r"(?-u)\b[1-8]\d{5}[ \-]?(?:19|20)\d\d[01]\d[0-3]\d[ \-]?\d{3}[\dXx]\b|\b\d{3}-\d\d-\d{4}\b",
    ),
    (
        Personal::Card,
        r"(?-u)\b[2-6]\d{3}(?:\d{9,15}|(?:[ \-]\d{4}){3}(?:[ \-]\d{3})?|[ \-]\d{6}[ \-]\d{4,5})\b",
    ),
    (
        Personal::Phone,
        concat!(
            r"(?-u)(?:\+86[ \-]?|\b(?:00)?86[ \-]?|\b)1[3-9]\d[ \-]?\d{4}[ \-]?\d{4}\b",
            r"|\+[1-9]\d{0,2}(?:[ .\-]?\(\d{1,4}\))?(?:[ .\-]?\d){7,12}\b",
            r"|(?:\([2-9]\d\d\) ?|\b[2-9]\d\d[ .\-])\d{3}[ .\-]\d{4}\b",
            r"|(?:\(0\d{2,3}\) ?|\b0\d{2,3}[ \-])\d{3,4}[ \-]?\d{4}\b",
        ),
    ),
];

/// How far a full-width form's code point is from its ASCII twin's.
const FULL_WIDTH_OFFSET: u32 = 0xfee0;
/// The digits of a US Social Security number, which has no checksum.
const SSN_DIGITS: usize = 9;
/// Four groups of four digits with their separators, and the same with three more digits.
const SPACED_CARD_BYTES: usize = 19;
const SPACED_CARD_AND_CODE_BYTES: usize = 23;

/// Compiled on first use, so that a policy without masks never pays for them.
static FINDERS: LazyLock<Vec<(Personal, Regex)>> = LazyLock::new(|| {
    PATTERNS
        .iter()
        .filter_map(|(kind, pattern)| Some((*kind, Regex::new(pattern).ok()?)))
        .collect()
});

pub(super) fn label(kind: Personal) -> &'static str {
    match kind {
        Personal::Email => "EMAIL",
        Personal::Phone => "PHONE",
        Personal::Card => "CARD",
        Personal::Id => "ID",
    }
}

/// `text` with full-width forms, which Chinese keyboards type, as their ASCII twins.
pub(crate) fn narrow(text: &str) -> Cow<'_, str> {
    // Every full-width form starts with one of these byte pairs.
    let has_wide = memchr::memchr_iter(0xef, text.as_bytes())
        .any(|lead| matches!(text.as_bytes().get(lead..), Some([_, 0xbc | 0xbd, ..])));
    if has_wide {
        text.chars().map(|c| narrow_twin(c).unwrap_or(c)).collect()
    } else {
        Cow::Borrowed(text)
    }
}

fn narrow_twin(character: char) -> Option<char> {
    ('！'..='～')
        .contains(&character)
        .then(|| char::from_u32(u32::from(character).wrapping_sub(FULL_WIDTH_OFFSET)))
        .flatten()
}

/// Each find's place in `text`, its kind, and its value without the formatting. In order, and never
/// overlapping.
pub(super) fn personal_data(
    text: &str,
    kinds: &[Personal],
) -> Vec<(Range<usize>, Personal, String)> {
    let narrowed = narrow(text);
    let mut found = Vec::new();
    for (kind, finder) in FINDERS.iter().filter(|(kind, _)| kinds.contains(kind)) {
        found.extend(finder.find_iter(&narrowed).filter_map(|hit| {
            let value = confirm(*kind, hit.as_str())?;
            Some((
                hit.start()..hit.start().saturating_add(value.length),
                *kind,
                value.canonical,
            ))
        }));
    }
    found.sort_by_key(|(span, ..)| (span.start, std::cmp::Reverse(span.end)));
    found.dedup_by(|(later, ..), (earlier, ..)| {
        let overlaps = later.start < earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    if let Cow::Owned(narrowed) = &narrowed {
        let pairs = narrowed
            .char_indices()
            .zip(text.char_indices())
            .map(|((narrow, _), (wide, _))| (narrow, wide));
        let mut pairs = pairs.peekable();
        for position in found
            .iter_mut()
            .flat_map(|(span, ..)| [&mut span.start, &mut span.end])
        {
            while pairs.next_if(|(narrow, _)| narrow < position).is_some() {}
            *position = pairs.peek().map_or(text.len(), |(_, wide)| *wide);
        }
    }
    found
}

struct Value {
    length: usize,
    canonical: String,
}

fn confirm(kind: Personal, written: &str) -> Option<Value> {
    let canonical: String = match kind {
        Personal::Email => written.to_ascii_lowercase(),
        _ => written
            .chars()
            .filter(char::is_ascii_alphanumeric)
            .map(|c| c.to_ascii_uppercase())
            .collect(),
    };
    let is_real = match kind {
        Personal::Email | Personal::Phone => true,
        Personal::Id => canonical.len() == SSN_DIGITS || passes_resident_check(&canonical),
        Personal::Card if passes_luhn(&canonical) => true,
        // Three digits after a spaced card number may be its security code.
        Personal::Card if written.len() == SPACED_CARD_AND_CODE_BYTES => {
            return confirm(kind, written.get(..SPACED_CARD_BYTES)?);
        }
        Personal::Card => false,
    };
    is_real.then_some(Value {
        length: written.len(),
        canonical,
    })
}

fn digits(text: &str) -> impl DoubleEndedIterator<Item = usize> {
    text.chars().map(|c| c.to_digit(10).unwrap_or(10) as usize)
}

fn passes_luhn(number: &str) -> bool {
    const DOUBLED: [usize; 10] = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9];
    let mut total: usize = 0;
    for (place, digit) in digits(number).rev().enumerate() {
        let term = match DOUBLED.get(digit) {
            Some(&doubled) if !place.is_multiple_of(2) => doubled,
            _ => digit,
        };
        total = total.saturating_add(term);
    }
    total.is_multiple_of(10)
}

/// ISO 7064 MOD 11-2, with X for ten.
fn passes_resident_check(number: &str) -> bool {
    digits(number).fold(0_usize, |check, digit| {
        check.wrapping_mul(2).wrapping_add(digit) % 11
    }) == 1
}
