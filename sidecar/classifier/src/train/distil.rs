//! Distils the encoder into a table of word vectors, whose sum over a text comes close to the
//! encoder's vector.
//!
//! Each word starts from the encoder's vector of the word alone. One linear map, fitted on the
//! examples and their variations, then adapts all words to the domain, seen or not; and each word
//! that was seen gets its own correction.

use std::collections::HashSet;

use ndarray::{Array2, ArrayView1, Axis, s};
use signalbox_intent::table::Table;
use signalbox_intent::text::Text;

use super::augment;
use super::dataset::{Dataset, TrainingSet};
use super::encoder::Encoder;
use super::linear::{SparseRow, principal_axes, ridge, scatter, simd_width, sparse_dot, unit_rows};
use super::normalizer::Normalizer;
use super::vocabulary::Vocabulary;
use crate::cache::Cache;
use crate::error::Result;

/// The length of the filter's word vectors. Longer ones were no more accurate.
const WORD_VECTOR_WIDTH: usize = 192;
/// How much the vocabulary at large counts, beside the examples, in choosing the directions to
/// keep.
const VOCABULARY_WEIGHT: f32 = 0.3;
const MAP_PENALTY: f32 = 10.0;
/// The least that the encoder's own word vectors are scaled by.
const MIN_PROJECTION_SCALE: f32 = 0.1;
/// Avoids a division by zero when no example has a known word.
const MIN_SQUARED_NORM: f32 = 1e-6;
const CORRECTION_PENALTY: f32 = 0.7;
const CORRECTION_PASSES: usize = 3;

/// A text whose embedding the word vectors learn to reproduce.
struct Target {
    /// The position of its bag of words.
    bag: usize,
    /// The samples that it stems from.
    sources: [usize; 2],
}

/// The encoder's embeddings of the samples and of its own words, which every fold shares.
pub struct Teacher {
    pub reads_chinese: bool,
    /// What is applied to every text's embedding.
    pub normalizer: Normalizer,
    vocabulary: Vocabulary,
    /// The words of each sample, and then of each variation.
    bags: Vec<SparseRow>,
    /// The embeddings of the samples that the encoder reads, and then of the variations.
    embeddings: Array2<f32>,
    /// The text behind each row of `embeddings`.
    targets: Vec<Target>,
    /// Each sample's row in `embeddings`, if the encoder reads it.
    sample_rows: Vec<Option<usize>>,
    /// The directions that the word vectors keep, as columns.
    axes: Array2<f32>,
}

impl Teacher {
    pub fn new(encoder: &Encoder, dataset: &Dataset<'_>, cache: &Cache) -> Result<Self> {
        let samples = &dataset.samples;
        let vocabulary = Vocabulary::new(encoder, samples, cache)?;
        let readable = dataset.positions(|sample| encoder.can_read(sample.text.as_str()));
        let mut labelled = readable.clone();
        labelled.retain(|&sample| samples[sample].intent.is_some());
        let variations = augment::variations(samples, &labelled, &vocabulary);

        let mut bags: Vec<SparseRow> = samples
            .iter()
            .map(|sample| vocabulary.bag_of_words(sample.text.span()))
            .collect();
        let mut sample_rows = vec![None; samples.len()];
        let mut texts = Vec::new();
        let mut targets = Vec::new();
        for &sample in &readable {
            sample_rows[sample] = Some(texts.len());
            texts.push(samples[sample].text.as_str());
            targets.push(Target {
                bag: sample,
                sources: [sample; 2],
            });
        }
        for variation in &variations {
            texts.push(&variation.text);
            targets.push(Target {
                bag: bags.len(),
                sources: variation.sources,
            });
            let text = Text::new(variation.text.clone());
            bags.push(vocabulary.bag_of_words(text.span()));
        }

        let embeddings = encoder.embed_all(&texts, "the examples and their variations", cache)?;
        let of_samples = embeddings.slice(s![..readable.len(), ..]).to_owned();
        let normalizer = Normalizer::fit(of_samples, encoder.layers());
        let embeddings = normalizer.apply(embeddings);

        let spread =
            scatter(embeddings.view()) + scatter(vocabulary.vectors.view()) * VOCABULARY_WEIGHT;
        let width = WORD_VECTOR_WIDTH.min(simd_width(embeddings.ncols()));
        Ok(Self {
            reads_chinese: encoder.can_read("中文"),
            normalizer,
            vocabulary,
            bags,
            embeddings,
            targets,
            sample_rows,
            axes: principal_axes(&spread, width),
        })
    }

