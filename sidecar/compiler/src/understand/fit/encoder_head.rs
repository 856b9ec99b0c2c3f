//! The sidecar's tier: a linear layer over the encoder's vector and n-grams, and the nearest example of each likely intent.

use ndarray::{Array2, ArrayView1, ArrayView2};
use serde::{Deserialize, Serialize};
use signalbox_core::understand::belief::{Candidate, shortlist};
use signalbox_core::understand::model::postings::Postings;
use signalbox_core::understand::text::View;
use signalbox_protocol::understand::parts::{ByScript, Calibration};

use super::distil::Teacher;
use super::lens::Lens;
use super::{Sample, Training, grams};

const GRAM_WEIGHT: f32 = 0.5;

/// What the sidecar needs to classify an encoder's vector.
#[derive(Debug, Serialize, Deserialize)]
pub struct EncoderHead {
    pub lens: Lens,
    /// A row for each intent.
    weights: Vec<f32>,
    grams: Postings,
    /// For each intent, a row for each of its examples.
    examples: Vec<Vec<f32>>,
    pub calibration: ByScript<Calibration>,
}

impl EncoderHead {
    pub(super) fn fit(teacher: &Teacher, samples: &[Sample], training: &Training, intents: usize) -> Self {
        let mut examples = vec![Vec::new(); intents];
        let mut dense = Array2::zeros((0, teacher.dimensions()));
        let mut readable = Vec::new();
        for &(at, intent) in training {
            let Some(vector) = teacher.vector(at) else { continue };
            examples[intent].extend(vector);
            dense.push_row(vector).expect("every vector has the encoder's length");
            readable.push((at, intent));
        }
        let (weights, grams) = grams::fit_beside(&dense, samples, &readable, intents, GRAM_WEIGHT);
        Self {
            lens: teacher.lens.clone(),
            weights: weights.iter().copied().collect(),
            grams,
            examples,
            calibration: ByScript::default(),
        }
    }

    /// The likeliest intents, measured by the filter's logit, the nearest example and this layer's logit.
    pub fn weigh(&self, text: View<'_>, vector: ArrayView1<'_, f32>, filter_logits: &[f32]) -> Vec<Candidate> {
        let times_vector = |rows: &[f32]| {
            let matrix = ArrayView2::from_shape((rows.len() / vector.len(), vector.len()), rows);
            matrix.expect("the shape is taken from the rows").dot(&vector)
        };
        let mut logits = times_vector(&self.weights).to_vec();
        self.grams.add(text, &mut logits);
        let both: Vec<f32> = logits.iter().zip(filter_logits).map(|(own, filter)| own + filter / 2.0).collect();
        let candidate = |intent: usize| {
            let nearest = times_vector(&self.examples[intent]).fold(0.0, |most: f32, &cosine| most.max(cosine));
            Candidate { intent, measures: [filter_logits[intent], nearest, logits[intent]] }
        };
        shortlist(&both).map(candidate).collect()
    }
}
