//! Trains the filter's model.

use ndarray::Array2;
use signalbox_protocol::understand::parts::{ByScript, IntentEntry, ModelPart};

use super::dataset::{Dataset, TrainingSet};
use super::distil::Teacher;
use super::linear::{prototypes, quantised, whitening};
use super::ngrams;

const EXAMPLES_PER_PROTOTYPE: f32 = 8.0;
const MAX_PROTOTYPES: usize = 12;
/// The n-grams' weight when there are no word vectors.
const LONE_NGRAM_WEIGHT: f32 = 0.7;
/// N-grams know nothing but the examples, so beside word vectors their weight starts here and grows
/// with the number of examples for each intent.
const BASE_NGRAM_WEIGHT: f32 = 0.45;
const EXAMPLES_PER_NGRAM_WEIGHT: f32 = 180.0;

/// An uncalibrated model of the `training` samples.
pub fn fit(dataset: &Dataset<'_>, training: &TrainingSet, teacher: Option<&Teacher>) -> ModelPart {
    let classes = dataset.intents.len();
    let examples_per_intent = training.len() as f32 / classes as f32;

    let mut word_vectors = Array2::zeros((0, 0));
    let mut embeddings = Array2::zeros((training.len(), 0));
    let mut ngram_weight = LONE_NGRAM_WEIGHT;
    if let Some(teacher) = teacher {
        let distilled = teacher.distil(training);
        let unwhitened = teacher.pool(training, &distilled);
        // Pooling is linear, so the whitening is folded into the word vectors and costs nothing at
        // run time.
        word_vectors = distilled.dot(&whitening(&unwhitened, &training.labels, classes));
        embeddings = teacher.pool(training, &word_vectors);
        ngram_weight =
            (BASE_NGRAM_WEIGHT + examples_per_intent / EXAMPLES_PER_NGRAM_WEIGHT).min(1.0);
    }

    let linear = ngrams::fit_with_dense(&embeddings, dataset, training, ngram_weight);
    let clusters = (examples_per_intent / EXAMPLES_PER_PROTOTYPE) as usize;
    let clusters = clusters.clamp(1, MAX_PROTOTYPES);
    let prototypes = prototypes(&embeddings, &training.labels, classes, clusters);
    let intents = dataset.intents.iter().map(|&name| IntentEntry {
        name: name.to_owned(),
        ..IntentEntry::default()
    });
    ModelPart {
        intents: intents.collect(),
        pieces: teacher.map_or_default(|teacher| teacher.word_rows().clone().into_blob()),
        vectors: quantised(&word_vectors),
        head: quantised(&linear.dense),
        prototypes: quantised(&prototypes),
        grams: linear.postings.ngrams.into_blob(),
        postings: linear.postings.records,
        posting_scale: linear.postings.scale,
        calibration: ByScript::default(),
    }
}
