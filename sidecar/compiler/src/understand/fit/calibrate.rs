//! Learns from held-out predictions what a tier's measures are worth.

use ndarray::{Array1, aview1};
use serde::{Deserialize, Serialize};
use signalbox_core::understand::belief::{Belief, Candidate, rank};
use signalbox_protocol::understand::parts::{ByScript, Calibration};

use super::knob;
use super::minimise::minimise;

/// Where the ranking weights start, and stay unless the trials say otherwise.
pub const FILTER_PRIOR: [f32; 3] = [1.0, 0.0, 0.0];
pub const ENCODER_PRIOR: [f32; 3] = [0.3, 2.0, 0.7];
/// How firmly each is held there. The middle measure is a cosine, whose weight is naturally larger.
const FIRMNESS: [f32; 3] = [2.0, 0.1, 2.0];
/// A script with fewer held-out examples takes the other's calibration.
const FEWEST_TRIALS: usize = 5;
/// No message this sure is worth a callout.
const HIGHEST_THRESHOLD: f32 = 0.97;
/// With fewer disagreements than this the trials prove nothing, and a later tier is trusted unless it loses.
const TELLING_DISAGREEMENTS: f32 = 12.0;

/// A prediction for a text that the model has not seen.
pub struct Trial {
    pub sample: usize,
    /// The true intent, or none for a background text.
    pub intent: Option<usize>,
    /// The position of `other`, if it has examples.
    pub other: Option<usize>,
    pub chinese: bool,
    pub filter: Vec<Candidate>,
    pub encoder: Option<Vec<Candidate>>,
}

/// Makes a value for each script from that script's trials, or from the other's if it has next to none.
pub fn by_script<T>(trials: &[Trial], make: impl Fn(bool) -> T) -> ByScript<T> {
    let count = |chinese| trials.iter().filter(|trial| trial.chinese == chinese && trial.intent.is_some()).count();
    ByScript::from_fn(|chinese| make(chinese ^ (count(chinese) < FEWEST_TRIALS.min(count(!chinese)))))
}

pub fn fit(trials: &[Trial], tier: impl Fn(&Trial) -> Option<&[Candidate]>, prior: [f32; 3]) -> ByScript<Calibration> {
    by_script(trials, |chinese| {
        let trials: Vec<_> =
            trials.iter().filter(|it| it.chinese == chinese).filter_map(|it| Some((it, tier(it)?))).collect();
        let ranking = fit_ranking(&trials, prior);
        Calibration { ranking, scope: fit_scope(&trials, &ranking) }
    })
}

fn fit_ranking(trials: &[(&Trial, &[Candidate])], prior: [f32; 3]) -> [f32; 3] {
    let weights = minimise(aview1(&prior).to_owned(), 100, |weights| {
        let mut gradient = (weights - &aview1(&prior)) * aview1(&FIRMNESS);
        let mut loss = f64::from(gradient.dot(&(weights - &aview1(&prior))) / 2.0);
        for (trial, candidates) in trials {
            let Some(truth) = candidates.iter().position(|it| Some(it.intent) == trial.intent) else { continue };
            let (shares, _) = rank(candidates, &std::array::from_fn(|at| weights[at]));
            loss -= f64::from(shares[truth].max(f32::MIN_POSITIVE).ln());
            for (at, (candidate, share)) in candidates.iter().zip(shares).enumerate() {
                gradient.scaled_add(share - f32::from(at == truth), &aview1(&candidate.measures));
            }
        }
        (loss, gradient)
    });
    std::array::from_fn(|at| weights[at])
}

