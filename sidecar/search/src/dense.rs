//! Nearest neighbours. FAISS proposes rows from compact codes, and the stored vectors decide among
//! them. The kind of index depends on the number of rows.

mod faiss;
mod flat;
mod ivf;
mod vectors;

use std::path::Path;

use self::flat::FlatIndex;
use self::ivf::IvfIndex;
pub use self::vectors::{Vectors, dot};
use crate::error::Result;
use crate::hit::{Hit, top_k};
use crate::row_set::RowSet;

/// So few rows, in all or after a filter, are cheaper to score than to search.
const MAX_SCAN_ROWS: usize = 2_000;
const MAX_FLAT_ROWS: usize = 50_000;

enum Strategy {
    Scan,
    Flat(FlatIndex),
    Ivf(IvfIndex),
}

/// Finds the rows whose vectors are nearest to a query's.
pub struct DenseIndex {
    vectors: Vectors,
    strategy: Strategy,
}

impl DenseIndex {
    /// Chooses and builds an index. The same vectors always give the same one.
    pub fn build(vectors: Vectors) -> Result<Self> {
        let strategy = if vectors.rows() <= MAX_SCAN_ROWS {
            Strategy::Scan
        } else if vectors.rows() <= MAX_FLAT_ROWS {
            Strategy::Flat(FlatIndex::build(&vectors)?)
        } else {
            Strategy::Ivf(IvfIndex::build(&vectors)?)
        };
        Ok(Self { vectors, strategy })
    }

    /// Builds and saves the index, unless it is so quick to build that [`open`](Self::open) will do
    /// that.
    pub fn prepare(vectors: Vectors, path: &Path) -> Result<()> {
        if vectors.rows() <= MAX_FLAT_ROWS {
            return Ok(());
        }
        IvfIndex::build(&vectors)?.write(path)
    }

    /// Opens what [`prepare`](Self::prepare) left at `path`.
    pub fn open(vectors: Vectors, path: &Path) -> Result<Self> {
        if !path.exists() {
            return Self::build(vectors);
        }
        let strategy = Strategy::Ivf(IvfIndex::read(path)?);
        Ok(Self { vectors, strategy })
    }

    /// The stored vectors.
    pub fn vectors(&self) -> &Vectors {
        &self.vectors
    }

    /// The `k` nearest allowed rows, best first. Fewer come back only if fewer are allowed.
    pub fn nearest(&self, query: &[f32], k: usize, allowed: Option<&RowSet>) -> Result<Vec<Hit>> {
        let eligible = allowed.map_or(self.vectors.rows(), RowSet::len);
        let k = k.min(eligible);
        if k == 0 {
            return Ok(Vec::new());
        }
        if eligible <= MAX_SCAN_ROWS {
            return Ok(self.scan(query, k, allowed));
        }
        match &self.strategy {
            Strategy::Scan => Ok(self.scan(query, k, allowed)),
            Strategy::Flat(index) => index.nearest(&self.vectors, query, k, allowed),
            Strategy::Ivf(index) => index.nearest(&self.vectors, query, k, allowed),
        }
    }

    fn scan(&self, query: &[f32], k: usize, allowed: Option<&RowSet>) -> Vec<Hit> {
        let hits = match allowed {
            Some(allowed) => self.vectors.cosines(query, allowed.iter()),
            None => self.vectors.cosines(query, 0..self.vectors.rows() as u32),
        };
        top_k(hits, k)
    }
}
