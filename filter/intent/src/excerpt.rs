//! Finds the question in a long message.

use std::borrow::Cow;

use super::belief::Belief;
use super::text::{Kind, Text, Token, View};

/// How many bytes of a long message's start are read.
const HEAD: usize = 256;
/// How many bytes of its end.
const TAIL: usize = 768;
/// Up to this many tokens are read as one thought.
const SHORT: usize = 40;
/// Up to this many, the whole is still the first thing to try.
const MEDIUM: usize = 96;
/// A sentence of fewer tokens is a greeting or a signature, and is read together with its
/// neighbour.
const LEAST_SENTENCE: usize = 5;
/// The tokens that are tried alone when no punctuation marks where a closing question starts.
const LAST_WORDS: usize = 14;
/// No further part is tried after one that gives an intent this likely.
const CONVINCING: f32 = 0.7;

/// The message, or the two ends of a long one: people ask before or after what they paste.
pub fn ends(message: &str) -> Cow<'_, str> {
    let message = message.trim_ascii();
    let tail_start = message.len().saturating_sub(TAIL);
    if tail_start <= HEAD {
        return Cow::Borrowed(message);
    }
    let head = message
        .get(..message.floor_char_boundary(HEAD))
        .unwrap_or_default();
    let tail = message
        .get(message.ceil_char_boundary(tail_start)..)
        .unwrap_or_default();
    let is_letter = |letter: char| letter.is_ascii_alphanumeric();
    Cow::Owned(
        [
            head.trim_end_matches(is_letter),
            tail.trim_start_matches(is_letter),
        ]
        .join("\n"),
    )
}

/// Classifies the parts of `text` that may hold its request, and returns the one with the clearest
/// intent.
pub fn most_telling<'a, 'text>(
    text: &'text Text,
    believe: impl Fn(View<'text>) -> Belief<'a>,
) -> (Belief<'a>, View<'text>) {
    let whole = text.view();
    let count = whole.tokens.len();
    if count <= SHORT {
        return (believe(whole), whole);
    }
    let closing = closing_sentence(whole);
    let (first, others) = if count <= MEDIUM {
        (
            whole,
            [Some(closing).filter(|it| it.tokens.len() < count), None],
        )
    } else {
        let is_run_on = closing.tokens.len() == SHORT;
        (
            closing,
            [
                Some(opening_sentence(whole)),
                is_run_on.then(|| last(closing, LAST_WORDS)),
            ],
        )
    };
    let mut best = (believe(first), first);
    for view in others.into_iter().flatten() {
        let to_beat = best.0.best_in_scope().1;
        if to_beat >= CONVINCING {
            break;
        }
        let belief = believe(view);
        if belief.best_in_scope().1 > to_beat.max(0.5) {
            best = (belief, view);
        }
    }
    best
}

fn last(view: View<'_>, count: usize) -> View<'_> {
    view.slice(view.tokens.len().saturating_sub(count)..view.tokens.len())
}

/// Whether a sentence ends between two tokens. A run of data ends one, and the dot in `v2.3` does
/// not.
fn is_break(pair: &[Token; 2]) -> bool {
    match pair {
        [
            dot @ Token {
                first: '.' | ':', ..
            },
            next,
        ] => dot.end < next.start || next.kind == Kind::Glyph,
        [mark, _] => {
            mark.kind == Kind::Mark
                && (mark.first.is_alphanumeric() || "?!。\n`".contains(mark.first))
        }
    }
}

fn opening_sentence(whole: View<'_>) -> View<'_> {
    let mut gaps = (1..SHORT).zip(whole.tokens.array_windows());
    whole.slice(
        0..gaps
            .find(|&(at, pair)| at >= LEAST_SENTENCE && is_break(pair))
            .map_or(SHORT, |(at, _)| at),
    )
}

/// The last question if little follows it, and else the last sentence.
fn closing_sentence(whole: View<'_>) -> View<'_> {
    let after_question = whole
        .tokens
        .iter()
        .rev()
        .take(LAST_WORDS)
        .position(|token| token.first == '?');
    let window = last(
        whole.slice(
            0..whole
                .tokens
                .len()
                .saturating_sub(after_question.unwrap_or(0)),
        ),
        SHORT,
    );
    let mut gaps = (1..).zip(window.tokens.array_windows().rev());
    let least = if after_question.is_some() {
        3
    } else {
        LEAST_SENTENCE
    };
    last(
        window,
        gaps.find(|&(length, pair)| length >= least && is_break(pair))
            .map_or(SHORT, |(length, _)| length),
    )
}
