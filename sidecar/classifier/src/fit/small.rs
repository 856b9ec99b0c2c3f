//! Fits the filter's model.

use ndarray::Array2;
use signalbox_protocol::understand::parts::{ByScript, IntentEntry, ModelPart};

use super::distil::Teacher;
use super::linear::{pool, prototypes, quantised, unit_rows, whitening};
use super::{Sample, Training, grams};

const EXAMPLES_PER_PROTOTYPE: f32 = 8.0;
const MOST_PROTOTYPES: usize = 12;

/// An uncalibrated model of the `training` samples.
pub fn fit(
    names: &[&str],
    samples: &[Sample],
    training: &Training,
    teacher: Option<&Teacher>,
) -> ModelPart {
    let labels: Vec<usize> = training.iter().map(|&(_, intent)| intent).collect();
    let (vectors, dense) = match teacher {
        Some(teacher) => {
            let pooled = |vectors: &Array2<f32>| {
                unit_rows(pool(training.iter().map(|it| &teacher.bags[it.0]), vectors))
            };
            let distilled = teacher.distil(training);
            // Pooling is linear, so the whitening is folded into the word vectors and costs nothing
            // at run time.
            let vectors = distilled.dot(&whitening(&pooled(&distilled), &labels, names.len()));
            let dense = pooled(&vectors);
            (vectors, dense)
        }
        None => (Array2::zeros((0, 0)), Array2::zeros((training.len(), 0))),
    };
    let per_intent = training.len() as f32 / names.len() as f32;
    // N-grams know nothing but the examples, so they count for more the more there are.
    let gram_weight = if teacher.is_some() {
        (0.45 + per_intent / 180.0).min(1.0)
    } else {
        0.7
    };
    let clusters = ((per_intent / EXAMPLES_PER_PROTOTYPE) as usize).clamp(1, MOST_PROTOTYPES);
    let (head, postings) = grams::fit_beside(&dense, samples, training, names.len(), gram_weight);
    ModelPart {
        intents: names
            .iter()
            .map(|&name| IntentEntry {
                name: name.to_owned(),
                ..IntentEntry::default()
            })
            .collect(),
        pieces: teacher
            .map(|teacher| teacher.pieces.0.clone())
            .unwrap_or_default(),
        vectors: quantised(&vectors),
        head: quantised(&head),
        prototypes: quantised(&prototypes(&dense, &labels, names.len(), clusters)),
        grams: postings.grams.0,
        postings: postings.records,
        posting_scale: postings.scale,
        calibration: ByScript::default(),
    }
}
