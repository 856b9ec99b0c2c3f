//! The classifier on top of the encoder: a linear layer over its vector and n-grams, and the
//! nearest example of each likely intent.

use ndarray::{Array2, ArrayView1, Axis};
use serde::{Deserialize, Serialize};
use signalbox_intent::model::matrix::{Matrix, fixed_point};
use signalbox_intent::model::postings::Postings;
use signalbox_intent::ranking::{Candidate, shortlist};
use signalbox_intent::text::Span;
use signalbox_protocol::understand::parts::{ByScript, Calibration};

use super::dataset::{Dataset, TrainingSet};
use super::distil::Teacher;
use super::linear::{quantised, rows_by_class};
use super::ngrams;
use super::normalizer::Normalizer;
use crate::error::Result;

const NGRAM_WEIGHT: f32 = 0.5;
/// How much the filter's logits count towards the shortlist, beside this layer's.
const FILTER_WEIGHT: f32 = 0.5;

/// What the sidecar needs to classify an encoder's vector. It is quantised, since reading it is
/// what takes time.
#[derive(Debug, Serialize, Deserialize)]
pub struct EncoderHead {
    pub normalizer: Normalizer,
    /// A row for each intent.
    weights: Matrix,
    postings: Postings,
    /// For each intent, a row for each of its examples.
    examples: Vec<Matrix>,
    pub calibration: ByScript<Calibration>,
}

impl EncoderHead {
    /// An uncalibrated head, for those of the `training` samples that the encoder reads.
    pub(super) fn fit(
        teacher: &Teacher,
        dataset: &Dataset<'_>,
        training: &TrainingSet,
    ) -> Result<Self> {
        let mut readable = TrainingSet::default();
        let mut embeddings = Array2::zeros((0, teacher.dimensions()));
        for (&sample, &label) in training.samples.iter().zip(&training.labels) {
            if let Some(embedding) = teacher.embedding(sample) {
                embeddings
                    .push_row(embedding)
                    .expect("every vector has the encoder's length");
                readable.push(sample, label);
            }
        }
        let linear = ngrams::fit_with_dense(&embeddings, dataset, &readable, NGRAM_WEIGHT);
        let mut examples = Vec::new();
        for rows in rows_by_class(&readable.labels, dataset.intents.len()) {
            examples.push(Matrix::new(quantised(&embeddings.select(Axis(0), &rows)))?);
        }
        Ok(Self {
            normalizer: teacher.normalizer.clone(),
            weights: Matrix::new(quantised(&linear.dense))?,
            postings: linear.postings,
            examples,
            calibration: ByScript::default(),
        })
    }

    /// The likeliest intents, given a text's normalised `embedding`. Their features are the
    /// filter's logit, the similarity to the nearest example, and this layer's logit.
    pub fn candidates(
        &self,
        text: Span<'_>,
        embedding: ArrayView1<'_, f32>,
        filter_logits: &[f32],
    ) -> Vec<Candidate> {
        let direction = fixed_point(&embedding.to_vec());
        let mut logits: Vec<f32> = (0..self.weights.rows())
            .map(|row| self.weights.dot(row, &direction))
            .collect();
        self.postings.add_logits(text, &mut logits);
        let combined: Vec<f32> = logits
            .iter()
            .zip(filter_logits)
            .map(|(own, filter)| own + filter * FILTER_WEIGHT)
            .collect();

        let mut candidates = Vec::new();
        for intent in shortlist(&combined) {
            let similarity = self.similarity(intent, &direction);
            let features = [filter_logits[intent], similarity, logits[intent]];
            candidates.push(Candidate { intent, features });
        }
        candidates
    }

    fn similarity(&self, intent: usize, direction: &[i16]) -> f32 {
        let examples = &self.examples[intent];
        (0..examples.rows())
            .map(|row| examples.dot(row, direction))
            .fold(0.0, f32::max)
    }
}
