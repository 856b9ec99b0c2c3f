//! Rewrites the newest user message and classifies its intent.
//!
//! The cost is bounded whatever the conversation holds: only the two ends of a message are read,
//! and only a few turns.
#![deny(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::unreachable,
    clippy::indexing_slicing,
    clippy::string_slice,
    clippy::arithmetic_side_effects
)]
#![cfg_attr(test, allow(clippy::string_slice, clippy::arithmetic_side_effects))]

pub mod belief;
mod excerpt;
mod follow_up;
pub mod model;
pub mod phrases;
mod rewriter;
mod rules;
pub mod signals;
pub mod table;
#[cfg(test)]
mod tests;
pub mod text;

use std::collections::BTreeMap;

pub use signalbox_protocol::understand::parts::LoadError;
use signalbox_protocol::understand::{Doubt, FollowUp, Language, OTHER, Tier, Understanding};

use self::belief::Belief;
pub use self::excerpt::ends;
use self::follow_up::Message;
pub use self::model::Model;
pub use self::rewriter::{Rewriter, glossary};
pub use self::rules::Rules;
use self::text::Text;
use signalbox_protocol::history::{History, Turn};

/// To settle a near tie, only this many bytes at the end of an earlier message are read.
const GLANCE: usize = 192;
/// The most earlier user messages that are classified to learn the conversation's intent.
const CONTEXT_MESSAGES: usize = 4;
/// The most earlier turns that are looked at for any purpose.
const TURNS: usize = 24;

/// The recent turns, newest first.
fn turns(history: &dyn History) -> impl Iterator<Item = Turn<'_>> {
    (0..TURNS).map_while(|back| history.turn(back))
}

/// Rewrites and classifies `text`, the newest user message. A follow-up's query is left for
/// [`complete`].
pub fn understand(
    rewriter: &Rewriter,
    rules: &Rules,
    model: Option<&Model>,
    text: &str,
    history: &dyn History,
) -> Understanding {
    let classifier = Classifier {
        rewriter,
        rules,
        model,
    };
    let query = rewriter.rewrite(text);
    let (complexity, priority) = rules.signals(&query, text.len());
    let Reading {
        belief,
        language,
        captures,
        classified,
    } = classifier.read(&query);
    let tier = if captures.is_some() {
        Tier::Rule
    } else {
        Tier::Filter
    };

    let follow_up = history
        .turn(0)
        .map_or(FollowUp::No, |_| follow_up::kind(&query));
    let context = if tier == Tier::Filter && belief.can_be_swayed(follow_up) {
        classifier.context(
            &mut turns(history)
                .filter(|turn| turn.from_user)
                .take(CONTEXT_MESSAGES),
            follow_up,
        )
    } else {
        Belief::default()
    };

    let mut understanding = Understanding {
        tier,
        captures: captures.unwrap_or_default(),
        complexity,
        priority,
        language,
        follow_up,
        ..Understanding::default()
    };
    belief
        .in_context(&context, follow_up)
        .settle(model, &mut understanding);
    if tier == Tier::Filter && model.is_some_and(|model| model.is_unsure(&understanding)) {
        understanding.doubt = Some(Doubt {
            text: classified.to_owned(),
            context: context.scores(),
        });
    }
    understanding.wants_sidecar =
        understanding.doubt.is_some() || (rewriter.has_llm() && follow_up != FollowUp::No);
    understanding.query = query.into_string();
    understanding
}

/// Readies the query for a search: makes a follow-up self-contained, and finds the related
/// keywords.
///
/// It reads every recent turn, so a request that searches for nothing goes without.
pub fn complete(rewriter: &Rewriter, understanding: &mut Understanding, history: &dyn History) {
    if understanding.follow_up != FollowUp::No
        && rewriter.resolves_follow_ups()
        && let Some(resolved) =
            Message::parse(&Text::new(understanding.query.clone())).resolve(rewriter, history)
    {
        understanding.query = resolved;
    }
    understanding.related = follow_up::related(rewriter, understanding, history);
}

struct Classifier<'a> {
    rewriter: &'a Rewriter,
    rules: &'a Rules,
    model: Option<&'a Model>,
}

/// What one message says on its own.
struct Reading<'a, 'text> {
    belief: Belief<'a>,
    language: Language,
    /// Set if a rule matched.
    captures: Option<BTreeMap<String, String>>,
    classified: &'text str,
}

impl<'a> Classifier<'a> {
    fn read<'text>(&self, text: &'text Text) -> Reading<'a, 'text> {
        let (belief, view, captures) = match (self.rules.find(text.as_str()), self.model) {
            (Some((intent, captures)), _) => (Belief::certain(intent), text.view(), Some(captures)),
            (None, Some(model)) => {
                let (belief, view) = excerpt::most_telling(text, |view| model.believe(view));
                (belief, view, None)
            }
            (None, None) => (Belief::certain(OTHER), text.view(), None),
        };
        Reading {
            belief,
            language: view.language(),
            captures,
            classified: view.as_str(),
        }
    }

    /// The intent of the conversation as of the first of `earlier`, going back only while a message
    /// needs it.
    fn context(
        &self,
        earlier: &mut dyn Iterator<Item = Turn<'_>>,
        needed_by: FollowUp,
    ) -> Belief<'a> {
        let Some(turn) = earlier.next() else {
            return Belief::default();
        };
        let start = if needed_by == FollowUp::No {
            turn.text.len().saturating_sub(GLANCE)
        } else {
            0
        };
        let text = self.rewriter.rewrite(
            turn.text
                .get(turn.text.ceil_char_boundary(start)..)
                .unwrap_or_default(),
        );
        let Reading {
            belief, captures, ..
        } = self.read(&text);
        let follow_up = follow_up::kind(&text);
        if captures.is_none() && belief.can_be_swayed(follow_up) {
            belief.in_context(&self.context(earlier, needed_by), follow_up)
        } else {
            belief
        }
    }
}
