//! Compares the two tiers on held-out examples.

use serde::{Deserialize, Serialize};
use signalbox_intent::distribution::Distribution;

use super::stats::Sorted;

/// No message this sure is worth a callout.
const MAX_THRESHOLD: f32 = 0.92;
/// With fewer disagreements than this, two tiers are compared by the probability that they gave to
/// the truth.
const MIN_SIGN_TEST_CASES: f32 = 25.0;
/// The lead that the sign test asks for, in standard deviations.
const SIGNIFICANCE: f32 = 1.5;
/// Keeps one bad miss from deciding a comparison of likelihoods.
const MIN_LIKELIHOOD: f32 = 1e-3;

/// What both tiers made of one example.
pub struct Comparison<'a> {
    pub truth: &'a str,
    pub chinese: bool,
    pub filter: Distribution<'a>,
    pub sidecar: Option<Distribution<'a>>,
}

/// How the tiers fared on held-out examples.
#[derive(Debug, Serialize, Deserialize)]
pub struct HeldOut {
    filter_confidences: Sorted,
    /// Whether the sidecar's tier may overrule the filter.
    pub sidecar_helps: bool,
}

impl HeldOut {
    pub(super) fn new<'a>(cases: impl Iterator<Item = &'a Comparison<'a>>) -> Self {
        let mut confidences = Vec::new();
        let mut wins: f32 = 0.0;
        let mut losses: f32 = 0.0;
        let mut likelihood_gain = 0.0;
        for case in cases {
            let filter_choice = case.filter.decide(None);
            confidences.push(filter_choice.probability);
            let Some(sidecar) = &case.sidecar else {
                continue;
            };
            likelihood_gain +=
                log_likelihood(sidecar, case.truth) - log_likelihood(&case.filter, case.truth);
            let filter_is_right = filter_choice.intent == case.truth;
            let sidecar_is_right = sidecar.decide(None).intent == case.truth;
            if sidecar_is_right && !filter_is_right {
                wins += 1.0;
            } else if filter_is_right && !sidecar_is_right {
                losses += 1.0;
            }
        }
        // A sign test is used where it has the power: the lead must be more than chance would give.
        let disagreements = wins + losses;
        let sidecar_helps = if disagreements < MIN_SIGN_TEST_CASES {
            likelihood_gain > 0.0
        } else {
            wins - losses > SIGNIFICANCE * disagreements.sqrt()
        };
        Self {
            filter_confidences: Sorted::new(confidences),
            sidecar_helps,
        }
    }

    /// The confidence under which this `share` of the examples fell.
    pub fn threshold(&self, share: f32) -> f32 {
        if share <= 0.0 {
            return 0.0;
        }
        let limit = MAX_THRESHOLD.max(share);
        self.filter_confidences.quantile(share).min(limit)
    }
}

fn log_likelihood(distribution: &Distribution<'_>, truth: &str) -> f32 {
    distribution.probability(truth).max(MIN_LIKELIHOOD).ln()
}
