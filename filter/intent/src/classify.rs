//! The steps that take a message to its intent and its search query.

use std::collections::BTreeMap;

use signalbox_protocol::history::{History, Turn};
use signalbox_protocol::understand::{Doubt, FollowUp, OTHER, Tier, Understanding};

use crate::distribution::Distribution;
use crate::history::user_turns;
use crate::model::Model;
use crate::rewriter::Rewriter;
use crate::rules::Rules;
use crate::text::{Span, Text};
use crate::{excerpt, follow_up};

/// To break a near tie, only this many bytes at the end of an earlier message are read.
const TIE_BREAK_BYTES: usize = 192;
/// The most earlier user messages that are classified to learn the conversation's intent.
const MAX_CONTEXT_MESSAGES: usize = 4;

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
    let signals = rules.signals(&query, text.len());
    let prediction = classifier.predict(&query);
    let follow_up = match history.turn(0) {
        Some(_) => follow_up::kind(&query),
        None => FollowUp::No,
    };
    let context = if prediction.needs_context(follow_up) {
        let mut earlier = user_turns(history).take(MAX_CONTEXT_MESSAGES);
        classifier.context(&mut earlier, follow_up)
    } else {
        Distribution::default()
    };

    let mut understanding = Understanding {
        tier: prediction.tier(),
        captures: prediction.captures.unwrap_or_default(),
        complexity: signals.complexity,
        priority: signals.priority,
        language: prediction.excerpt.language(),
        follow_up,
        ..Understanding::default()
    };
    let distribution = prediction.distribution.with_context(&context, follow_up);
    let threshold = model.and_then(|model| model.accept_threshold(&distribution));
    distribution.write_decision(threshold, &mut understanding);

    let escalates = understanding.tier == Tier::Filter
        && model.is_some_and(|model| model.should_escalate(&understanding));
    if escalates {
        understanding.doubt = Some(Doubt {
            text: prediction.excerpt.as_str().to_owned(),
            context: context.to_scores(),
        });
    }
    let wants_llm_rewrite = rewriter.has_llm() && follow_up != FollowUp::No;
    understanding.wants_sidecar = escalates || wants_llm_rewrite;
    understanding.query = query.into_string();
    understanding
}

/// Prepares the query for a search: makes a follow-up self-contained, and finds the related
/// keywords.
///
/// It reads every recent turn, so a request that searches for nothing goes without.
pub fn complete(rewriter: &Rewriter, understanding: &mut Understanding, history: &dyn History) {
    if understanding.follow_up != FollowUp::No && rewriter.resolves_follow_ups() {
        let query = Text::new(understanding.query.clone());
        if let Some(resolved) = follow_up::resolve(&query, rewriter, history) {
            understanding.query = resolved;
        }
    }
    understanding.related = follow_up::related_keywords(rewriter, understanding, history);
}

/// What one message says on its own, without the conversation.
struct Prediction<'a, 'text> {
    distribution: Distribution<'a>,
    /// The part of the message that was classified.
    excerpt: Span<'text>,
    /// Set if a rule matched.
    captures: Option<BTreeMap<String, String>>,
}

impl Prediction<'_, '_> {
    fn tier(&self) -> Tier {
        match self.captures {
            Some(_) => Tier::Rule,
            None => Tier::Filter,
        }
    }

    /// Whether earlier messages could change the intent. They never overrule a rule.
    fn needs_context(&self, follow_up: FollowUp) -> bool {
        self.tier() == Tier::Filter && self.distribution.depends_on_context(follow_up)
    }
}

struct Classifier<'a> {
    rewriter: &'a Rewriter,
    rules: &'a Rules,
    model: Option<&'a Model>,
}

impl<'a> Classifier<'a> {
    fn predict<'text>(&self, text: &'text Text) -> Prediction<'a, 'text> {
        if let Some(rule) = self.rules.find(text.as_str()) {
            return Prediction {
                distribution: Distribution::certain(rule.intent),
                excerpt: text.span(),
                captures: Some(rule.captures),
            };
        }
        let (distribution, excerpt) = match self.model {
            Some(model) => excerpt::classify_best(text, |span| model.predict(span)),
            None => (Distribution::certain(OTHER), text.span()),
        };
        Prediction {
            distribution,
            excerpt,
            captures: None,
        }
    }

    /// The intent of the conversation as of the first of `earlier`, going back only while a message
    /// needs it. `newest` is the kind of the message that is being classified.
    fn context(
        &self,
        earlier: &mut dyn Iterator<Item = Turn<'_>>,
        newest: FollowUp,
    ) -> Distribution<'a> {
        let Some(turn) = earlier.next() else {
            return Distribution::default();
        };
        let message = match newest {
            FollowUp::No => excerpt::last_bytes(&turn.text, TIE_BREAK_BYTES),
            _ => &turn.text,
        };
        let text = self.rewriter.rewrite(message);
        let prediction = self.predict(&text);
        let follow_up = follow_up::kind(&text);
        if !prediction.needs_context(follow_up) {
            return prediction.distribution;
        }
        let context = self.context(earlier, newest);
        prediction.distribution.with_context(&context, follow_up)
    }
}