/// Logistic regression of held-out examples against out-of-scope examples and the background.
fn fit_scope(trials: &[(&Trial, &[Candidate])], ranking: &[f32; 3]) -> [f32; 5] {
    let (mut inside, mut outside, mut background) = (Vec::new(), Vec::new(), Vec::new());
    for (trial, candidates) in trials.iter().filter(|(trial, it)| it.first().map(|it| it.intent) != trial.other) {
        let evidence = Array1::from_iter(rank(candidates, ranking).1);
        match trial.intent {
            None => background.push(evidence),
            intent if intent == trial.other => outside.push(evidence),
            Some(_) => inside.push(evidence),
        }
    }
    if inside.is_empty() {
        return [0.0, 0.0, 0.0, 0.0, 4.0];
    }
    // A background text that is nearer to an intent than many of its own examples is in scope after all.
    let nearness = quantile(&sorted(inside.iter().map(|evidence| evidence[1])), knob("TRIM", 0.25));
    outside.extend(background.into_iter().filter(|evidence| evidence[1] <= nearness));

    let odds = knob("ODDS", 0.08);
    let classes = [(&inside, 1.0, 1.0 - odds), (&outside, 0.0, odds)];
    let mean = |rows: &[Array1<f32>], map: &dyn Fn(&Array1<f32>) -> Array1<f32>| {
        rows.iter().fold(Array1::<f32>::zeros(5), |sum, row| sum + map(row)) / rows.len().max(1) as f32
    };
    let mut centre = (mean(&inside, &Array1::clone) + mean(&outside, &Array1::clone)) / 2.0;
    centre[4] = 0.0;
    let square = |row: &Array1<f32>| (row - &centre).pow2();
    let spread = ((mean(&inside, &square) + mean(&outside, &square)) / 2.0).sqrt().mapv(|it| it.max(0.05));
    let penalty = knob("SPEN", 0.1) / inside.len().min(300) as f32;
    let weights = minimise(Array1::zeros(5), 100, |weights| {
        let mut gradient = weights * penalty;
        gradient[4] *= 0.01;
        let mut loss = f64::from(gradient.dot(weights) / 2.0);
        for (rows, target, share) in classes {
            let weight = share / rows.len() as f32;
            for evidence in rows.iter().map(|row| (row - &centre) / &spread) {
                let in_scope = 1.0 / (1.0 + (-evidence.dot(weights)).exp());
                loss -= f64::from(weight * (1.0 - (in_scope - target).abs()).max(1e-9).ln());
                gradient.scaled_add(weight * (in_scope - target), &evidence);
            }
        }
        (loss, gradient)
    }) / spread;
    std::array::from_fn(|at| if at == 4 { weights[at] - weights.dot(&centre) } else { weights[at] })
}

fn sorted(values: impl Iterator<Item = f32>) -> Vec<f32> {
    let mut values: Vec<f32> = values.collect();
    values.sort_by(f32::total_cmp);
    values
}

fn quantile(sorted: &[f32], share: f32) -> f32 {
    sorted.get((sorted.len() as f32 * share) as usize).copied().unwrap_or(1.0)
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
    pub(super) fn new<'a>(beliefs: impl Iterator<Item = (&'a str, &'a Belief<'a>, Option<&'a Belief<'a>>)>) -> Self {
        let (mut confidences, mut has_opinions) = (Vec::new(), false);
        let (mut wins, mut losses) = (0.0_f32, 0.0_f32);
        for (truth, filter, sidecar) in beliefs {
            confidences.push(filter.verdict(None).1);
            has_opinions |= sidecar.is_some();
            match sidecar.map(|sidecar| (filter.verdict(None).0 == truth, sidecar.verdict(None).0 == truth)) {
                Some((false, true)) => wins += 1.0,
                Some((true, false)) => losses += 1.0,
                _ => {}
            }
        }
        // A sign test: the lead must be more than chance would give.
        let lead = if wins + losses < TELLING_DISAGREEMENTS { -1.0 } else { (wins + losses).sqrt() };
        tracing::debug!("intents: on held-out examples the sidecar's tier won {wins} and lost {losses}");
        Self { confidences: sorted(confidences.into_iter()), sidecar_helps: has_opinions && wins - losses >= lead }
    }

    /// The confidence under which this `share` of the examples fell.
    pub fn threshold(&self, share: f32) -> f32 {
        if share > 0.0 { quantile(&self.confidences, share).min(HIGHEST_THRESHOLD.max(share)) } else { 0.0 }
    }
}
