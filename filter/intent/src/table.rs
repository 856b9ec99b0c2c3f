//! A hash table that is searched in its encoded form.

use serde::{Deserialize, Serialize};
use signalbox_protocol::understand::parts::Blob;

/// A key's eight bytes and a value's four.
const SLOT: usize = 12;

/// The hash of a word or phrase, the same on every platform. It can be extended, so prefixes cost
/// nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(u64);

impl Key {
    /// The key of nothing.
    pub const EMPTY: Self = Self(0xcbf2_9ce4_8422_2325);

    /// The key of `word`, whatever its letter case.
    pub fn of(word: &str) -> Self {
        word.chars().fold(Self::EMPTY, Self::with)
    }

    /// This word with one more letter.
    #[inline]
    #[must_use]
    pub fn with(self, letter: char) -> Self {
        let lower = if letter.is_ascii() {
            letter.to_ascii_lowercase()
        } else {
            letter.to_lowercase().next().unwrap_or(letter)
        };
        self.mix(lower.into())
    }

    /// This phrase with one more word.
    #[inline]
    #[must_use]
    pub fn then(self, word: Self) -> Self {
        self.mix(word.0.rotate_left(23))
    }

    #[inline]
    fn mix(self, value: u64) -> Self {
        let product = (self.0 ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        // The low bit is set so that no key looks like an empty slot.
        Self(product ^ (product >> 29) | 1)
    }

    #[inline]
    fn home(self, slots: usize) -> usize {
        ((self.0 >> 32).wrapping_mul(slots as u64) >> 32) as usize
    }
}

impl From<Key> for u64 {
    fn from(key: Key) -> Self {
        key.0
    }
}

/// Maps keys to numbers, by linear probing.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Table(pub Blob);

impl Table {
    /// A table of `entries`. Of two with one key, the later stays.
    pub fn new(entries: impl ExactSizeIterator<Item = (Key, u32)>) -> Self {
        let count = entries.len().saturating_mul(3).div_ceil(2);
        let mut slots = vec![[0; SLOT]; count];
        for (key, value) in entries {
            let wanted = key.0.to_le_bytes();
            let (before, after) = slots.split_at_mut(key.home(count));
            let mut probes = after.iter_mut().chain(before);
            if let Some(slot) =
                probes.find(|slot| slot.starts_with(&wanted) || slot.starts_with(&[0; 8]))
            {
                let (slot_key, slot_value) = slot.split_at_mut(wanted.len());
                slot_key.copy_from_slice(&wanted);
                slot_value.copy_from_slice(&value.to_le_bytes());
            }
        }
        Self(Blob(slots.into_flattened()))
    }

    /// The value of `key`.
    pub fn get(&self, key: Key) -> Option<u32> {
        let (slots, _) = self.0.0.as_chunks::<SLOT>();
        let (before, after) = slots.split_at_checked(key.home(slots.len()))?;
        for &[found @ .., a, b, c, d] in after.iter().chain(before) {
            match u64::from_le_bytes(found) {
                0 => break,
                found if found == key.0 => return Some(u32::from_le_bytes([a, b, c, d])),
                _ => {}
            }
        }
        None
    }

    /// Whether the table has no entries.
    pub fn is_empty(&self) -> bool {
        self.0.0.is_empty()
    }
}
