//! Adds up the scores of several terms, for one run of rows at a time.

use tantivy::postings::BlockSegmentPostings;

/// Few enough for their scores to stay in the processor's first-level cache.
pub const ROWS: usize = 4096;
const WORD_BITS: usize = u64::BITS as usize;

/// The scores of a run of rows, with a bit for each row that has one.
pub struct Window {
    scores: [f32; ROWS],
    scored: [u64; ROWS / WORD_BITS],
}

impl Default for Window {
    fn default() -> Self {
        Self {
            scores: [0.0; ROWS],
            scored: [0; ROWS / WORD_BITS],
        }
    }
}

impl Window {
    /// Adds `score(row, frequency)` for each of the list's rows in the window that begins at
    /// `start`.
    #[inline]
    pub fn add(
        &mut self,
        start: u32,
        list: &mut BlockSegmentPostings,
        score: impl Fn(u32, u32) -> f32,
    ) {
        let mut first = list.seek(start);
        while !list.docs().is_empty() {
            for (&row, &frequency) in list.docs().iter().zip(list.freqs()).skip(first) {
                let offset = (row - start) as usize;
                let Some(sum) = self.scores.get_mut(offset) else {
                    return;
                };
                *sum += score(row, frequency);
                self.scored[offset / WORD_BITS] |= 1 << (offset % WORD_BITS);
            }
            list.advance();
            first = 0;
        }
    }

    /// Hands over each scored row, in order, and leaves the window empty.
    #[inline]
    pub fn drain(&mut self, start: u32, mut take: impl FnMut(u32, f32)) {
        for (word, bits) in self.scored.iter_mut().enumerate() {
            while *bits != 0 {
                let offset = word * WORD_BITS + bits.trailing_zeros() as usize;
                *bits &= *bits - 1;
                take(
                    start + offset as u32,
                    std::mem::take(&mut self.scores[offset]),
                );
            }
        }
    }
}
