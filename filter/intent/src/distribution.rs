//! Probabilities over intents: how the conversation shifts them, and which intent wins.

use signalbox_protocol::understand::parts::Calibration;
use signalbox_protocol::understand::{FollowUp, OTHER, Score, Understanding};

use crate::math::{dot, fast_max, sigmoid};
use crate::ranking::{Candidate, Ranking, SHORTLIST_LEN};

/// A shortlist, and `other`.
const MAX_SCORES: usize = SHORTLIST_LEN + 1;
/// The shortlists of a message and of its context.
const MERGED_LEN: usize = 2 * SHORTLIST_LEN;

/// An intent and how likely it is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Choice<'a> {
    /// The intent's name.
    pub intent: &'a str,
    /// From 0 to 1.
    pub probability: f32,
}

impl<'a> Choice<'a> {
    fn or_other(entry: Option<(&'a str, f32)>) -> Self {
        let (intent, probability) = entry.unwrap_or((OTHER, 0.0));
        Self {
            intent,
            probability,
        }
    }
}

/// How much the conversation's intent counts for a message.
///
/// Conversations tend to stay on their subject, which breaks near ties. A follow-up also takes the
/// conversation's intent unless it clearly has one of its own.
struct ContextWeights {
    /// How much the conversation's intent multiplies the message's own probability for it.
    boost: f32,
    /// The weight that the conversation's intent has whatever the message says.
    inherited: f32,
}

impl ContextWeights {
    fn of(follow_up: FollowUp) -> Self {
        let boost = match follow_up {
            FollowUp::No => 4.0,
            FollowUp::Implicit | FollowUp::Pronoun | FollowUp::Fragment => 36.0,
        };
        let inherited = match follow_up {
            FollowUp::No => 0.0,
            FollowUp::Implicit => 0.1,
            FollowUp::Pronoun => 0.15,
            FollowUp::Fragment => 0.8,
        };
        Self { boost, inherited }
    }
}

/// The likeliest intents with their probabilities, best first. Empty when nothing is known.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Distribution<'a>(Vec<(&'a str, f32)>);

impl<'a> Distribution<'a> {
    /// Adds up the weights of each intent and scales them to sum to one.
    pub fn new(weights: impl IntoIterator<Item = (&'a str, f32)>) -> Self {
        let mut merged: Vec<(&str, f32)> = Vec::with_capacity(MERGED_LEN);
        for (intent, weight) in weights {
            if weight <= 0.0 || !weight.is_finite() {
                continue;
            }
            match merged.iter_mut().find(|(known, _)| *known == intent) {
                Some((_, sum)) => *sum += weight,
                None => merged.push((intent, weight)),
            }
        }
        let total: f32 = merged.iter().map(|(_, weight)| weight).sum();
        for (_, weight) in &mut merged {
            *weight /= total;
        }
        merged.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        Self(merged)
    }

    /// One intent, with probability one.
    pub fn certain(intent: &'a str) -> Self {
        Self(vec![(intent, 1.0)])
    }

    /// The calibrated probabilities of a tier's shortlist, and of `other`.
    pub fn calibrated(
        candidates: &[Candidate],
        calibration: &Calibration,
        intent_name: impl Fn(usize) -> &'a str,
    ) -> Self {
        let ranking = Ranking::new(candidates, &calibration.ranking);
        let in_scope = sigmoid(dot(&ranking.scope_features, &calibration.scope));
        let intents = candidates
            .iter()
            .zip(ranking.probabilities)
            .map(|(candidate, share)| (intent_name(candidate.intent), share * in_scope));
        Self::new(intents.chain([(OTHER, 1.0 - in_scope)]))
    }

    /// Reads the form that is sent to the sidecar.
    pub fn from_scores(scores: &'a [Score]) -> Self {
        let scores = scores.iter().take(MERGED_LEN);
        Self::new(scores.map(|score| (score.intent.as_str(), score.probability)))
    }

    /// The form that is sent to the sidecar.
    pub fn to_scores(&self) -> Vec<Score> {
        self.iter()
            .take(MAX_SCORES)
            .map(|(intent, probability)| Score {
                intent: intent.to_owned(),
                probability,
            })
            .collect()
    }

    /// Each intent with its probability.
    pub fn iter(&self) -> impl Iterator<Item = (&'a str, f32)> {
        self.0.iter().copied()
    }

    /// How likely `intent` is.
    pub fn probability(&self, intent: &str) -> f32 {
        self.iter()
            .find(|&(known, _)| known == intent)
            .map_or(0.0, |(_, probability)| probability)
    }

    /// The likeliest intent.
    pub fn best(&self) -> Choice<'a> {
        Choice::or_other(self.iter().next())
    }

