//! Fits n-gram weights together with a dense layer, so that they learn what the layer's input
//! misses.

use std::collections::BTreeMap;

use ndarray::Array2;
use signalbox_intent::model::features::for_each_ngram;
use signalbox_intent::model::postings::{Ngram, Postings, UNSEEN_IDF};
use signalbox_intent::table::Key;

use super::dataset::{Dataset, Sample, TrainingSet};
use super::linear::SparseRow;
use super::logistic::Problem;

pub struct LinearModel {
    /// A row for each intent.
    pub dense: Array2<f32>,
    pub postings: Postings,
}

/// `dense` has a unit row for each training sample. Beside it, a sample's n-grams are a vector of
/// length `ngram_weight`.
pub fn fit_with_dense(
    dense: &Array2<f32>,
    dataset: &Dataset<'_>,
    training: &TrainingSet,
    ngram_weight: f32,
) -> LinearModel {
    let texts: Vec<Vec<Key>> = training
        .samples
        .iter()
        .map(|&sample| sorted_ngrams(&dataset.samples[sample]))
        .collect();
    let mut ngrams = vocabulary(&texts, dataset);
    let sparse: Vec<SparseRow> = texts
        .iter()
        .map(|keys| tf_idf(keys, &ngrams, ngram_weight))
        .collect();
    let problem = Problem {
        dense,
        sparse: &sparse,
        labels: &training.labels,
        classes: dataset.intents.len(),
    };
    let solution = problem.solve();

    // At run time the n-grams are a unit vector, so their weight is folded in.
    for (ngram, weights) in ngrams.iter_mut().zip(solution.sparse) {
        for (intent, weight) in weights {
            ngram.weights.push((intent, weight * ngram_weight));
        }
    }
    LinearModel {
        dense: solution.dense,
        postings: Postings::new(&ngrams),
    }
}

fn sorted_ngrams(sample: &Sample) -> Vec<Key> {
    let mut keys = Vec::new();
    for_each_ngram(sample.text.span(), |key| keys.push(key));
    keys.sort_unstable();
    keys
}

/// The n-grams of `texts` in order of key, each with its IDF and as yet no weights.
fn vocabulary(texts: &[Vec<Key>], dataset: &Dataset<'_>) -> Vec<Ngram> {
    // A dozen examples cannot show that "what is the" is common. The background can.
    let background: Vec<Vec<Key>> = dataset
        .samples
        .iter()
        .filter(|sample| sample.intent.is_none())
        .map(sorted_ngrams)
        .collect();
    let mut frequencies: BTreeMap<Key, f32> =
        texts.iter().flatten().map(|&key| (key, 0.0)).collect();
    for keys in texts.iter().chain(&background) {
        for repeats in keys.chunk_by(Key::eq) {
            if let Some(frequency) = frequencies.get_mut(&repeats[0]) {
                *frequency += 1.0;
            }
        }
    }

    let documents = (texts.len() + background.len()) as f32;
    let mut ngrams = Vec::new();
    for (key, frequency) in frequencies {
        let scaled = f32::from(UNSEEN_IDF) * idf(frequency, documents) / idf(0.0, documents);
        ngrams.push(Ngram {
            key,
            idf: scaled.round() as u8,
            weights: Vec::new(),
        });
    }
    ngrams
}

fn idf(frequency: f32, documents: f32) -> f32 {
    (documents / (frequency + 1.0)).ln() + 1.0
}

/// A text's n-grams as a vector of this `length`, with an entry for each occurrence.
fn tf_idf(keys: &[Key], vocabulary: &[Ngram], length: f32) -> SparseRow {
    let mut row = SparseRow::new();
    for &key in keys {
        let column = vocabulary.partition_point(|ngram| ngram.key < key);
        row.push((column, f32::from(vocabulary[column].idf)));
    }
    let squares: f32 = row.iter().map(|(_, idf)| idf * idf).sum();
    let scale = length / squares.sqrt();
    for (_, value) in &mut row {
        *value *= scale;
    }
    row
}
