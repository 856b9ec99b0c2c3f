//! Fits the filter's model.

use std::collections::BTreeMap;

use ndarray::Array2;
use signalbox_core::understand::model::features;
use signalbox_core::understand::model::matrix::quantise;
use signalbox_core::understand::model::postings::{Postings, UNSEEN};
use signalbox_core::understand::table::Key;
use signalbox_protocol::understand::parts::{ByScript, IntentEntry, ModelPart, Quantised};

use super::distil::Teacher;
use super::linear::{Bag, pool, prototypes, unit_rows, whitening};
use super::logistic::Problem;
use super::{Sample, Training};

const EXAMPLES_PER_PROTOTYPE: f32 = 8.0;
const MOST_PROTOTYPES: usize = 12;

/// An uncalibrated model of the `training` samples.
pub fn fit(names: &[&str], samples: &[Sample], training: &Training, teacher: Option<&Teacher>) -> ModelPart {
    let labels: Vec<usize> = training.iter().map(|&(_, intent)| intent).collect();
    let (vectors, dense) = match teacher {
        Some(teacher) => {
            let pooled =
                |vectors: &Array2<f32>| unit_rows(pool(training.iter().map(|it| &teacher.bags[it.0]), vectors));
            let distilled = teacher.distil(training);
            // Pooling is linear, so the whitening is folded into the word vectors and costs nothing at run time.
            let vectors = distilled.dot(&whitening(&pooled(&distilled), &labels, names.len()));
            let dense = pooled(&vectors);
            (vectors, dense)
        }
        None => (Array2::zeros((0, 0)), Array2::zeros((training.len(), 0))),
    };
    let per_intent = training.len() as f32 / names.len() as f32;
    // N-grams know nothing but the examples, so they count for more the more there are.
    let gram_weight = if teacher.is_some() { (0.45 + per_intent / 180.0).min(1.0) } else { 0.7 };
    let clusters = ((per_intent / EXAMPLES_PER_PROTOTYPE) as usize).clamp(1, MOST_PROTOTYPES);
    let (grams, sparse) = grams(samples, training, gram_weight);
    let problem = Problem { dense: &dense, sparse: &sparse, labels: &labels, classes: names.len() };
    let weights = problem.solve();

    let records = grams.into_iter().zip(weights.sparse).map(|((key, rarity), mut weights)| {
        weights.iter_mut().for_each(|(_, weight)| *weight *= gram_weight);
        (key, rarity, weights)
    });
    let postings = Postings::new(&records.collect::<Vec<_>>());
    ModelPart {
        intents: names.iter().map(|&name| IntentEntry { name: name.to_owned(), ..IntentEntry::default() }).collect(),
        pieces: teacher.map(|teacher| teacher.pieces.0.clone()).unwrap_or_default(),
        vectors: quantised(&vectors),
        head: quantised(&weights.dense),
        prototypes: quantised(&prototypes(&dense, &labels, names.len(), clusters)),
        grams: postings.grams.0,
        postings: postings.records,
        posting_scale: postings.scale,
        calibration: ByScript::default(),
    }
}

fn quantised(matrix: &Array2<f32>) -> Quantised {
    quantise(&matrix.iter().copied().collect::<Vec<_>>(), matrix.ncols())
}

/// The training samples' n-grams with their rarities, and each sample as a vector of rarities of this `length`.
fn grams(samples: &[Sample], training: &Training, length: f32) -> (Vec<(Key, u8)>, Vec<Bag>) {
    let keys_of = |sample: &Sample| {
        let mut keys = Vec::new();
        features::grams(sample.text.view(), |key| keys.push(key));
        keys.sort_unstable();
        keys
    };
    let texts: Vec<Vec<Key>> = training.iter().map(|&(at, _)| keys_of(&samples[at])).collect();
    // A dozen examples cannot show that "what is the" is common. The background can.
    let background: Vec<Vec<Key>> = samples.iter().filter(|sample| sample.intent.is_none()).map(keys_of).collect();
    let mut counts: BTreeMap<Key, f32> = texts.iter().flatten().map(|&key| (key, 0.0)).collect();
    for same in texts.iter().chain(&background).flat_map(|keys| keys.chunk_by(Key::eq)) {
        counts.entry(same[0]).and_modify(|count| *count += 1.0);
    }
    let idf = |count: f32| ((texts.len() + background.len()) as f32 / (count + 1.0)).ln() + 1.0;
    let rarity = |count| (f32::from(UNSEEN) * idf(count) / idf(0.0)).round() as u8;
    let grams: Vec<(Key, u8)> = counts.into_iter().map(|(key, count)| (key, rarity(count))).collect();
    let bag = |keys: &Vec<Key>| {
        let columns = keys.iter().map(|key| grams.partition_point(|(known, _)| known < key));
        let rarities = columns.map(|column| (column, f32::from(grams[column].1)));
        let scale = length / rarities.clone().map(|(_, rarity)| rarity * rarity).sum::<f32>().sqrt();
        rarities.map(|(column, rarity)| (column, rarity * scale)).collect()
    };
    let bags = texts.iter().map(bag).collect();
    (grams, bags)
}
