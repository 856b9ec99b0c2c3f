//! Probabilities over intents: where they come from, how the conversation sways them, and which
//! intent wins.

use signalbox_protocol::understand::parts::Calibration;
use signalbox_protocol::understand::{FollowUp, OTHER, Score, Understanding};

use super::Model;

/// How many intents a tier puts forward.
pub const SHORTLIST: usize = 5;

/// How much likelier the conversation's intent makes itself, and the weight that it has besides.
///
/// Conversations tend to stay on their subject, which settles near ties. A follow-up also takes the
/// conversation's intent unless it clearly has one of its own.
fn sway(follow_up: FollowUp) -> (f32, f32) {
    match follow_up {
        FollowUp::No => (4.0, 0.0),
        FollowUp::Implicit => (36.0, 0.1),
        FollowUp::Pronoun => (36.0, 0.15),
        FollowUp::Fragment => (36.0, 0.8),
    }
}

/// An intent that a tier puts forward.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Candidate {
    /// The intent's position in the model.
    pub intent: usize,
    /// Three measures of how well the text fits, whose meaning is the tier's own.
    pub measures: [f32; 3],
}

/// The positions of the highest `logits`, best first.
pub fn shortlist(logits: &[f32]) -> impl Iterator<Item = usize> + use<> {
    let mut best = [(usize::MAX, f32::NEG_INFINITY); SHORTLIST];
    for mut entry in logits.iter().copied().enumerate() {
        let [.., (_, least)] = best;
        if entry.1 > least {
            for place in &mut best {
                if entry.1 > place.1 {
                    std::mem::swap(place, &mut entry);
                }
            }
        }
    }
    best.into_iter()
        .map(|(intent, _)| intent)
        .filter(|&intent| intent != usize::MAX)
}

/// The dot product.
pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

/// `f32::max` minds NaN, which in wasm makes it a function call.
pub(super) fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// Turns logits into probabilities.
pub fn softmax(logits: &mut [f32]) {
    let highest = logits.iter().copied().fold(f32::NEG_INFINITY, larger);
    logits
        .iter_mut()
        .for_each(|logit| *logit = (*logit - highest).exp());
    let sum: f32 = logits.iter().sum();
    logits.iter_mut().for_each(|logit| *logit /= sum);
}

/// Each candidate's probability if the text is in scope, and the inputs to the question whether it
/// is.
pub fn rank(candidates: &[Candidate], weights: &[f32; 3]) -> (Vec<f32>, [f32; 5]) {
    let mut shares: Vec<f32> = candidates
        .iter()
        .map(|candidate| dot(&candidate.measures, weights))
        .collect();
    softmax(&mut shares);
    let winner = candidates
        .iter()
        .zip(&shares)
        .max_by(|a, b| a.1.total_cmp(b.1));
    let ([a, b, c], share) = winner.map_or(([0.0; 3], 0.0), |(candidate, &share)| {
        (candidate.measures, share)
    });
    (shares, [a, b, c, share, 1.0])
}

/// The likeliest intents with their probabilities, best first. Empty when nothing is known.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Belief<'a>(Vec<(&'a str, f32)>);

