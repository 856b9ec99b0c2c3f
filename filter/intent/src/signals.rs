//! Complexity and priority, from cue phrases and the shape of a message.

use signalbox_protocol::understand::{Complexity, Priority};

use super::phrases::Phrases;
use super::text::{Kind, View};

/// A negation reaches a cue that starts within this many tokens: "not that urgent", "不是很紧急".
const NEGATION_REACH: usize = 2;
const MODERATE_EFFORT: f32 = 1.0;
const COMPLEX_EFFORT: f32 = 3.0;
/// Each this many words add one to the effort.
const WORDS_PER_EFFORT: f32 = 25.0;
/// A message of this many bytes is complex whatever it says.
const LONG_MESSAGE: usize = 2000;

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

pub(super) fn read(cues: &Phrases, text: View<'_>, message_bytes: usize) -> (Complexity, Priority) {
    let mut effort = shape_effort(text);
    let mut priority = None;
    let mut negated_until = None;
    for (tokens, value) in cues.find(text.tokens) {
        let is_negated = negated_until.is_some_and(|(start, end)| {
            tokens.start <= end
                && text
                    .slice(start..tokens.start)
                    .tokens
                    .iter()
                    .all(|it| it.kind != Kind::Mark)
        });
        match Cue::ALL.get(value as usize) {
            Some(Cue::Explanation) => effort += MODERATE_EFFORT,
            Some(Cue::Reasoning) => effort += 2.0 * MODERATE_EFFORT,
            Some(Cue::Complex) => effort += COMPLEX_EFFORT,
            Some(Cue::Negation) => {
                negated_until = Some((tokens.end, tokens.end.saturating_add(NEGATION_REACH)))
            }
            Some(Cue::Low) if !is_negated => priority = priority.max(Some(Priority::Low)),
            Some(Cue::High | Cue::Urgent) if is_negated => {
                priority = priority.max(Some(Priority::Low))
            }
            Some(Cue::High) => priority = priority.max(Some(Priority::High)),
            Some(Cue::Urgent) => priority = Some(Priority::Urgent),
            Some(Cue::Low) | None => {}
        }
    }
    let complexity = match effort {
        _ if effort >= COMPLEX_EFFORT || message_bytes >= LONG_MESSAGE => Complexity::Complex,
        _ if effort >= MODERATE_EFFORT => Complexity::Moderate,
        _ => Complexity::Simple,
    };
    (complexity, priority.unwrap_or_default())
}

/// The effort that length, further questions and code imply.
fn shape_effort(text: View<'_>) -> f32 {
    let (mut words, mut questions, mut code) = (0.0, 0.0_f32, 0.0_f32);
    let mut after_word = false;
    for token in text.tokens {
        match (token.kind, token.first) {
            (Kind::Word, _) => words += 1.0,
            (Kind::Glyph, _) => words += 0.6,
            (_, '?') if after_word => questions += 1.0,
            (_, '`' | '{' | '}' | '=') => code += 0.25,
            _ => {}
        }
        after_word = token.kind != Kind::Mark;
    }
    words / WORDS_PER_EFFORT + (questions - 1.0).max(0.0) * 0.75 + code.min(2.0)
}
