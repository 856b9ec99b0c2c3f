//! Fits the filter's model.

use std::collections::BTreeMap;

use ndarray::Array2;
use signalbox_core::understand::model::features;
use signalbox_core::understand::model::matrix::quantise;
use signalbox_core::understand::model::postings::{Postings, UNSEEN};
use signalbox_core::understand::table::Key;
use signalbox_protocol::understand::parts::{ByScript, IntentEntry, ModelPart, Quantised};

use super::distil::Teacher;
use super::linear::{Bag, class_means, pool, unit_rows, whitening};
use super::logistic::Problem;
use super::{Sample, Training, knob};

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
    let gram_weight = knob("GRAM", 0.7);
    let (grams, sparse) = grams(training.iter().map(|&(at, _)| &samples[at]), gram_weight);
    let problem =
        Problem { dense: &dense, sparse: &sparse, labels: &labels, classes: names.len(), penalty: knob("PEN", 0.02) };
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
        centroids: quantised(&unit_rows(class_means(&dense, &labels, names.len()))),
        grams: postings.grams.0,
        postings: postings.records,
        posting_scale: postings.scale,
        calibration: ByScript::default(),
    }
}

fn quantised(matrix: &Array2<f32>) -> Quantised {
    quantise(&matrix.iter().copied().collect::<Vec<_>>(), matrix.ncols())
}

/// The samples' n-grams with their rarities, and each sample as a vector of rarities of this `length`.
fn grams<'a>(samples: impl Iterator<Item = &'a Sample>, length: f32) -> (Vec<(Key, u8)>, Vec<Bag>) {
    let mut counts: BTreeMap<Key, f32> = BTreeMap::new();
    let texts: Vec<Vec<Key>> = samples
        .map(|sample| {
            let mut keys = Vec::new();
            features::grams(sample.text.view(), |key| keys.push(key));
            keys.sort_unstable();
            keys.chunk_by(Key::eq).for_each(|same| *counts.entry(same[0]).or_default() += 1.0);
            keys
        })
        .collect();
    let idf = |count: f32| ((texts.len() as f32 + 1.0) / (count + 1.0)).ln() + 1.0;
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
