//! Finds the question in a long message.

use std::borrow::Cow;

use crate::distribution::Distribution;
use crate::text::{Span, Text, Token, TokenKind};

/// How many bytes of a long message's start are read.
const HEAD_BYTES: usize = 256;
/// How many bytes of its end are read.
const TAIL_BYTES: usize = 768;
/// A message of up to this many tokens is classified whole. No excerpt is longer.
const SHORT_TOKENS: usize = 40;
/// Up to this many tokens, the whole message is still the first thing to try.
const MEDIUM_TOKENS: usize = 96;
/// A sentence of fewer tokens is a greeting or a signature, and is read together with its
/// neighbour.
const MIN_SENTENCE_TOKENS: usize = 5;
/// A question may be shorter, since its question mark shows that it is neither.
const MIN_QUESTION_TOKENS: usize = 3;
/// The tokens that are tried alone when no punctuation marks where a closing question starts.
const CLOSING_TOKENS: usize = 14;
/// No further excerpt is tried after one that gives an intent this likely.
const CONFIDENT_PROBABILITY: f32 = 0.7;
/// An excerpt replaces the first one only if it gives an intent likelier than this.
const MIN_ALTERNATIVE_PROBABILITY: f32 = 0.5;

/// The message, or the two ends of a long one: people ask before or after what they paste.
pub fn head_and_tail(message: &str) -> Cow<'_, str> {
    let message = message.trim_ascii();
    if message.len() <= const { HEAD_BYTES + TAIL_BYTES } {
        return Cow::Borrowed(message);
    }
    // A word that was cut in two is dropped.
    let head = first_bytes(message, HEAD_BYTES).trim_end_matches(is_word_char);
    let tail = last_bytes(message, TAIL_BYTES).trim_start_matches(is_word_char);
    Cow::Owned([head, tail].join("\n"))
}

fn is_word_char(letter: char) -> bool {
    letter.is_ascii_alphanumeric()
}

fn first_bytes(text: &str, count: usize) -> &str {
    let end = text.floor_char_boundary(count);
    text.get(..end).unwrap_or_default()
}

/// The whole characters among the last `count` bytes.
pub fn last_bytes(text: &str, count: usize) -> &str {
    let start = text.ceil_char_boundary(text.len().saturating_sub(count));
    text.get(start..).unwrap_or_default()
}

/// Classifies the excerpts of `text` that may hold its request, and returns the one with the
/// clearest intent.
pub fn classify_best<'a, 'text>(
    text: &'text Text,
    predict: impl Fn(Span<'text>) -> Distribution<'a>,
) -> (Distribution<'a>, Span<'text>) {
    let whole = text.span();
    if whole.tokens.len() <= SHORT_TOKENS {
        return (predict(whole), whole);
    }
    let excerpts = Excerpts::of(whole);
    let mut best_excerpt = excerpts.first;
    let mut best = predict(best_excerpt);
    for excerpt in excerpts.alternatives.into_iter().flatten() {
        let to_beat = best.best_in_scope().probability;
        if to_beat >= CONFIDENT_PROBABILITY {
            break;
        }
        let distribution = predict(excerpt);
        if distribution.best_in_scope().probability > to_beat.max(MIN_ALTERNATIVE_PROBABILITY) {
            best = distribution;
            best_excerpt = excerpt;
        }
    }
    (best, best_excerpt)
}

/// The parts of a message to classify, in order.
struct Excerpts<'a> {
    first: Span<'a>,
    alternatives: [Option<Span<'a>>; 2],
}

impl<'a> Excerpts<'a> {
    fn of(whole: Span<'a>) -> Self {
        let closing = closing_sentence(whole);
        if whole.tokens.len() <= MEDIUM_TOKENS {
            let is_shorter = closing.tokens.len() < whole.tokens.len();
            return Self {
                first: whole,
                alternatives: [is_shorter.then_some(closing), None],
            };
        }
        let is_run_on = closing.tokens.len() == SHORT_TOKENS;
        let last_words = is_run_on.then(|| closing.last(CLOSING_TOKENS));
        Self {
            first: closing,
            alternatives: [Some(opening_sentence(whole)), last_words],
        }
    }
}

/// Whether a sentence ends between two tokens. A run of data ends one, and the dot in `v2.3` does
/// not.
fn is_sentence_break([token, next]: &[Token; 2]) -> bool {
    if matches!(token.first, '.' | ':') {
        return token.end < next.start || next.kind == TokenKind::Glyph;
    }
    token.kind == TokenKind::Symbol
        && (token.first.is_alphanumeric() || "?!。\n`".contains(token.first))
}

fn opening_sentence(whole: Span<'_>) -> Span<'_> {
    for (length, pair) in (1..SHORT_TOKENS).zip(whole.tokens.array_windows()) {
        if length >= MIN_SENTENCE_TOKENS && is_sentence_break(pair) {
            return whole.slice(0..length);
        }
    }
    whole.slice(0..SHORT_TOKENS)
}

/// The last question if little follows it, and else the last sentence.
fn closing_sentence(whole: Span<'_>) -> Span<'_> {
    let mut last_tokens = whole.tokens.iter().rev().take(CLOSING_TOKENS);
    let after_question = last_tokens.position(|token| token.first == '?');
    let min_length = match after_question {
        Some(_) => MIN_QUESTION_TOKENS,
        None => MIN_SENTENCE_TOKENS,
    };
    let trailing = after_question.unwrap_or(0);
    let end = whole.tokens.len().saturating_sub(trailing);
    let window = whole.slice(0..end).last(SHORT_TOKENS);
    for (length, pair) in (1..).zip(window.tokens.array_windows().rev()) {
        if length >= min_length && is_sentence_break(pair) {
            return window.last(length);
        }
    }
    window
}
