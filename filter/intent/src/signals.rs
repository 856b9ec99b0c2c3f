//! Complexity and priority, from cue phrases and the shape of a message.

use signalbox_protocol::understand::{Complexity, Priority};

use crate::phrases::Phrases;
use crate::text::{Span, TokenKind};

/// A negation reaches a cue that starts within this many tokens: "not that urgent", "不是很紧急".
const NEGATION_REACH: usize = 2;
/// A message of this many bytes is complex whatever it says.
const COMPLEX_MESSAGE_BYTES: usize = 2000;

// Complexity is a sum of effort. These are its two thresholds, and what each thing adds to it.
const MODERATE_EFFORT: f32 = 1.0;
const COMPLEX_EFFORT: f32 = 3.0;
const REASONING_EFFORT: f32 = 2.0;
const EXTRA_QUESTION_EFFORT: f32 = 0.75;
const CODE_SYMBOL_EFFORT: f32 = 0.25;
const MAX_CODE_EFFORT: f32 = 2.0;
const WORDS_PER_EFFORT: f32 = 25.0;
const WORDS_PER_GLYPH: f32 = 0.6;

/// What a phrase tells about a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cue {
    /// It asks for an explanation, a procedure or another step.
    Explanation,
    /// It asks for analysis, design, proof or code.
    Reasoning,
    /// It makes any message complex.
    Complex,
    /// It turns the next priority cue into its opposite.
    Negation,
    /// It can wait.
    Low,
    /// It should be answered soon.
    High,
    /// It is an emergency.
    Urgent,
}

impl Cue {
    /// In the order of declaration, since a bundle stores a cue as its discriminant.
    const ALL: [Self; 7] = [
        Self::Explanation,
        Self::Reasoning,
        Self::Complex,
        Self::Negation,
        Self::Low,
        Self::High,
        Self::Urgent,
    ];
}

pub(crate) struct Signals {
    pub complexity: Complexity,
    pub priority: Priority,
}

impl Signals {
    /// Reads `text`, the rewrite of a message that was `message_bytes` long.
    pub fn detect(cues: &Phrases, text: Span<'_>, message_bytes: usize) -> Self {
        let mut effort = shape_effort(text);
        let mut priority = None;
        let mut negation_end = None;
        for found in cues.find_all(text.tokens) {
            let Some(cue) = Cue::ALL.get(found.value as usize) else {
                continue;
            };
            let is_negated =
                negation_end.is_some_and(|end| negation_reaches(text, end, found.tokens.start));
            match cue {
                Cue::Explanation => effort += MODERATE_EFFORT,
                Cue::Reasoning => effort += REASONING_EFFORT,
                Cue::Complex => effort += COMPLEX_EFFORT,
                Cue::Negation => negation_end = Some(found.tokens.end),
                Cue::Low if is_negated => {}
                Cue::Low => priority = priority.max(Some(Priority::Low)),
                Cue::High | Cue::Urgent if is_negated => {
                    priority = priority.max(Some(Priority::Low));
                }
                Cue::High => priority = priority.max(Some(Priority::High)),
                Cue::Urgent => priority = Some(Priority::Urgent),
            }
        }
        let complexity = if effort >= COMPLEX_EFFORT || message_bytes >= COMPLEX_MESSAGE_BYTES {
            Complexity::Complex
        } else if effort >= MODERATE_EFFORT {
            Complexity::Moderate
        } else {
            Complexity::Simple
        };
        Self {
            complexity,
            priority: priority.unwrap_or_default(),
        }
    }
}

/// Whether a cue is near enough to a negation, with no punctuation between, as "No, urgent!" has.
fn negation_reaches(text: Span<'_>, negation_end: usize, cue_start: usize) -> bool {
    if cue_start > negation_end.saturating_add(NEGATION_REACH) {
        return false;
    }
    let between = text.slice(negation_end..cue_start).tokens;
    between.iter().all(|token| token.kind != TokenKind::Symbol)
}

/// The effort that length, further questions and code imply.
fn shape_effort(text: Span<'_>) -> f32 {
    let mut words = 0.0;
    let mut questions: f32 = 0.0;
    let mut code_effort: f32 = 0.0;
    let mut follows_word = false;
    for token in text.tokens {
        match token.kind {
            TokenKind::Word => words += 1.0,
            TokenKind::Glyph => words += WORDS_PER_GLYPH,
            TokenKind::Symbol => match token.first {
                '?' if follows_word => questions += 1.0,
                '`' | '{' | '}' | '=' => code_effort += CODE_SYMBOL_EFFORT,
                _ => {}
            },
        }
        follows_word = token.kind != TokenKind::Symbol;
    }
    let extra_questions = (questions - 1.0).max(0.0);
    words / WORDS_PER_EFFORT
        + extra_questions * EXTRA_QUESTION_EFFORT
        + code_effort.min(MAX_CODE_EFFORT)
}