impl<'a> Belief<'a> {
    /// Adds up the weights of each intent and scales them to sum to one.
    pub fn new(weights: impl IntoIterator<Item = (&'a str, f32)>) -> Self {
        let mut merged: Vec<(&str, f32)> = Vec::with_capacity(2 * SHORTLIST);
        for (intent, weight) in weights
            .into_iter()
            .filter(|&(_, weight)| weight > 0.0 && weight.is_finite())
        {
            match merged.iter_mut().find(|(known, _)| *known == intent) {
                Some((_, sum)) => *sum += weight,
                None => merged.push((intent, weight)),
            }
        }
        Self::from_distinct(merged)
    }

    fn from_distinct(mut weights: Vec<(&'a str, f32)>) -> Self {
        let sum: f32 = weights.iter().map(|(_, weight)| weight).sum();
        weights.iter_mut().for_each(|(_, weight)| *weight /= sum);
        weights.sort_by(|a, b| b.1.total_cmp(&a.1));
        Self(weights)
    }

    /// One intent, beyond doubt.
    pub fn certain(intent: &'a str) -> Self {
        Self(vec![(intent, 1.0)])
    }

    /// The belief that a tier's shortlist warrants.
    pub fn calibrated(
        candidates: &[Candidate],
        calibration: &Calibration,
        name: impl Fn(usize) -> &'a str,
    ) -> Self {
        let (shares, evidence) = rank(candidates, &calibration.ranking);
        let in_scope = 1.0 / (1.0 + (-dot(&evidence, &calibration.scope)).exp());
        let intents = candidates
            .iter()
            .zip(shares)
            .map(|(it, share)| (name(it.intent), share * in_scope));
        Self::new(intents.chain([(OTHER, 1.0 - in_scope)]))
    }

    /// Whether any context could change the verdict. Most messages are too clear, and their history
    /// is never read.
    pub fn can_be_swayed(&self, follow_up: FollowUp) -> bool {
        let (persistence, inherited) = sway(follow_up);
        let (mut own, unplaced) = self.placed(follow_up);
        let [best, next] =
            [own.next(), own.next()].map(|it| it.map_or(0.0, |(_, probability)| probability));
        next * (1.0 + persistence) + inherited + unplaced > best
    }

    /// The belief about a message, given the `context`: the belief about the conversation before
    /// it.
    #[must_use]
    pub fn in_context(self, context: &Self, follow_up: FollowUp) -> Self {
        if context.0.is_empty() {
            return self;
        }
        let (persistence, inherited) = sway(follow_up);
        let (own, unplaced) = self.placed(follow_up);
        let swayed = own.map(|(intent, own)| {
            (
                intent,
                own * (1.0 + persistence * context.probability(intent)),
            )
        });
        Self::new(
            swayed.chain(
                context
                    .iter()
                    .map(|(intent, share)| (intent, share * (inherited + unplaced))),
            ),
        )
    }

    /// The intents that stand, and the probability that is left: a follow-up is not out of scope
    /// for saying so little.
    fn placed(&self, follow_up: FollowUp) -> (impl Iterator<Item = (&'a str, f32)>, f32) {
        let stands_alone = follow_up == FollowUp::No;
        let own = self
            .iter()
            .filter(move |&(intent, _)| intent != OTHER || stands_alone);
        (
            own,
            if stands_alone {
                0.0
            } else {
                self.probability(OTHER)
            },
        )
    }

    /// Each intent with its probability.
    pub fn iter(&self) -> impl Iterator<Item = (&'a str, f32)> {
        self.0.iter().copied()
    }

    /// How likely `intent` is.
    pub fn probability(&self, intent: &str) -> f32 {
        self.0
            .iter()
            .find(|(known, _)| *known == intent)
            .map_or(0.0, |&(_, probability)| probability)
    }

    /// The likeliest intent.
    pub fn best(&self) -> (&'a str, f32) {
        self.0.first().copied().unwrap_or((OTHER, 0.0))
    }

    /// The likeliest intent but for `other`.
    pub fn best_in_scope(&self) -> (&'a str, f32) {
        self.0
            .iter()
            .copied()
            .find(|(intent, _)| *intent != OTHER)
            .unwrap_or((OTHER, 0.0))
    }

    /// The intent that wins, and its probability. `accept` is the least that the likeliest intent
    /// needs, if it is set.
    pub fn verdict(&self, accept: Option<f32>) -> (&'a str, f32) {
        let (best, out_of_scope) = (self.best_in_scope(), self.probability(OTHER));
        let is_accepted = best.0 != OTHER && best.1 >= accept.unwrap_or(out_of_scope);
        if is_accepted {
            best
        } else {
            (OTHER, out_of_scope)
        }
    }

    /// Writes the verdict into `understanding`, under the `model`'s thresholds.
    pub fn settle(&self, model: Option<&Model>, understanding: &mut Understanding) {
        let accept = model.and_then(|model| model.intent(self.best_in_scope().0)?.accept);
        let (intent, confidence) = self.verdict(accept);
        let entropy: f32 = self
            .0
            .iter()
            .map(|&(_, share)| -share * larger(share, f32::MIN_POSITIVE).ln())
            .sum();
        intent.clone_into(&mut understanding.intent);
        understanding.confidence = confidence;
        understanding.entropy = (entropy.abs() / (SHORTLIST as f32 + 1.0).ln()).clamp(0.0, 1.0);
        understanding.scores = self.scores();
    }

    /// The belief as it travels.
    pub fn scores(&self) -> Vec<Score> {
        let best = self.0.iter().take(const { SHORTLIST + 1 });
        best.map(|&(intent, probability)| Score {
            intent: intent.to_owned(),
            probability,
        })
        .collect()
    }

    /// The belief that has travelled.
    pub fn from_scores(scores: &'a [Score]) -> Self {
        Self::new(
            scores
                .iter()
                .take(2 * SHORTLIST)
                .map(|score| (score.intent.as_str(), score.probability)),
        )
    }
}
