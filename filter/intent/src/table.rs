//! A hash table that is searched in its encoded form, so that loading it costs nothing.

use serde::{Deserialize, Serialize};
use signalbox_protocol::understand::parts::Blob;

const KEY_BYTES: usize = size_of::<u64>();
const SLOT_BYTES: usize = KEY_BYTES + size_of::<u32>();
const EMPTY_SLOT_KEY: u64 = 0;

/// The hash of a word or phrase, the same on every platform. It can be extended, so prefixes cost
/// nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(u64);

impl Key {
    /// The key of the empty string.
    pub const EMPTY: Self = Self(0xcbf2_9ce4_8422_2325);
    /// 2⁶⁴ divided by the golden ratio, as in Fibonacci hashing.
    const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

    /// The key of `word`, whatever its letter case.
    pub fn of(word: &str) -> Self {
        word.chars().fold(Self::EMPTY, Self::with_char)
    }

    /// This word with one more character.
    #[inline]
    #[must_use]
    pub fn with_char(self, letter: char) -> Self {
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
    pub fn with_word(self, word: Self) -> Self {
        self.mix(word.0.rotate_left(23))
    }

    #[inline]
    fn mix(self, value: u64) -> Self {
        let product = (self.0 ^ value).wrapping_mul(Self::MULTIPLIER);
        // The low bit is set so that no key looks like an empty slot.
        Self((product ^ (product >> 29)) | 1)
    }

    /// The slot at which probing starts: the key's high half, scaled to the number of slots.
    #[inline]
    fn first_slot(self, slot_count: usize) -> usize {
        ((self.0 >> 32).wrapping_mul(slot_count as u64) >> 32) as usize
    }
}

impl From<Key> for u64 {
    fn from(key: Key) -> Self {
        key.0
    }
}

/// Maps keys to numbers, by linear probing. A slot is a key and a value, both little-endian.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Table(Blob);

impl Table {
    /// A table of `entries`. Of two with one key, the later stays.
    pub fn new(entries: impl ExactSizeIterator<Item = (Key, u32)>) -> Self {
        // A third of the slots stay empty, which keeps probes short.
        let slot_count = entries.len().saturating_mul(3).div_ceil(2);
        let mut slots = vec![[0; SLOT_BYTES]; slot_count];
        for (key, value) in entries {
            let (before, after) = slots.split_at_mut(key.first_slot(slot_count));
            for slot in after.iter_mut().chain(before) {
                let (stored_key, _) = decode_slot(slot);
                if stored_key == key.0 || stored_key == EMPTY_SLOT_KEY {
                    let (key_bytes, value_bytes) = slot.split_at_mut(KEY_BYTES);
                    key_bytes.copy_from_slice(&key.0.to_le_bytes());
                    value_bytes.copy_from_slice(&value.to_le_bytes());
                    break;
                }
            }
        }
        Self(Blob(slots.into_flattened()))
    }

    /// Takes the encoded form. Any bytes are safe to search.
    pub fn from_blob(blob: Blob) -> Self {
        Self(blob)
    }

    /// The encoded form.
    pub fn into_blob(self) -> Blob {
        self.0
    }

    /// The value of `key`.
    pub fn get(&self, key: Key) -> Option<u32> {
        let (slots, _) = self.bytes().as_chunks::<SLOT_BYTES>();
        let (before, after) = slots.split_at_checked(key.first_slot(slots.len()))?;
        for slot in after.iter().chain(before) {
            let (stored_key, value) = decode_slot(slot);
            if stored_key == EMPTY_SLOT_KEY {
                break;
            }
            if stored_key == key.0 {
                return Some(value);
            }
        }
        None
    }

    /// Whether the table has no entries.
    pub fn is_empty(&self) -> bool {
        self.bytes().is_empty()
    }

    fn bytes(&self) -> &[u8] {
        let Self(Blob(bytes)) = self;
        bytes
    }
}

#[inline]
fn decode_slot(&[key @ .., a, b, c, d]: &[u8; SLOT_BYTES]) -> (u64, u32) {
    (u64::from_le_bytes(key), u32::from_le_bytes([a, b, c, d]))
}
