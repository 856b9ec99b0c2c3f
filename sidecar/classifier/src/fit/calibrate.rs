//! Learns from held-out predictions what a tier's measures are worth.

use ndarray::aview1;
use serde::{Deserialize, Serialize};
use signalbox_intent::belief::{Belief, Candidate, dot, rank};
use signalbox_protocol::understand::parts::{ByScript, Calibration};

use super::minimise::minimise;

/// What is assumed of a tier's measures before any trial.
#[derive(Clone, Copy)]
pub struct Prior {
    /// The ranking weights, which stay unless the trials say otherwise.
    ranking: [f32; 3],
    /// How much each measure, and the winner's probability, says about being in scope.
    scope: [f32; 4],
}

pub const FILTER_PRIOR: Prior = Prior {
    ranking: [1.0, 0.0, 0.0],
    scope: [1.0, 2.0, 1.0, 0.5],
};
pub const ENCODER_PRIOR: Prior = Prior {
    ranking: [0.3, 2.0, 0.7],
    scope: [0.3, 2.0, 1.0, 0.5],
};
/// The assumed odds that a message is out of scope.
const OUT_OF_SCOPE_ODDS: f32 = 0.12;
/// No more than this share of rightly classified held-out examples, and this many more, are ever
/// given up as out of scope.
const MOST_REJECTED: f32 = 0.0075;
const OUTLIERS: f32 = 2.0;
/// Where held-out examples usually score, from the background at 0 to seen examples at 1. These few
/// imagined trials steady a fit that has hardly more real ones.
const USUAL_PLACES: [f32; 5] = [0.35, 0.5, 0.6, 0.7, 0.85];
/// The log-odds by which the examples themselves are in scope, at the least.
const SEEN_MARGIN: f32 = 2.0;
const NOTHING_OUT_OF_SCOPE: [f32; 5] = [0.0, 0.0, 0.0, 0.0, 4.0];
const LEAST_SPREAD: f32 = 0.05;
const LEAST_OF_PRIOR: f32 = 0.2;
/// How firmly each ranking weight is held. The middle measure is a cosine, whose weight is
/// naturally larger.
const FIRMNESS: [f32; 3] = [2.0, 0.1, 2.0];
/// No message this sure is worth a callout.
const HIGHEST_THRESHOLD: f32 = 0.92;
/// With fewer disagreements than this, two tiers are compared by the probability that they gave to
/// the truth.
const TELLING_DISAGREEMENTS: f32 = 25.0;
/// In standard deviations.
const SIGNIFICANCE: f32 = 1.5;

/// A prediction for a text whose truth is known.
pub struct Trial {
    pub sample: usize,
    /// The true intent, or none for a background text.
    pub intent: Option<usize>,
    /// The position of `other`, if it has examples.
    pub other: Option<usize>,
    pub chinese: bool,
    /// Whether the model had learnt from the text. Most trials are of texts that were held out.
    pub was_seen: bool,
    pub filter: Vec<Candidate>,
    pub encoder: Option<Vec<Candidate>>,
}

/// Makes a value for each script from that script's trials, or from the other's if it has no
/// examples.
pub fn by_script<T>(trials: &[Trial], make: impl Fn(bool) -> T) -> ByScript<T> {
    let has_examples = |chinese| {
        trials
            .iter()
            .any(|trial| trial.chinese == chinese && trial.intent.is_some())
    };
    ByScript::from_fn(|chinese| {
        make(if has_examples(chinese) {
            chinese
        } else {
            !chinese
        })
    })
}

pub fn fit(
    trials: &[Trial],
    tier: impl Fn(&Trial) -> Option<&[Candidate]>,
    prior: Prior,
) -> ByScript<Calibration> {
    by_script(trials, |chinese| {
        let trials: Vec<_> = trials
            .iter()
            .filter(|it| it.chinese == chinese)
            .filter_map(|it| Some((it, tier(it)?)))
            .collect();
        let ranking = fit_ranking(&trials, prior.ranking);
        Calibration {
            ranking,
            scope: fit_scope(&trials, &ranking, prior.scope),
        }
    })
}

fn fit_ranking(trials: &[(&Trial, &[Candidate])], prior: [f32; 3]) -> [f32; 3] {
    let weights = minimise(aview1(&prior).to_owned(), 100, |weights| {
        let mut gradient = (weights - &aview1(&prior)) * aview1(&FIRMNESS);
        let mut loss = f64::from(gradient.dot(&(weights - &aview1(&prior))) / 2.0);
        for (trial, candidates) in trials.iter().filter(|(trial, _)| !trial.was_seen) {
            let Some(truth) = candidates
                .iter()
                .position(|it| Some(it.intent) == trial.intent)
            else {
                continue;
            };
            let (shares, _) = rank(candidates, &std::array::from_fn(|at| weights[at]));
            loss -= f64::from(shares[truth].max(f32::MIN_POSITIVE).ln());
            for (at, (candidate, share)) in candidates.iter().zip(shares).enumerate() {
                gradient.scaled_add(share - f32::from(at == truth), &aview1(&candidate.measures));
            }
        }
        (loss, gradient)
    });
    // With a few unlike examples an intent, holding one out counts against its intent, which would
    // flip the signs.
    std::array::from_fn(|at| weights[at].max(prior[at] * LEAST_OF_PRIOR))
}

