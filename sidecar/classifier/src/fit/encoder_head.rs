//! The sidecar's tier: a linear layer over the encoder's vector and n-grams, and the nearest
//! example of each likely intent.

use ndarray::{Array2, ArrayView1, Axis};
use serde::{Deserialize, Serialize};
use signalbox_intent::belief::{Candidate, shortlist};
use signalbox_intent::model::matrix::{Matrix, fixed_point};
use signalbox_intent::model::postings::Postings;
use signalbox_intent::text::View;
use signalbox_protocol::understand::parts::{ByScript, Calibration};

use super::distil::Teacher;
use super::lens::Lens;
use super::linear::quantised;
use super::{Sample, Training, grams};
use crate::Result;

const GRAM_WEIGHT: f32 = 0.5;

/// What the sidecar needs to classify an encoder's vector. It is kept in bytes, since reading it is
/// what takes time.
#[derive(Debug, Serialize, Deserialize)]
pub struct EncoderHead {
    pub lens: Lens,
    /// A row for each intent.
    weights: Matrix,
    grams: Postings,
    /// For each intent, a row for each of its examples.
    examples: Vec<Matrix>,
    pub calibration: ByScript<Calibration>,
}

impl EncoderHead {
    pub(super) fn fit(
        teacher: &Teacher,
        samples: &[Sample],
        training: &Training,
        intents: usize,
    ) -> Result<Self> {
        let mut members = vec![Vec::new(); intents];
        let mut dense = Array2::zeros((0, teacher.dimensions()));
        let mut readable = Vec::new();
        for &(at, intent) in training {
            let Some(vector) = teacher.vector(at) else {
                continue;
            };
            members[intent].push(readable.len());
            dense
                .push_row(vector)
                .expect("every vector has the encoder's length");
            readable.push((at, intent));
        }
        let (weights, grams) = grams::fit_beside(&dense, samples, &readable, intents, GRAM_WEIGHT);
        let examples = members
            .iter()
            .map(|rows| Matrix::new(quantised(&dense.select(Axis(0), rows))));
        Ok(Self {
            lens: teacher.lens.clone(),
            weights: Matrix::new(quantised(&weights))?,
            grams,
            examples: examples.collect::<Result<_, _>>()?,
            calibration: ByScript::default(),
        })
    }

    /// The likeliest intents, measured by the filter's logit, the nearest example and this layer's
    /// logit.
    pub fn weigh(
        &self,
        text: View<'_>,
        vector: ArrayView1<'_, f32>,
        filter_logits: &[f32],
    ) -> Vec<Candidate> {
        let direction = fixed_point(&vector.to_vec());
        let mut logits: Vec<f32> = (0..self.weights.rows())
            .map(|row| self.weights.dot(row, &direction))
            .collect();
        self.grams.add(text, &mut logits);
        let both: Vec<f32> = logits
            .iter()
            .zip(filter_logits)
            .map(|(own, filter)| own + filter / 2.0)
            .collect();
        let candidate = |intent: usize| {
            let examples = &self.examples[intent];
            let nearest = (0..examples.rows())
                .map(|row| examples.dot(row, &direction))
                .fold(0.0, f32::max);
            Candidate {
                intent,
                measures: [filter_logits[intent], nearest, logits[intent]],
            }
        };
        shortlist(&both).map(candidate).collect()
    }
}
