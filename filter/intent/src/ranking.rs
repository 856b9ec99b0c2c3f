//! Shortlists the likeliest intents and ranks them.

use crate::math::{dot, softmax};

/// How many intents a tier shortlists.
pub const SHORTLIST_LEN: usize = 5;

/// A shortlisted intent.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Candidate {
    /// The intent's position in the model.
    pub intent: usize,
    /// Three measures of how well the text fits. Each tier chooses its own.
    pub features: [f32; 3],
}

/// The positions of the highest `logits`, best first.
pub fn shortlist(logits: &[f32]) -> impl Iterator<Item = usize> + use<> {
    const VACANT: usize = usize::MAX;

    let mut best = [(VACANT, f32::NEG_INFINITY); SHORTLIST_LEN];
    for (mut intent, mut logit) in logits.iter().copied().enumerate() {
        let [.., (_, lowest)] = best;
        if logit > lowest {
            // The entry takes its place, and pushes each lower one down.
            for (listed_intent, listed_logit) in &mut best {
                if logit > *listed_logit {
                    std::mem::swap(listed_intent, &mut intent);
                    std::mem::swap(listed_logit, &mut logit);
                }
            }
        }
    }
    best.into_iter()
        .map(|(intent, _)| intent)
        .filter(|&intent| intent != VACANT)
}

/// A shortlist, scored.
#[derive(Debug)]
pub struct Ranking {
    /// Each candidate's probability, given that the text is in scope.
    pub probabilities: Vec<f32>,
    /// The likeliest candidate's intent.
    pub winner: Option<usize>,
    /// What predicts whether the text is in scope: the winner's features, its probability, and a
    /// constant for the bias.
    pub scope_features: [f32; 5],
}

impl Ranking {
    /// Takes the softmax over each candidate's weighted features.
    pub fn new(candidates: &[Candidate], weights: &[f32; 3]) -> Self {
        let mut probabilities: Vec<f32> = candidates
            .iter()
            .map(|candidate| dot(&candidate.features, weights))
            .collect();
        softmax(&mut probabilities);

        let winner = candidates
            .iter()
            .zip(&probabilities)
            .max_by(|(_, a), (_, b)| a.total_cmp(b));
        let scope_features = match winner {
            Some((candidate, &probability)) => {
                let [first, second, third] = candidate.features;
                [first, second, third, probability, 1.0]
            }
            None => [0.0, 0.0, 0.0, 0.0, 1.0],
        };
        Self {
            winner: winner.map(|(candidate, _)| candidate.intent),
            probabilities,
            scope_features,
        }
    }
}