/// Where held-out examples end and out-of-scope text begins.
///
/// The measures agree too closely for a few dozen trials to weigh them, so they are merged into one
/// score in fixed proportions, and only that score's two bell curves are fitted.
fn fit_scope(
    trials: &[(&Trial, &[Candidate])],
    ranking: &[f32; 3],
    proportions: [f32; 4],
) -> [f32; 5] {
    let [mut inside, mut right, mut seen, mut outside] = [const { Vec::new() }; 4];
    for (trial, candidates) in trials
        .iter()
        .filter(|(trial, it)| it.first().map(|it| it.intent) != trial.other)
    {
        let (shares, [evidence @ .., _]) = rank(candidates, ranking);
        let winner = candidates
            .iter()
            .zip(shares)
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .map(|it| it.0.intent);
        match (
            trial.intent.is_some() && trial.intent != trial.other,
            trial.was_seen,
        ) {
            (true, true) => seen.push(evidence),
            (true, false) => {
                inside.push(evidence);
                right.extend((winner == trial.intent).then_some(evidence));
            }
            (false, _) => outside.push(evidence),
        }
    }
    let [a, b, c, d] = std::array::from_fn(|at| {
        let [inside, outside] =
            [&inside, &outside].map(|rows| Bell::of(&sorted(rows.iter().map(|row| row[at]))));
        let variance =
            (inside.variance + outside.variance) / 2.0 + (inside.mean - outside.mean).powi(2) / 4.0;
        proportions[at] / variance.sqrt().max(LEAST_SPREAD)
    });
    let scores = |rows: Vec<[f32; 4]>| sorted(rows.iter().map(|row| dot(row, &[a, b, c, d])));
    let [inside, right, seen, mut outside] = [inside, right, seen, outside].map(scores);
    let (low, high) = (quantile(&outside, 0.5), quantile(&seen, 0.5));
    let usual = USUAL_PLACES.map(|place| low + place * (high - low));
    let [inside, right] = [inside, right].map(|real| sorted(real.into_iter().chain(usual)));
    // A background text that fits an intent better than many of its own examples do is in scope
    // after all.
    outside.retain(|&score| score <= quantile(&inside, 0.25).max(usual[0]));
    let (known, unknown) = (Bell::of(&inside), Bell::of(&outside));
    if seen.is_empty() || outside.is_empty() || known.mean <= unknown.mean {
        return NOTHING_OUT_OF_SCOPE;
    }
    let slope =
        (known.mean - unknown.mean) / ((known.variance + unknown.variance) / 2.0).max(LEAST_SPREAD);
    let boundary = ((known.mean + unknown.mean) / 2.0 + OUT_OF_SCOPE_ODDS.ln() / slope)
        .min(quantile(
            &right,
            MOST_REJECTED + OUTLIERS / right.len() as f32,
        ))
        .min(quantile(&seen, MOST_REJECTED) - SEEN_MARGIN / slope);
    [a, b, c, d, -boundary].map(|weight| weight * slope)
}

struct Bell {
    mean: f32,
    variance: f32,
}

impl Bell {
    fn of(values: &[f32]) -> Self {
        let values = aview1(values);
        let mean = values.mean().unwrap_or(0.0);
        Self {
            mean,
            variance: (&values - mean).pow2().mean().unwrap_or(0.0),
        }
    }
}

fn sorted(values: impl Iterator<Item = f32>) -> Vec<f32> {
    let mut values: Vec<f32> = values.collect();
    values.sort_by(f32::total_cmp);
    values
}

fn quantile(sorted: &[f32], share: f32) -> f32 {
    sorted
        .get((sorted.len() as f32 * share) as usize)
        .or(sorted.last())
        .copied()
        .unwrap_or(1.0)
}

/// How the tiers fared on held-out examples.
#[derive(Debug, Serialize, Deserialize)]
pub struct HeldOut {
    /// The filter's confidences, in order.
    confidences: Vec<f32>,
    /// Whether the sidecar's tier may overrule the filter.
    pub sidecar_helps: bool,
}

impl HeldOut {
    /// Takes each example's intent, the filter's belief and the sidecar's.
    pub(super) fn new<'a>(
        beliefs: impl Iterator<Item = (&'a str, Belief<'a>, Option<Belief<'a>>)>,
    ) -> Self {
        let mut confidences = Vec::new();
        let (mut wins, mut losses, mut gain) = (0.0_f32, 0.0_f32, 0.0);
        for (truth, filter, sidecar) in beliefs {
            confidences.push(filter.verdict(None).1);
            let Some(sidecar) = sidecar else { continue };
            let likelihood = |belief: &Belief<'_>| belief.probability(truth).max(1e-3).ln();
            gain += likelihood(&sidecar) - likelihood(&filter);
            match (
                filter.verdict(None).0 == truth,
                sidecar.verdict(None).0 == truth,
            ) {
                (false, true) => wins += 1.0,
                (true, false) => losses += 1.0,
                _ => {}
            }
        }
        // A sign test where it has the power: the lead must be more than chance would give.
        let disagreements = wins + losses;
        let sidecar_helps = if disagreements < TELLING_DISAGREEMENTS {
            gain > 0.0
        } else {
            wins - losses > SIGNIFICANCE * disagreements.sqrt()
        };
        Self {
            confidences: sorted(confidences.into_iter()),
            sidecar_helps,
        }
    }

    /// The confidence under which this `share` of the examples fell.
    pub fn threshold(&self, share: f32) -> f32 {
        if share > 0.0 {
            quantile(&self.confidences, share).min(HIGHEST_THRESHOLD.max(share))
        } else {
            0.0
        }
    }
}
