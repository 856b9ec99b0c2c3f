//! The index for many rows: inverted lists of four-bit product codes, which are scanned within
//! SIMD registers.

use std::path::Path;

use super::faiss::{self, Metric};
use super::vectors::Vectors;
use crate::error::Result;
use crate::hit::{Hit, top_k};
use crate::row_set::RowSet;

/// From this length on, two dimensions share a code. A code's errors average out over many
/// dimensions, so shorter vectors get a code for each.
const MIN_DIMENSIONS_TO_PAIR: usize = 256;
/// FAISS asks for at least 39.
const TRAINING_ROWS_PER_LIST: usize = 40;
/// The codes are coarse, so they propose several times the rows that are wanted, and some more.
const CANDIDATES_PER_HIT: usize = 3;
const EXTRA_CANDIDATES: usize = 40;

/// Calibration has only the rows themselves to ask with, whose first neighbours are much nearer
/// than a real query's. Their first hundred are about as hard to find as a real query's first ten.
const CALIBRATION_DEPTH: usize = 100;
const CALIBRATION_QUERIES: usize = 100;
const TARGET_RECALL: f32 = 0.95;
const MIN_PROBES: usize = 64;

pub(super) struct IvfIndex(faiss::Index);

impl IvfIndex {
    pub fn build(vectors: &Vectors) -> Result<Self> {
        let dimensions = vectors.dimensions();
        let lists = 2 * vectors.rows().isqrt();
        let codes = if dimensions >= MIN_DIMENSIONS_TO_PAIR && dimensions.is_multiple_of(2) {
            dimensions / 2
        } else {
            dimensions
        };
        // The codes are not of residuals: with those, FAISS 1.12 misreads a search's own number of
        // probes.
        let factory = format!("IVF{lists},PQ{codes}x4fs");
        let mut index = faiss::Index::new(dimensions, &factory, Metric::InnerProduct)?;
        index.train(&vectors.sample(lists * TRAINING_ROWS_PER_LIST))?;
        for batch in vectors.batches() {
            index.add(&batch)?;
        }

        let mut ivf = Self(index);
        let probes = ivf.calibrate(vectors)?;
        ivf.0.set_probes(probes);
        Ok(ivf)
    }

    pub fn read(path: &Path) -> Result<Self> {
        faiss::Index::read(path).map(Self)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        self.0.write(path)
    }

    /// `allowed` must not be empty.
    pub fn nearest(
        &self,
        vectors: &Vectors,
        query: &[f32],
        k: usize,
        allowed: Option<&RowSet>,
    ) -> Result<Vec<Hit>> {
        let lists = self.0.lists();
        // A filter thins every list, so more lists are read for the same number of comparisons.
        let eligible = allowed.map_or(vectors.rows(), RowSet::len);
        let probes = (self.0.probes() * vectors.rows() / eligible).min(lists);
        let hits = self.search(vectors, query, k, probes, allowed)?;
        if hits.len() < k {
            return self.search(vectors, query, k, lists, allowed);
        }
        Ok(hits)
    }

    /// The `k` nearest rows in the `probes` nearest lists.
    fn search(
        &self,
        vectors: &Vectors,
        query: &[f32],
        k: usize,
        probes: usize,
        allowed: Option<&RowSet>,
    ) -> Result<Vec<Hit>> {
        let candidates = CANDIDATES_PER_HIT * k + EXTRA_CANDIDATES;
        let rows = self.0.search(query, candidates, probes, allowed)?;
        Ok(top_k(vectors.cosines(query, rows.into_iter()), k))
    }

    /// The fewest lists that a search must read to find nearly all that reading every list finds.
    fn calibrate(&self, vectors: &Vectors) -> Result<usize> {
        let lists = self.0.lists();
        let sample = vectors.sample(CALIBRATION_QUERIES);
        let queries = sample.chunks_exact(vectors.dimensions());

        // Scores are compared, not rows, since duplicates tie.
        let mut thresholds = Vec::new();
        for query in queries.clone() {
            let truth = self.search(vectors, query, CALIBRATION_DEPTH, lists, None)?;
            thresholds.push(truth.last().map_or(0.0, |hit| hit.score));
        }
        let target = TARGET_RECALL * (CALIBRATION_DEPTH * thresholds.len()) as f32;

        let mut probes = MIN_PROBES;
        while probes < lists {
            let mut recalled = 0;
            for (query, &threshold) in queries.clone().zip(&thresholds) {
                let hits = self.search(vectors, query, CALIBRATION_DEPTH, probes, None)?;
                recalled += hits.iter().filter(|hit| hit.score >= threshold).count();
            }
            if recalled as f32 >= target {
                return Ok(probes);
            }
            probes += probes / 3;
        }
        Ok(lists)
    }
}
