//! Nearest neighbours. FAISS proposes rows from compact codes, and the stored vectors decide among
//! them.
//!
//! A small index is flat: every row is compared, a byte a dimension. A large one is inverted lists
//! of four bits for two dimensions, which are scanned within SIMD registers.

mod faiss;
mod vectors;

use std::borrow::Cow;
use std::path::Path;

use self::faiss::Metric;
pub use self::vectors::{Vectors, dot};
use crate::rows::best;
use crate::{Result, RowSet};

const LARGEST_FLAT: usize = 50_000;
/// So few rows, in all or after a filter, are cheaper to score than to search.
const LARGEST_SCAN: usize = 2_000;
/// FAISS asks for at least 39.
const TRAINING_ROWS_PER_LIST: usize = 40;
const ROWS_PER_BATCH: u32 = 16_384;
/// Calibration has only the rows themselves to ask with, whose first neighbours are much nearer
/// than a real query's. Their first hundred are about as hard to find as a real query's first ten.
const CALIBRATED_DEPTH: usize = 100;
const CALIBRATED_RECALL: f32 = 0.95;
const CALIBRATION_QUERIES: usize = 100;
const FEWEST_PROBES: usize = 64;

enum Codes {
    /// For few rows.
    None,
    /// Bytes around 128. Distance ignores that offset, and orders unit vectors as the inner product
    /// does.
    Flat {
        index: faiss::Index,
        scale: f32,
    },
    Inverted(faiss::Index),
}

/// Finds the rows whose vectors are nearest to a query's.
pub struct DenseIndex {
    vectors: Vectors,
    codes: Codes,
}

impl DenseIndex {
    /// Chooses and builds an index. The same vectors always give the same one.
    pub fn build(vectors: Vectors) -> Result<Self> {
        let (rows, dimensions) = (vectors.rows(), vectors.dimensions());
        let mut codes = if rows <= LARGEST_SCAN {
            Codes::None
        } else if rows <= LARGEST_FLAT {
            Codes::Flat {
                index: faiss::Index::new(dimensions, "SQ8_direct", Metric::Distance)?,
                scale: 127.0 / vectors.largest_value(),
            }
        } else {
            // A code's errors average out over many dimensions, so short vectors get a code for
            // each.
            let paired = dimensions >= 256 && dimensions.is_multiple_of(2);
            let (lists, parts) = (
                2 * rows.isqrt(),
                if paired { dimensions / 2 } else { dimensions },
            );
            // The codes are not of residuals: with those, FAISS 1.12 misreads a search's own number
            // of probes.
            let mut index = faiss::Index::new(
                dimensions,
                &format!("IVF{lists},PQ{parts}x4fs"),
                Metric::InnerProduct,
            )?;
            index.train(&vectors.gather(spread(rows, lists * TRAINING_ROWS_PER_LIST)))?;
            Codes::Inverted(index)
        };
        for start in (0..rows as u32).step_by(ROWS_PER_BATCH as usize) {
            let batch = || vectors.gather(start..(start + ROWS_PER_BATCH).min(rows as u32));
            match &mut codes {
                Codes::None => {}
                Codes::Flat { index, scale } => index.add(&as_bytes(&batch(), *scale))?,
                Codes::Inverted(index) => index.add(&batch())?,
            }
        }
        let mut dense = Self { vectors, codes };
        dense.calibrate()?;
        Ok(dense)
    }

    /// Builds and saves the index, unless it is so quick to build that [`open`](Self::open) will do
    /// that.
    pub fn prepare(vectors: Vectors, path: &Path) -> Result<()> {
        match (vectors.rows() > LARGEST_FLAT)
            .then(|| Self::build(vectors))
            .transpose()?
        {
            Some(Self {
                codes: Codes::Inverted(index),
                ..
            }) => index.write(path),
            _ => Ok(()),
        }
    }

    /// Opens what [`prepare`](Self::prepare) left at `path`.
    pub fn open(vectors: Vectors, path: &Path) -> Result<Self> {
        match path.exists() {
            true => Ok(Self {
                vectors,
                codes: Codes::Inverted(faiss::Index::read(path)?),
            }),
            false => Self::build(vectors),
        }
    }

