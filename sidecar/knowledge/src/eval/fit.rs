//! Chooses the fusion weight by a grid search, and cross-validates the choice.

use serde::Serialize;
use signalbox_search::{Adaptive, Method, Weight};

use super::quality::Quality;

const FOLDS: usize = 5;
pub const MIN_QUERIES: usize = 2 * FOLDS;
const ADAPTIVE_BASES: [f32; 7] = [0.05, 0.15, 0.25, 0.35, 0.45, 0.55, 0.65];
/// The pairs of `term_density` and `clarity` that are tried with each base.
const ADAPTIVE_SLOPES: [(f32, f32); 5] =
    [(0.4, 0.0), (0.2, 0.2), (0.4, 0.2), (0.8, 0.2), (0.2, 0.4)];

/// The weight that suits a set of judgments best.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Fit {
    /// The value for the config's `weight`.
    pub weight: Weight,
    /// What fitting achieves on queries that it has not seen, by five-fold cross-validation.
    pub held_out_ndcg_at_10: f32,
    /// What the present weight achieves. Keep that weight unless the fit beats it.
    pub present_ndcg_at_10: f32,
}

/// One weight, with its result on each query.
pub struct Trial {
    pub weight: Weight,
    pub qualities: Vec<Quality>,
}

impl Trial {
    pub fn new(weight: Weight) -> Self {
        Self {
            weight,
            qualities: Vec::new(),
        }
    }

    /// The sum of nDCG over the queries whose position passes `includes`.
    fn total_ndcg(&self, includes: impl Fn(usize) -> bool) -> f32 {
        self.qualities
            .iter()
            .enumerate()
            .filter(|&(position, _)| includes(position))
            .map(|(_, quality)| quality.ndcg_at_10)
            .sum()
    }
}

/// The weights to try. The present one comes first, and so wins ties.
pub fn grid(present: Weight) -> Vec<Trial> {
    let mut weights = vec![present, Weight::Named(Method::Rrf)];
    weights.extend((0..=10u8).map(|tenths| Weight::Fixed(f32::from(tenths) / 10.0)));
    for base in ADAPTIVE_BASES {
        for (term_density, clarity) in ADAPTIVE_SLOPES {
            weights.push(Weight::Adaptive(Adaptive {
                base,
                term_density,
                clarity,
                ..Adaptive::default()
            }));
        }
    }
    weights.into_iter().map(Trial::new).collect()
}

/// Chooses among the trials of a [`grid`], once they hold every query's result.
pub fn choose(trials: &[Trial]) -> Fit {
    let present = &trials[0];
    let mut held_out_total = 0.0;
    for fold in 0..FOLDS {
        let winner = best_on(trials, |position| position % FOLDS != fold);
        held_out_total += winner.total_ndcg(|position| position % FOLDS == fold);
    }
    Fit {
        weight: best_on(trials, |_| true).weight,
        held_out_ndcg_at_10: held_out_total / present.qualities.len() as f32,
        present_ndcg_at_10: Quality::mean(&present.qualities).ndcg_at_10,
    }
}

/// The first of the trials that do best on the included queries.
fn best_on(trials: &[Trial], includes: impl Fn(usize) -> bool) -> &Trial {
    let mut best = &trials[0];
    for trial in &trials[1..] {
        if trial.total_ndcg(&includes) > best.total_ndcg(&includes) {
            best = trial;
        }
    }
    best
}
