//! Counts of texts seen before. A chat sends its whole history again with every turn.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// One for each value of a `u16`, which makes 512 KiB.
const SLOTS: usize = 1 << 16;
/// A slot holds a count in these bits, and the rest of its text's hash in the others.
const COUNT_BITS: u64 = (1 << 24) - 1;

/// A fixed table in which a new text replaces whichever had its slot. It holds no text.
pub(super) struct Cache {
    /// Random, so that no client can aim at another text's hash.
    seed: u64,
    slots: Box<[AtomicU64]>,
}

impl Cache {
    pub fn new() -> Self {
        Self { seed: RandomState::new().hash_one(0), slots: (0..SLOTS).map(|_| AtomicU64::new(0)).collect() }
    }

    pub fn get_or_count(&self, text: &str, variant: u64, count: impl FnOnce() -> usize) -> usize {
        let hash = xxh3_64_with_seed(text.as_bytes(), self.seed ^ variant);
        let Some(slot) = self.slots.get(usize::from(hash as u16)) else { return count() };
        let stored = slot.load(Relaxed);
        if stored & !COUNT_BITS == hash & !COUNT_BITS {
            return (stored & COUNT_BITS) as usize;
        }
        let tokens = count();
        if tokens as u64 <= COUNT_BITS {
            slot.store(hash & !COUNT_BITS | tokens as u64, Relaxed);
        }
        tokens
    }
}