    /// The stored vectors.
    pub fn vectors(&self) -> &Vectors {
        &self.vectors
    }

    /// The `k` nearest allowed rows, best first. Fewer come back only if fewer are allowed.
    pub fn nearest(
        &self,
        query: &[f32],
        k: usize,
        allowed: Option<&RowSet>,
    ) -> Result<Vec<(u32, f32)>> {
        let rows = self.vectors.rows();
        let eligible = allowed.map_or(rows, RowSet::len);
        let k = k.min(eligible);
        match &self.codes {
            _ if k == 0 => Ok(Vec::new()),
            _ if eligible <= LARGEST_SCAN => Ok(self.scan(query, k, allowed)),
            Codes::Inverted(index) => {
                // A filter thins every list, so more lists are read for the same number of
                // comparisons.
                let found = self.search(
                    query,
                    k,
                    (index.probes() * rows / eligible).min(index.lists()),
                    allowed,
                )?;
                if found.len() < k {
                    self.search(query, k, index.lists(), allowed)
                } else {
                    Ok(found)
                }
            }
            _ => self.search(query, k, 0, allowed),
        }
    }

    fn scan(&self, query: &[f32], k: usize, allowed: Option<&RowSet>) -> Vec<(u32, f32)> {
        match allowed {
            Some(allowed) => best(self.vectors.cosines(query, allowed.iter()), k),
            None => best(
                self.vectors.cosines(query, 0..self.vectors.rows() as u32),
                k,
            ),
        }
    }

    /// The coarser the codes, the more rows they propose.
    fn search(
        &self,
        query: &[f32],
        k: usize,
        probes: usize,
        allowed: Option<&RowSet>,
    ) -> Result<Vec<(u32, f32)>> {
        let (index, coded, proposals): (_, Cow<[f32]>, _) = match &self.codes {
            Codes::None => return Ok(self.scan(query, k, allowed)),
            Codes::Flat { index, scale } => (index, as_bytes(query, *scale).into(), k + 20),
            Codes::Inverted(index) => (index, query.into(), 3 * k + 40),
        };
        Ok(best(
            self.vectors.cosines(
                query,
                index
                    .search(&coded, proposals, probes, allowed)?
                    .into_iter(),
            ),
            k,
        ))
    }

    /// Sets the fewest lists that a search must read to find nearly all that reading every list
    /// finds.
    fn calibrate(&mut self) -> Result<()> {
        let Codes::Inverted(index) = &self.codes else {
            return Ok(());
        };
        let (lists, queries) = (
            index.lists(),
            self.vectors
                .gather(spread(self.vectors.rows(), CALIBRATION_QUERIES)),
        );
        let search = |probes| -> Result<Vec<_>> {
            queries
                .chunks_exact(self.vectors.dimensions())
                .map(|query| self.search(query, CALIBRATED_DEPTH, probes, None))
                .collect()
        };
        // Scores are compared, not rows, since duplicates tie.
        let bars: Vec<f32> = search(lists)?
            .iter()
            .map(|truth| truth.last().map_or(0.0, |&(_, score)| score))
            .collect();
        let mut probes = FEWEST_PROBES;
        while probes < lists {
            let results = search(probes)?;
            let recalled = results
                .iter()
                .zip(&bars)
                .flat_map(|(found, bar)| found.iter().filter(move |(_, score)| score >= bar));
            if recalled.count() as f32 >= CALIBRATED_RECALL * (CALIBRATED_DEPTH * bars.len()) as f32
            {
                break;
            }
            probes += probes / 3;
        }
        if let Codes::Inverted(index) = &mut self.codes {
            index.set_probes(probes.min(lists));
        }
        Ok(())
    }
}

/// FAISS drops the fraction, so half is added to round.
fn as_bytes(values: &[f32], scale: f32) -> Vec<f32> {
    values
        .iter()
        .map(|value| (value * scale + 128.5).clamp(0.0, 255.0))
        .collect()
}

/// `count` rows, evenly spaced.
fn spread(rows: usize, count: usize) -> impl ExactSizeIterator<Item = u32> {
    let count = count.min(rows);
    (0..count).map(move |step| (step * rows / count) as u32)
}
