//! The n-grams' weights.
//!
//! An n-gram has a weight only for the intents whose examples hold it, so the model grows with the
//! examples and not with their product with the intents. Its record is three bytes for its rarity
//! and its number of weights, then three for each weight and its intent.

use serde::{Deserialize, Serialize};
use signalbox_protocol::understand::parts::Blob;

use super::features;
use crate::belief::larger;
use crate::table::{Key, Table};
use crate::text::View;

/// The rarity of an n-gram that no example holds. Commoner ones have less.
pub const UNSEEN: u8 = u8::MAX;

/// An n-gram, its rarity, and its weight for some intents.
pub type Gram = (Key, u8, Vec<(u16, f32)>);

/// The n-grams and their records.
#[derive(Debug, Serialize, Deserialize)]
pub struct Postings {
    /// Each n-gram with the offset of its record.
    pub grams: Table,
    /// The records.
    pub records: Blob,
    /// What one step of a weight is worth.
    pub scale: f32,
}

impl Postings {
    /// Encodes n-grams.
    pub fn new(grams: &[Gram]) -> Self {
        let weights = grams.iter().flat_map(|(_, _, weights)| weights);
        let scale = weights.fold(f32::MIN_POSITIVE, |most, (_, it)| most.max(it.abs()))
            / f32::from(i8::MAX);
        let entry =
            |byte: u8, number: u16| [byte, number.to_le_bytes()[0], number.to_le_bytes()[1]];
        let mut records: Vec<[u8; 3]> = Vec::new();
        let offsets = grams.iter().map(|(key, rarity, weights)| {
            let offset = records.len() as u32;
            let steps = weights
                .iter()
                .map(|&(intent, weight)| ((weight / scale).round() as i8, intent));
            let steps = steps.filter(|&(step, _)| step != 0);
            records.push(entry(*rarity, steps.clone().count() as u16));
            records.extend(steps.map(|(step, intent)| entry(step.cast_unsigned(), intent)));
            (*key, offset)
        });
        Self {
            grams: Table::new(offsets),
            records: Blob(records.into_flattened()),
            scale,
        }
    }

    fn record(&self, gram: Key) -> Option<(u8, &[[u8; 3]])> {
        let (entries, _) = self.records.0.as_chunks::<3>();
        let (&[rarity, count @ ..], rest) = entries
            .get(self.grams.get(gram)? as usize..)?
            .split_first()?;
        Some((rarity, rest.get(..u16::from_le_bytes(count).into())?))
    }

    /// Adds the text's n-grams, as a unit vector of rarities, to `logits`. Returns the share of it
    /// that is known.
    pub fn add(&self, text: View<'_>, logits: &mut [f32]) -> f32 {
        let mut records = Vec::with_capacity(text.tokens.len().saturating_mul(2));
        let (mut known, mut unknown) = (0.0, 0.0);
        features::grams(text, |gram| match self.record(gram) {
            Some((rarity, weights)) => {
                known += f32::from(rarity) * f32::from(rarity);
                records.push((f32::from(rarity), weights));
            }
            None => unknown += f32::from(UNSEEN) * f32::from(UNSEEN),
        });
        let total = larger(known + unknown, 1.0);
        let unit = self.scale / total.sqrt();
        for (rarity, weights) in records {
            let value = rarity * unit;
            for &[step, intent @ ..] in weights {
                if let Some(logit) = logits.get_mut(usize::from(u16::from_le_bytes(intent))) {
                    *logit += value * f32::from(step.cast_signed());
                }
            }
        }
        known / total
    }
}