    /// The normalised embedding of a sample, if the encoder reads its script.
    pub fn embedding(&self, sample: usize) -> Option<ArrayView1<'_, f32>> {
        self.sample_rows[sample].map(|row| self.embeddings.row(row))
    }

    pub fn dimensions(&self) -> usize {
        self.embeddings.ncols()
    }

    /// Each word's row in what [`distil`](Self::distil) returns.
    pub fn word_rows(&self) -> &Table {
        &self.vocabulary.rows
    }

    /// For each `training` sample, the sum of its `word_vectors` at unit length.
    pub fn pool(&self, training: &TrainingSet, word_vectors: &Array2<f32>) -> Array2<f32> {
        let samples = training.samples.iter();
        let bags: Vec<&SparseRow> = samples.map(|&sample| &self.bags[sample]).collect();
        unit_rows(sparse_dot(&bags, word_vectors))
    }

    /// The word vectors that the `training` samples and their variations teach.
    pub fn distil(&self, training: &TrainingSet) -> Array2<f32> {
        let allowed: HashSet<usize> = training.samples.iter().copied().collect();
        let mut rows = Vec::new();
        let mut bags = Vec::new();
        for (row, target) in self.targets.iter().enumerate() {
            if target.sources.iter().all(|source| allowed.contains(source)) {
                rows.push(row);
                bags.push(&self.bags[target.bag]);
            }
        }
        let inputs = sparse_dot(&bags, &self.vocabulary.vectors);
        let outputs = self.embeddings.select(Axis(0), &rows).dot(&self.axes);
        let map = self.fit_map(&inputs, &outputs);

        let mut word_vectors = self.vocabulary.vectors.dot(&map);
        let errors = outputs - inputs.dot(&map);
        // Variations repeat their examples' words, which is no more evidence about them.
        let repetition = bags.len().max(1) as f32 / training.len() as f32;
        let penalty = CORRECTION_PENALTY * repetition.max(1.0).sqrt();
        correct_words(&mut word_vectors, &bags, errors, penalty);
        word_vectors
    }

    /// The linear map from `inputs` to `outputs`. It is a correction to the plain projection, so
    /// that where the examples say nothing, a word keeps the direction that the encoder gave it.
    fn fit_map(&self, inputs: &Array2<f32>, outputs: &Array2<f32>) -> Array2<f32> {
        let projected = inputs.dot(&self.axes);
        let squared_norm = projected.pow2().sum().max(MIN_SQUARED_NORM);
        let scale = ((&projected * outputs).sum() / squared_norm).max(MIN_PROJECTION_SCALE);
        let residuals = outputs - projected * scale;
        ridge(inputs, &residuals, MAP_PENALTY) + &self.axes * scale
    }
}

/// Moves each word so as to lessen the `errors` of the texts that hold it: ridge regression by
/// coordinate descent.
fn correct_words(
    word_vectors: &mut Array2<f32>,
    bags: &[&SparseRow],
    mut errors: Array2<f32>,
    penalty: f32,
) {
    let mut uses_by_word = vec![SparseRow::new(); word_vectors.nrows()];
    for (text, &bag) in bags.iter().enumerate() {
        for &(word, weight) in bag {
            uses_by_word[word].push((text, weight));
        }
    }
    let mut corrections = Array2::<f32>::zeros(word_vectors.dim());
    for _ in 0..CORRECTION_PASSES {
        for (mut correction, uses) in corrections.rows_mut().into_iter().zip(&uses_by_word) {
            if uses.is_empty() {
                continue;
            }
            let mut step = &correction * -penalty;
            for &(text, weight) in uses {
                step.scaled_add(weight, &errors.row(text));
            }
            let squared_weights: f32 = uses.iter().map(|(_, weight)| weight * weight).sum();
            step /= penalty + squared_weights;
            for &(text, weight) in uses {
                errors.row_mut(text).scaled_add(-weight, &step);
            }
            correction += &step;
        }
    }
    *word_vectors += &corrections;
}
