//! Learns from held-out predictions how to turn a tier's features into probabilities.

mod case;
mod ranking;
mod scope;

use signalbox_intent::ranking::Candidate;
use signalbox_protocol::understand::parts::{ByScript, Calibration};

use self::case::Case;
use super::prediction::{Prediction, by_script};

/// What is assumed of a tier's features before any prediction is seen.
struct Prior {
    /// The ranking weights, which stay unless the predictions say otherwise.
    ranking: [f32; 3],
    /// How much each feature, and the winner's probability, says about being in scope.
    scope: [f32; 4],
}

const FILTER_PRIOR: Prior = Prior {
    ranking: [1.0, 0.0, 0.0],
    scope: [1.0, 2.0, 1.0, 0.5],
};
const ENCODER_PRIOR: Prior = Prior {
    ranking: [0.3, 2.0, 0.7],
    scope: [0.3, 2.0, 1.0, 0.5],
};

/// Calibrates the filter's model. `other` is the position of that intent, if it has examples.
pub fn filter(predictions: &[Prediction], other: Option<usize>) -> ByScript<Calibration> {
    fit(predictions, other, &FILTER_PRIOR, |prediction| {
        Some(&prediction.filter)
    })
}

/// Calibrates the encoder's head.
pub fn encoder(predictions: &[Prediction], other: Option<usize>) -> ByScript<Calibration> {
    fit(predictions, other, &ENCODER_PRIOR, |prediction| {
        prediction.encoder.as_deref()
    })
}

fn fit(
    predictions: &[Prediction],
    other: Option<usize>,
    prior: &Prior,
    candidates_of: impl Fn(&Prediction) -> Option<&[Candidate]>,
) -> ByScript<Calibration> {
    by_script(predictions, |chinese| {
        let mut cases = Vec::new();
        for prediction in predictions {
            if prediction.chinese == chinese
                && let Some(candidates) = candidates_of(prediction)
            {
                cases.push(Case {
                    truth: prediction.intent,
                    was_seen: prediction.was_seen,
                    candidates,
                });
            }
        }
        let ranking = ranking::fit(&cases, prior.ranking);
        let scope = scope::fit(&cases, other, &ranking, prior.scope);
        Calibration { ranking, scope }
    })
}
