//! Distils the encoder into a table of word vectors, whose sum over a text comes close to the
//! encoder's vector.
//!
//! Each word starts from the encoder's vector of the word alone. One linear map, fitted on the
//! examples and their variations, then adapts all words to the domain, seen or not; and each word
//! that was seen gets its own correction.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use ndarray::{Array2, ArrayView1, Axis, s};
use serde_json::Value;
use signalbox_files::{FileError, read_text};
use signalbox_inference::in_parallel;
use signalbox_intent::model::features::{self, LONGEST_COMPOUND};
use signalbox_intent::model::matrix::LANES;
use signalbox_intent::table::{Key, Table};
use signalbox_intent::text::{Kind, Text, View, is_han, normalise};

use super::augment::{Thesaurus, variations};
use super::lens::Lens;
use super::linear::{Bag, pool, principal_axes, ridge, scatter};
use super::{Encoder, READABLE, Sample, Training};
use crate::Result;
use crate::cache::Cache;

/// The length of the filter's word vectors. Longer ones were no more accurate.
const WIDTH: usize = 192;
/// The most words of the encoder's vocabulary that are kept for each of Latin and Chinese script.
const MOST_LATIN: usize = 26_000;
const MOST_CHINESE: usize = 12_000;
/// The most words that are added from the examples.
const MOST_OWN: usize = 10_000;
/// How much the vocabulary at large counts, beside the examples, in choosing the directions to
/// keep.
const GENERAL_SHARE: f32 = 0.3;
const MAP_PENALTY: f32 = 10.0;
const CORRECTION_PENALTY: f32 = 0.7;
const CORRECTION_PASSES: usize = 3;

/// The encoder's view of the samples.
pub struct Teacher {
    pub reads_chinese: bool,
    /// What every text's vector is seen through.
    pub lens: Lens,
    /// Each word's row.
    pub pieces: Table,
    /// The words of each sample, and then of each variation.
    pub bags: Vec<Bag>,
    /// Each sample's row in `vectors`, if the encoder reads it.
    rows: Vec<Option<usize>>,
    /// The encoder's vectors of the samples that it reads, and then of the variations.
    vectors: Array2<f32>,
    /// For each of those vectors, its text's bag and the samples that it stems from.
    lessons: Vec<(usize, [usize; 2])>,
    words: Array2<f32>,
    axes: Array2<f32>,
}

