//! Finds where held-out examples end and out-of-scope text begins.
//!
//! The features agree too closely for a few dozen cases to weigh them. So they are merged into one
//! score in fixed proportions, and only that score's two Gaussians are fitted.

use std::array;

use signalbox_intent::math::dot;
use signalbox_intent::ranking::Ranking;

use super::case::Case;
use crate::train::stats::Sorted;

/// The assumed odds that a message is out of scope.
const OUT_OF_SCOPE_ODDS: f32 = 0.12;
/// No more than this share of rightly classified held-out examples, and [`OUTLIERS`] more, are ever
/// given up as out of scope.
const MAX_REJECTED_SHARE: f32 = 0.0075;
const OUTLIERS: f32 = 2.0;
/// Where held-out examples usually score, from the background at 0 to seen examples at 1. These few
/// pseudo-observations steady a fit that has hardly more real ones.
const PSEUDO_OBSERVATIONS: [f32; 5] = [0.35, 0.5, 0.6, 0.7, 0.85];
/// A background text that outscores this share of the held-out examples is in scope after all.
const IN_SCOPE_QUANTILE: f32 = 0.25;
/// The log-odds by which the examples themselves are in scope, at the least.
const SEEN_MARGIN: f32 = 2.0;
/// The weights when the two kinds of text cannot be told apart: nothing but a bias.
const ALWAYS_IN_SCOPE: [f32; 5] = [0.0, 0.0, 0.0, 0.0, 4.0];
const MIN_SPREAD: f32 = 0.05;

/// The winner's three features and its probability.
type Features = [f32; 4];

/// The weights and the bias of the log-odds that a text is in scope.
pub fn fit(
    cases: &[Case<'_>],
    other: Option<usize>,
    ranking_weights: &[f32; 3],
    proportions: Features,
) -> [f32; 5] {
    let groups = Groups::new(cases, other, ranking_weights);
    let weights: Features = array::from_fn(|index| proportions[index] / groups.spread(index));
    let seen = Sorted::new(scores(&groups.seen, &weights));
    let mut outside = Sorted::new(scores(&groups.out_of_scope, &weights));

    let low = outside.median();
    let high = seen.median();
    let pseudo = PSEUDO_OBSERVATIONS.map(|place| low + place * (high - low));
    let inside = Sorted::new(scores(&groups.held_out, &weights).chain(pseudo));
    let correct = Sorted::new(scores(&groups.correct, &weights).chain(pseudo));
    outside.retain_up_to(inside.quantile(IN_SCOPE_QUANTILE).max(pseudo[0]));

    let positive = inside.gaussian();
    let negative = outside.gaussian();
    if seen.is_empty() || outside.is_empty() || positive.mean <= negative.mean {
        return ALWAYS_IN_SCOPE;
    }
    let variance = (positive.variance + negative.variance) / 2.0;
    let slope = (positive.mean - negative.mean) / variance.max(MIN_SPREAD);

    let even_odds = (positive.mean + negative.mean) / 2.0 + OUT_OF_SCOPE_ODDS.ln() / slope;
    let keeps_correct = correct.quantile(MAX_REJECTED_SHARE + OUTLIERS / correct.len() as f32);
    let keeps_seen = seen.quantile(MAX_REJECTED_SHARE) - SEEN_MARGIN / slope;
    let boundary = even_odds.min(keeps_correct).min(keeps_seen);

    let [first, second, third, probability] = weights;
    [first, second, third, probability, -boundary].map(|weight| weight * slope)
}

fn scores(rows: &[Features], weights: &Features) -> impl Iterator<Item = f32> {
    rows.iter().map(|row| dot(row, weights))
}

/// The cases' features, by what is true of each.
#[derive(Default)]
struct Groups {
    /// Examples that the model was trained on.
    seen: Vec<Features>,
    held_out: Vec<Features>,
    /// The held-out examples that were classified rightly.
    correct: Vec<Features>,
    out_of_scope: Vec<Features>,
}

impl Groups {
    fn new(cases: &[Case<'_>], other: Option<usize>, ranking_weights: &[f32; 3]) -> Self {
        let mut groups = Self::default();
        for case in cases {
            // What the model itself takes for `other` is out of scope wherever the boundary lies.
            if case.candidates.first().map(|best| best.intent) == other {
                continue;
            }
            let ranking = Ranking::new(case.candidates, ranking_weights);
            let [features @ .., _bias] = ranking.scope_features;
            if case.truth.is_none() || case.truth == other {
                groups.out_of_scope.push(features);
            } else if case.was_seen {
                groups.seen.push(features);
            } else {
                groups.held_out.push(features);
                if ranking.winner == case.truth {
                    groups.correct.push(features);
                }
            }
        }
        groups
    }

    /// A feature's standard deviation in an even mix of held-out and out-of-scope texts.
    fn spread(&self, feature: usize) -> f32 {
        let inside = Sorted::new(self.held_out.iter().map(|row| row[feature])).gaussian();
        let outside = Sorted::new(self.out_of_scope.iter().map(|row| row[feature])).gaussian();
        let within = (inside.variance + outside.variance) / 2.0;
        let between = (inside.mean - outside.mean).powi(2) / 4.0;
        (within + between).sqrt().max(MIN_SPREAD)
    }
}
