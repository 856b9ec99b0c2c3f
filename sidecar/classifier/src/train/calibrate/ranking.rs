//! Fits the weights that rank a shortlist.

use std::array;

use ndarray::{Array1, aview1};
use signalbox_intent::ranking::Ranking;

use super::case::Case;
use crate::train::lbfgs::{Evaluation, minimise};

const MAX_STEPS: usize = 100;
/// How firmly each weight is held to its prior. The middle feature is a cosine, whose weight is
/// naturally larger.
const PENALTIES: [f32; 3] = [2.0, 0.1, 2.0];
/// No weight falls under this share of its prior. With a few unlike examples an intent, holding one
/// out counts against its intent, which would flip the signs.
const MIN_SHARE_OF_PRIOR: f32 = 0.2;

pub fn fit(cases: &[Case<'_>], prior: [f32; 3]) -> [f32; 3] {
    let start = aview1(&prior).to_owned();
    let weights = minimise(start, MAX_STEPS, |weights| evaluate(cases, &prior, weights));
    array::from_fn(|index| weights[index].max(prior[index] * MIN_SHARE_OF_PRIOR))
}

/// The cross-entropy of the held-out cases, plus the penalty for leaving the prior.
fn evaluate(cases: &[Case<'_>], prior: &[f32; 3], weights: &Array1<f32>) -> Evaluation {
    let offset = weights - &aview1(prior);
    let mut gradient = &offset * &aview1(&PENALTIES);
    let mut loss = f64::from(gradient.dot(&offset) / 2.0);
    let weights = array::from_fn(|index| weights[index]);
    for case in cases.iter().filter(|case| !case.was_seen) {
        let Some(true_rank) = case.true_rank() else {
            continue;
        };
        let probabilities = Ranking::new(case.candidates, &weights).probabilities;
        loss -= f64::from(probabilities[true_rank].max(f32::MIN_POSITIVE).ln());
        for (rank, candidate) in case.candidates.iter().enumerate() {
            let error = probabilities[rank] - f32::from(rank == true_rank);
            gradient.scaled_add(error, &aview1(&candidate.features));
        }
    }
    Evaluation { loss, gradient }
}
