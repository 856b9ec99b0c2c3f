//! Fits n-gram weights together with a linear layer, so that they learn what the layer's input
//! misses.

use std::collections::BTreeMap;

use ndarray::Array2;
use signalbox_intent::model::features;
use signalbox_intent::model::postings::{Postings, UNSEEN};
use signalbox_intent::table::Key;

use super::linear::Bag;
use super::logistic::Problem;
use super::{Sample, Training};

/// A layer over `dense`, which has a unit row for each training sample, and n-grams that count for
/// `weight` beside it.
pub fn fit_beside(
    dense: &Array2<f32>,
    samples: &[Sample],
    training: &Training,
    classes: usize,
    weight: f32,
) -> (Array2<f32>, Postings) {
    let labels: Vec<usize> = training.iter().map(|&(_, intent)| intent).collect();
    let (grams, sparse) = grams(samples, training, weight);
    let weights = Problem {
        dense,
        sparse: &sparse,
        labels: &labels,
        classes,
    }
    .solve();
    let records = grams
        .into_iter()
        .zip(weights.sparse)
        .map(|((key, rarity), mut weights)| {
            weights.iter_mut().for_each(|(_, own)| *own *= weight);
            (key, rarity, weights)
        });
    (weights.dense, Postings::new(&records.collect::<Vec<_>>()))
}

/// The training samples' n-grams with their rarities, and each sample as a vector of rarities of
/// this `length`.
fn grams(samples: &[Sample], training: &Training, length: f32) -> (Vec<(Key, u8)>, Vec<Bag>) {
    let keys_of = |sample: &Sample| {
        let mut keys = Vec::new();
        features::grams(sample.text.view(), |key| keys.push(key));
        keys.sort_unstable();
        keys
    };
    let texts: Vec<Vec<Key>> = training
        .iter()
        .map(|&(at, _)| keys_of(&samples[at]))
        .collect();
    // A dozen examples cannot show that "what is the" is common. The background can.
    let background: Vec<Vec<Key>> = samples
        .iter()
        .filter(|sample| sample.intent.is_none())
        .map(keys_of)
        .collect();
    let mut counts: BTreeMap<Key, f32> = texts.iter().flatten().map(|&key| (key, 0.0)).collect();
    for same in texts
        .iter()
        .chain(&background)
        .flat_map(|keys| keys.chunk_by(Key::eq))
    {
        counts.entry(same[0]).and_modify(|count| *count += 1.0);
    }
    let idf = |count: f32| ((texts.len() + background.len()) as f32 / (count + 1.0)).ln() + 1.0;
    let rarity = |count| (f32::from(UNSEEN) * idf(count) / idf(0.0)).round() as u8;
    let grams: Vec<(Key, u8)> = counts
        .into_iter()
        .map(|(key, count)| (key, rarity(count)))
        .collect();
    let bag = |keys: &Vec<Key>| {
        let columns = keys
            .iter()
            .map(|key| grams.partition_point(|(known, _)| known < key));
        let rarities = columns.map(|column| (column, f32::from(grams[column].1)));
        let scale = length
            / rarities
                .clone()
                .map(|(_, rarity)| rarity * rarity)
                .sum::<f32>()
                .sqrt();
        rarities
            .map(|(column, rarity)| (column, rarity * scale))
            .collect()
    };
    let bags = texts.iter().map(bag).collect();
    (grams, bags)
}
