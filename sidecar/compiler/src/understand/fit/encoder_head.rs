//! The sidecar's tier: a linear layer over the encoder's vector, and the nearest example of each likely intent.

use ndarray::{Array2, ArrayView1, ArrayView2};
use serde::{Deserialize, Serialize};
use signalbox_core::understand::belief::{Candidate, shortlist};
use signalbox_protocol::understand::parts::{ByScript, Calibration};

use super::Training;
use super::distil::Teacher;
use super::logistic::Problem;

/// What the sidecar needs to classify an encoder's vector.
#[derive(Debug, Serialize, Deserialize)]
pub struct EncoderHead {
    /// A row for each intent.
    weights: Vec<f32>,
    /// For each intent, a row for each of its examples.
    examples: Vec<Vec<f32>>,
    pub calibration: ByScript<Calibration>,
}

impl EncoderHead {
    pub(super) fn fit(teacher: &Teacher, training: &Training, intents: usize) -> Self {
        let mut examples = vec![Vec::new(); intents];
        let mut dense = Array2::zeros((0, teacher.dimensions()));
        let mut labels = Vec::new();
        for (vector, intent) in training.iter().filter_map(|&(at, intent)| Some((teacher.vector(at)?, intent))) {
            examples[intent].extend(vector);
            dense.push_row(vector).expect("every vector has the encoder's length");
            labels.push(intent);
        }
        let weights = Problem { dense: &dense, sparse: &[], labels: &labels, classes: intents }.solve().dense;
        Self { weights: weights.iter().copied().collect(), examples, calibration: ByScript::default() }
    }

    /// The likeliest intents, measured by the filter's logit, the nearest example and this layer's logit.
    pub fn weigh(&self, vector: ArrayView1<'_, f32>, filter_logits: &[f32]) -> Vec<Candidate> {
        let times_vector = |rows: &[f32]| {
            let matrix = ArrayView2::from_shape((rows.len() / vector.len(), vector.len()), rows);
            matrix.expect("the shape is taken from the rows").dot(&vector)
        };
        let logits = times_vector(&self.weights);
        let both: Vec<f32> = logits.iter().zip(filter_logits).map(|(own, filter)| own + filter / 2.0).collect();
        let candidate = |intent: usize| {
            let nearest = times_vector(&self.examples[intent]).fold(0.0, |most: f32, &cosine| most.max(cosine));
            Candidate { intent, measures: [filter_logits[intent], nearest, logits[intent]] }
        };
        shortlist(&both).map(candidate).collect()
    }
}
