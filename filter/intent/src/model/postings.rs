//! The n-grams' weights, as an inverted index.
//!
//! An n-gram has a weight only for the intents whose examples hold it, so the model grows with the
//! examples and not with their product with the intents. Its record is three bytes for its inverse
//! document frequency (IDF) and its number of weights, then three for each weight and its intent.

use serde::{Deserialize, Serialize};
use signalbox_protocol::understand::parts::Blob;

use super::{features, matrix};
use crate::math::fast_max;
use crate::table::{Key, Table};
use crate::text::Span;

/// The IDF of an n-gram that no example holds. Commoner ones have less.
pub const UNSEEN_IDF: u8 = u8::MAX;

/// A byte and a little-endian `u16`.
type Entry = [u8; 3];

/// An n-gram, as training yields it.
#[derive(Debug)]
pub struct Ngram {
    /// Its hash.
    pub key: Key,
    /// Its inverse document frequency, up to [`UNSEEN_IDF`].
    pub idf: u8,
    /// Some intents' positions, each with the n-gram's weight for it.
    pub weights: Vec<(u16, f32)>,
}

/// The n-grams and their records.
#[derive(Debug, Serialize, Deserialize)]
pub struct Postings {
    /// Each n-gram with the offset of its record.
    pub ngrams: Table,
    /// The records.
    pub records: Blob,
    /// What one step of a weight is worth.
    pub scale: f32,
}

struct Record<'a> {
    idf: f32,
    weights: &'a [Entry],
}

impl Postings {
    /// Encodes n-grams.
    pub fn new(ngrams: &[Ngram]) -> Self {
        let all_weights = ngrams.iter().flat_map(|ngram| &ngram.weights);
        let scale = matrix::quantisation_step(all_weights.map(|&(_, weight)| weight));
        let mut records = Vec::new();
        let mut offsets = Vec::with_capacity(ngrams.len());
        for ngram in ngrams {
            let mut weights = Vec::new();
            for &(intent, weight) in &ngram.weights {
                let steps = (weight / scale).round() as i8;
                if steps != 0 {
                    weights.push(entry(steps.cast_unsigned(), intent));
                }
            }
            offsets.push((ngram.key, records.len() as u32));
            records.push(entry(ngram.idf, weights.len() as u16));
            records.extend(weights);
        }
        Self {
            ngrams: Table::new(offsets.into_iter()),
            records: Blob(records.into_flattened()),
            scale,
        }
    }

    fn record(&self, ngram: Key) -> Option<Record<'_>> {
        let offset = self.ngrams.get(ngram)? as usize;
        let (entries, _) = self.records.0.as_chunks::<3>();
        let (&[idf, count @ ..], rest) = entries.get(offset..)?.split_first()?;
        let count = usize::from(u16::from_le_bytes(count));
        Some(Record {
            idf: f32::from(idf),
            weights: rest.get(..count)?,
        })
    }

    /// Adds the weights of the text's n-grams, taken as a unit TF-IDF vector, to `logits`. Returns
    /// the share of that vector that is known.
    pub fn add_logits(&self, text: Span<'_>, logits: &mut [f32]) -> f32 {
        let mut records = Vec::with_capacity(text.tokens.len().saturating_mul(2));
        let mut known_squares = 0.0;
        let mut unknown_squares = 0.0;
        features::for_each_ngram(text, |ngram| match self.record(ngram) {
            Some(record) => {
                known_squares += record.idf * record.idf;
                records.push(record);
            }
            None => unknown_squares += f32::from(UNSEEN_IDF) * f32::from(UNSEEN_IDF),
        });

        let squared_length = fast_max(known_squares + unknown_squares, 1.0);
        let unit = self.scale / squared_length.sqrt();
        for record in records {
            let value = record.idf * unit;
            for &[steps, intent @ ..] in record.weights {
                let intent = usize::from(u16::from_le_bytes(intent));
                if let Some(logit) = logits.get_mut(intent) {
                    *logit += value * f32::from(steps.cast_signed());
                }
            }
        }
        known_squares / squared_length
    }
}

fn entry(byte: u8, number: u16) -> Entry {
    let [low, high] = number.to_le_bytes();
    [byte, low, high]
}