impl Teacher {
    pub fn new(
        Encoder {
            model: encoder,
            tokenizer,
        }: &Encoder,
        samples: &[Sample],
        cache: &Cache,
    ) -> Result<Self> {
        let embed = |purpose: &str, texts: &[&str]| {
            cache.vectors(encoder.fingerprint(), purpose, texts, |batch| {
                Ok(in_parallel(batch, |it| encoder.embed_query(it))?)
            })
        };
        let reads = |text: &str| encoder.understands(text) >= READABLE;
        let mut words = vocabulary(tokenizer, reads)?;
        let mut word_vectors = embed(
            "the vocabulary",
            &words.iter().map(String::as_str).collect::<Vec<_>>(),
        )?;
        let own = own_words(samples, &words, reads);
        // What all lone words share says only that they are lone words.
        let lone_words = Lens::fit(&word_vectors, encoder.layers());
        for vector in embed("the examples' own words", &own)?.rows() {
            word_vectors
                .push_row(vector)
                .expect("every vector has the encoder's length");
        }
        let word_vectors = lone_words.apply(word_vectors);
        words.extend(own.into_iter().map(str::to_owned));
        let pieces = Table::new(
            words
                .iter()
                .enumerate()
                .map(|(row, word)| (Key::of(word), row as u32)),
        );

        let readable: Vec<usize> = (0..samples.len())
            .filter(|&at| reads(samples[at].text.as_str()))
            .collect();
        let labelled: Vec<usize> = readable
            .iter()
            .copied()
            .filter(|&at| samples[at].intent.is_some())
            .collect();
        let variations = variations(
            samples,
            &labelled,
            &Thesaurus {
                words: &words,
                rows: &pieces,
                vectors: &word_vectors,
            },
        );
        let texts = readable
            .iter()
            .map(|&at| samples[at].text.as_str())
            .chain(variations.iter().map(|it| &*it.text));
        let vectors = embed(
            "the examples and their variations",
            &texts.collect::<Vec<_>>(),
        )?;
        let lens = Lens::fit(
            &vectors.slice(s![..readable.len(), ..]).to_owned(),
            encoder.layers(),
        );
        let vectors = lens.apply(vectors);

        let mut rows = vec![None; samples.len()];
        readable
            .iter()
            .enumerate()
            .for_each(|(row, &at)| rows[at] = Some(row));
        let mut bags: Vec<Bag> = samples
            .iter()
            .map(|sample| bag(&pieces, sample.text.view()))
            .collect();
        let mut lessons: Vec<_> = readable.iter().map(|&at| (at, [at; 2])).collect();
        for variation in variations {
            lessons.push((bags.len(), variation.sources));
            bags.push(bag(&pieces, Text::new(variation.text).view()));
        }
        let spread = scatter(vectors.view()) + scatter(word_vectors.view()) * GENERAL_SHARE;
        let axes = principal_axes(&spread, WIDTH.min(vectors.ncols() / LANES * LANES));
        Ok(Self {
            reads_chinese: reads("中文"),
            lens,
            pieces,
            bags,
            rows,
            vectors,
            lessons,
            words: word_vectors,
            axes,
        })
    }

    /// The encoder's vector of a sample, if it reads its script.
    pub fn vector(&self, sample: usize) -> Option<ArrayView1<'_, f32>> {
        self.rows[sample].map(|row| self.vectors.row(row))
    }

    pub fn dimensions(&self) -> usize {
        self.vectors.ncols()
    }

    /// The word vectors that the `training` samples and their variations teach.
    pub fn distil(&self, training: &Training) -> Array2<f32> {
        let known: HashSet<usize> = training.iter().map(|&(at, _)| at).collect();
        let is_known = |&row: &usize| {
            self.lessons[row]
                .1
                .iter()
                .all(|source| known.contains(source))
        };
        let rows: Vec<usize> = (0..self.lessons.len()).filter(is_known).collect();
        let bags: Vec<&Bag> = rows
            .iter()
            .map(|&row| &self.bags[self.lessons[row].0])
            .collect();
        let inputs = pool(bags.iter().copied(), &self.words);
        let targets = self.vectors.select(Axis(0), &rows).dot(&self.axes);

        // Where the examples say nothing, a word keeps the direction that the encoder gave it.
        let projected = inputs.dot(&self.axes);
        let scale = ((&projected * &targets).sum() / projected.pow2().sum().max(1e-6)).max(0.1);
        let map = ridge(&inputs, &(&targets - projected * scale), MAP_PENALTY) + &self.axes * scale;
        let mut words = self.words.dot(&map);
        // Variations repeat their examples' words, which is no more evidence about them.
        let repetition = bags.len().max(1) as f32 / training.len() as f32;
        correct(
            &mut words,
            &bags,
            targets - inputs.dot(&map),
            CORRECTION_PENALTY * repetition.max(1.0).sqrt(),
        );
        words
    }
}

