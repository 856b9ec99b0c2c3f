//! Counts of texts seen before. A chat sends its whole history again with every turn.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// With [`WAYS`], 131,072 counts in 1 MiB.
const SETS: usize = 1 << 15;
/// With one slot a hash, two messages that share it would evict each other on every turn.
const WAYS: usize = 4;
/// A slot holds a count in these bits, and part of its text's hash in the others.
const COUNT_BITS: u64 = (1 << 24) - 1;

/// A fixed table in which a new text replaces the oldest of its set. It holds no text.
pub(super) struct Cache {
    /// Random, so that no client can aim at another text's hash.
    seed: u64,
    sets: Box<[[AtomicU64; WAYS]]>,
}

impl Cache {
    pub fn new() -> Self {
        Self {
            seed: RandomState::new().hash_one(0),
            sets: (0..SETS).map(|_| Default::default()).collect(),
        }
    }

    pub fn get_or_count(&self, text: &str, variant: u64, count: impl FnOnce() -> usize) -> usize {
        self.get_or(
            xxh3_64_with_seed(text.as_bytes(), self.seed ^ variant),
            count,
        )
    }

    /// For a word's bytes, padded with zeros. XXH3 needs a 128-bit product, which wasm has to
    /// emulate.
    #[inline]
    pub fn get_or_count_word(
        &self,
        [start, end]: [u64; 2],
        count: impl FnOnce() -> usize,
    ) -> usize {
        self.get_or(mix(mix(start ^ self.seed) ^ end), count)
    }

    #[inline]
    fn get_or(&self, hash: u64, count: impl FnOnce() -> usize) -> usize {
        let tag = hash & !COUNT_BITS;
        let Some(set) = self.sets.get(hash as usize % SETS) else {
            return count();
        };
        // A slot with this tag leaves only its count. Taking the least needs no branch, which could
        // not be predicted.
        let stored = set
            .iter()
            .fold(u64::MAX, |least, slot| least.min(slot.load(Relaxed) ^ tag));
        if stored <= COUNT_BITS {
            return stored as usize;
        }
        let tokens = count();
        if tokens as u64 <= COUNT_BITS {
            // Threads that race here can lose an entry, but each slot is always whole.
            let mut entry = tag | tokens as u64;
            for slot in set {
                entry = slot.swap(entry, Relaxed);
            }
        }
        tokens
    }
}

#[inline]
fn mix(value: u64) -> u64 {
    let product = (value ^ (value >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}
