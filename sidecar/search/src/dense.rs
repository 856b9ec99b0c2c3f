//! Nearest neighbours: a flat FAISS index while that is fast, and inverted lists of 8-bit codes beyond.

mod faiss;
mod vectors;

use std::path::Path;

pub use self::vectors::{Vectors, dot};
use crate::rows::best;
use crate::{Result, RowSet};

const LARGEST_FLAT: usize = 30_000;
/// A filter that leaves no more rows than this is cheaper to scan than to search.
const LARGEST_SCAN: usize = 2_000;
/// FAISS asks for at least 39.
const TRAINING_ROWS_PER_LIST: usize = 40;
const ROWS_PER_BATCH: u32 = 16_384;
/// Real queries lie further from the data than its own rows do, so calibration aims higher than the 0.95 promised.
const CALIBRATED_RECALL: f32 = 0.98;
const CALIBRATION_QUERIES: usize = 100;
const FEWEST_PROBES: usize = 16;

/// Finds the rows whose vectors are nearest to a query's.
pub struct DenseIndex {
    vectors: Vectors,
    /// None on a processor that FAISS was not built for, where every search is a scan.
    faiss: Option<faiss::Index>,
}

impl DenseIndex {
    /// Chooses and builds an index. The same vectors always give the same one.
    pub fn build(vectors: Vectors) -> Result<Self> {
        let rows = vectors.rows();
        if !faiss::is_supported() {
            tracing::warn!("this processor lacks AVX2, so vectors are searched without FAISS, which is slower");
            return Ok(Self { vectors, faiss: None });
        }
        let lists = (rows > LARGEST_FLAT).then(|| 2 * rows.isqrt());
        let factory = lists.map_or_else(|| "Flat".to_owned(), |lists| format!("IVF{lists},SQ8"));
        let mut index = faiss::Index::new(vectors.dimensions(), &factory)?;
        if let Some(lists) = lists {
            index.train(&vectors.gather(spread(rows, lists * TRAINING_ROWS_PER_LIST)))?;
        }
        for start in (0..rows as u32).step_by(ROWS_PER_BATCH as usize) {
            index.add(&vectors.gather(start..(start + ROWS_PER_BATCH).min(rows as u32)))?;
        }
        if let Some(lists) = lists {
            index.set_probes(calibrate(&index, &vectors, lists)?);
        }
        Ok(Self { vectors, faiss: Some(index) })
    }

    /// Saves what would be slow to build again, which for a flat index is nothing.
    pub fn save(&self, path: &Path) -> Result<()> {
        self.faiss.iter().filter(|index| index.lists().is_some()).try_for_each(|index| index.write(path))
    }

    /// Opens what [`save`](Self::save) left at `path`.
    pub fn open(vectors: Vectors, path: &Path) -> Result<Self> {
        match faiss::is_supported() && path.exists() {
            true => Ok(Self { vectors, faiss: Some(faiss::Index::read(path)?) }),
            false => Self::build(vectors),
        }
    }

    /// The stored vectors.
    pub fn vectors(&self) -> &Vectors {
        &self.vectors
    }

    /// The `k` nearest allowed rows, best first. Fewer come back only if fewer are allowed.
    pub fn nearest(&self, query: &[f32], k: usize, allowed: Option<&RowSet>) -> Result<Vec<(u32, f32)>> {
        let rows = self.vectors.rows();
        let eligible = allowed.map_or(rows, RowSet::len);
        let k = k.min(eligible);
        let index = self.faiss.as_ref().filter(|_| k > 0 && (allowed.is_none() || eligible > LARGEST_SCAN));
        let Some(index) = index else {
            let cosines = match allowed {
                Some(allowed) => self.vectors.cosines(query, allowed.iter()),
                None => self.vectors.cosines(query, 0..rows as u32),
            };
            return Ok(best(cosines, k));
        };
        // A filter thins every list, so more lists are read for the same number of comparisons.
        let (lists, probes) = index.lists().unwrap_or((1, 1));
        let found = index.search(query, k, (probes * rows / eligible).min(lists), allowed)?;
        if found.len() < k { index.search(query, k, lists, allowed) } else { Ok(found) }
    }
}

/// `count` rows, evenly spaced.
fn spread(rows: usize, count: usize) -> impl ExactSizeIterator<Item = u32> {
    let count = count.min(rows);
    (0..count).map(move |step| (step * rows / count) as u32)
}

/// The fewest lists that a search must read to find nearly all that reading every list finds.
fn calibrate(index: &faiss::Index, vectors: &Vectors, lists: usize) -> Result<usize> {
    let queries = vectors.gather(spread(vectors.rows() - 1, CALIBRATION_QUERIES).map(|row| row + 1));
    let search = |probes| -> Result<Vec<_>> {
        queries.chunks_exact(vectors.dimensions()).map(|query| index.search(query, 11, probes, None)).collect()
    };
    let truths = search(lists)?;
    let mut probes = FEWEST_PROBES;
    while probes < lists {
        // Scores are compared, not rows, since duplicates tie. The first hit is the query's own row.
        let recalled = |found: &[(u32, f32)], truth: &[(u32, f32)]| {
            let tenth = truth.last().map_or(0.0, |&(_, score)| score);
            found.iter().skip(1).filter(|&&(_, score)| score >= tenth).count()
        };
        let found: usize = search(probes)?.iter().zip(&truths).map(|(found, truth)| recalled(found, truth)).sum();
        if found as f32 >= CALIBRATED_RECALL * (10 * truths.len()) as f32 {
            break;
        }
        probes += probes / 2;
    }
    Ok(probes.min(lists))
}