/// Moves each word so as to lessen the `errors` of the texts that hold it: ridge regression by
/// coordinate descent.
fn correct(words: &mut Array2<f32>, bags: &[&Bag], mut errors: Array2<f32>, penalty: f32) {
    let mut uses: Vec<Bag> = vec![Vec::new(); words.nrows()];
    for (text, bag) in bags.iter().enumerate() {
        bag.iter()
            .for_each(|&(word, weight)| uses[word].push((text, weight)));
    }
    let mut corrections = Array2::<f32>::zeros(words.dim());
    for _ in 0..CORRECTION_PASSES {
        for (mut correction, uses) in corrections
            .rows_mut()
            .into_iter()
            .zip(&uses)
            .filter(|it| !it.1.is_empty())
        {
            let mut step = &correction * -penalty;
            uses.iter()
                .for_each(|&(text, weight)| step.scaled_add(weight, &errors.row(text)));
            step /= penalty + uses.iter().map(|(_, weight)| weight * weight).sum::<f32>();
            uses.iter()
                .for_each(|&(text, weight)| errors.row_mut(text).scaled_add(-weight, &step));
            correction += &step;
        }
    }
    *words += &corrections;
}

/// A text's words, each once, weighted so that a long text's sum is about as long as a short one's.
fn bag(pieces: &Table, text: View<'_>) -> Bag {
    let mut found = Vec::new();
    features::pieces(pieces, text, |row, weight| {
        found.push((row as usize, weight))
    });
    found.sort_by_key(|&(row, _)| row);
    let scale = found
        .iter()
        .map(|(_, weight)| weight)
        .sum::<f32>()
        .max(1.0)
        .sqrt();
    found
        .chunk_by(|a, b| a.0 == b.0)
        .map(|same| (same[0].0, same.iter().map(|it| it.1).sum::<f32>() / scale))
        .collect()
}

/// The commonest Latin and Chinese words in a `tokenizer.json`, whose entries are in order of
/// frequency.
fn vocabulary(tokenizer: &Path, reads: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let file: Value = serde_json::from_str(&read_text(tokenizer)?)
        .map_err(|cause| FileError::new(tokenizer, cause))?;
    let mut entries: Vec<(u64, &str)> = match &file["model"]["vocab"] {
        Value::Object(ids) => ids
            .iter()
            .filter_map(|(piece, id)| Some((id.as_u64()?, piece.as_str())))
            .collect(),
        scored => (0..)
            .zip(
                scored
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|entry| entry[0].as_str()),
            )
            .collect(),
    };
    entries.sort_unstable();
    let (mut latin, mut chinese, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for (_, entry) in entries {
        let text = Text::new(normalise(entry.trim_start_matches(['#', '▁', 'Ġ'])).to_lowercase());
        let tokens = text.view().tokens;
        let list = match tokens {
            [word] if word.kind == Kind::Word && text.as_str().is_ascii() => &mut latin,
            [_, ..]
                if tokens.len() <= LONGEST_COMPOUND && tokens.iter().all(|it| is_han(it.first)) =>
            {
                &mut chinese
            }
            _ => continue,
        };
        if reads(text.as_str()) && seen.insert(Key::of(text.as_str())) {
            list.push(text.into_string());
        }
    }
    if latin.is_empty() && chinese.is_empty() {
        return Err(FileError::new(tokenizer, "this tokenizer's vocabulary holds no words").into());
    }
    Ok(latin
        .into_iter()
        .take(MOST_LATIN)
        .chain(chinese.into_iter().take(MOST_CHINESE))
        .collect())
}

/// The examples' words that the vocabulary lacks, such as product names. Serial numbers are not
/// words.
fn own_words<'a>(
    samples: &'a [Sample],
    vocabulary: &[String],
    reads: impl Fn(&str) -> bool,
) -> Vec<&'a str> {
    let mut seen: BTreeSet<Key> = vocabulary.iter().map(|word| Key::of(word)).collect();
    let views = samples
        .iter()
        .filter(|sample| sample.intent.is_some())
        .map(|sample| sample.text.view());
    let words = views.flat_map(|view| {
        view.words()
            .map(move |token| view.between(token.start..token.end))
    });
    let words = words.filter(|word| {
        word.contains(char::is_alphabetic) && seen.insert(Key::of(word)) && reads(word)
    });
    words.take(MOST_OWN).collect()
}