    /// The likeliest intent apart from `other`.
    pub fn best_in_scope(&self) -> Choice<'a> {
        Choice::or_other(self.iter().find(|&(intent, _)| intent != OTHER))
    }

    /// The intent that wins. The likeliest one must reach `threshold`, or with none must be at
    /// least as likely as `other`.
    pub fn decide(&self, threshold: Option<f32>) -> Choice<'a> {
        let best = self.best_in_scope();
        let out_of_scope = self.probability(OTHER);
        if best.intent != OTHER && best.probability >= threshold.unwrap_or(out_of_scope) {
            return best;
        }
        Choice {
            intent: OTHER,
            probability: out_of_scope,
        }
    }

    /// Writes what [`decide`](Self::decide) chooses, the entropy and the scores.
    pub fn write_decision(&self, threshold: Option<f32>, understanding: &mut Understanding) {
        let choice = self.decide(threshold);
        choice.intent.clone_into(&mut understanding.intent);
        understanding.confidence = choice.probability;
        understanding.entropy = self.normalised_entropy();
        understanding.scores = self.to_scores();
    }

    /// The entropy, from 0 to 1.
    fn normalised_entropy(&self) -> f32 {
        let entropy: f32 = self
            .iter()
            .map(|(_, probability)| -probability * fast_max(probability, f32::MIN_POSITIVE).ln())
            .sum();
        (entropy.abs() / (MAX_SCORES as f32).ln()).clamp(0.0, 1.0)
    }

    /// Whether any context could change the decision. Most messages are too clear, and their
    /// history is never read.
    pub fn depends_on_context(&self, follow_up: FollowUp) -> bool {
        let weights = ContextWeights::of(follow_up);
        let mut probabilities = self.assigned(follow_up).map(|(_, probability)| probability);
        let best = probabilities.next().unwrap_or(0.0);
        let runner_up = probabilities.next().unwrap_or(0.0);
        runner_up * (1.0 + weights.boost) + weights.inherited + self.unassigned(follow_up) > best
    }

    /// Combines a message's distribution with `context`, that of the conversation before it.
    #[must_use]
    pub fn with_context(self, context: &Self, follow_up: FollowUp) -> Self {
        if context.0.is_empty() {
            return self;
        }
        let weights = ContextWeights::of(follow_up);
        let boosted = self.assigned(follow_up).map(|(intent, probability)| {
            let factor = 1.0 + weights.boost * context.probability(intent);
            (intent, probability * factor)
        });
        let context_weight = weights.inherited + self.unassigned(follow_up);
        let inherited = context
            .iter()
            .map(|(intent, probability)| (intent, probability * context_weight));
        Self::new(boosted.chain(inherited))
    }

    /// The intents that keep their probability. In a follow-up `other` does not, since a message is
    /// not out of scope for saying so little.
    fn assigned(&self, follow_up: FollowUp) -> impl Iterator<Item = (&'a str, f32)> {
        self.iter()
            .filter(move |&(intent, _)| intent != OTHER || follow_up == FollowUp::No)
    }

    /// The probability that [`assigned`](Self::assigned) leaves for the context to distribute.
    fn unassigned(&self, follow_up: FollowUp) -> f32 {
        match follow_up {
            FollowUp::No => 0.0,
            _ => self.probability(OTHER),
        }
    }
}
