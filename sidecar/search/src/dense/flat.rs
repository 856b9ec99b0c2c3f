//! The index for a moderate number of rows. Every row is compared, at a byte a dimension.

use super::faiss::{self, Metric};
use super::vectors::Vectors;
use crate::error::Result;
use crate::hit::{Hit, top_k};
use crate::row_set::RowSet;

/// How many more rows than are wanted the codes propose, to make up for their rounding.
const EXTRA_CANDIDATES: usize = 20;
/// The largest distance of a code from the middle of a byte's range.
const MAX_MAGNITUDE: f32 = 127.0;
/// The middle of a byte's range, plus a half that rounds, since FAISS drops the fraction.
const OFFSET: f32 = 128.5;

/// The codes are bytes around 128. Distance ignores that offset, and orders unit vectors as the
/// inner product does.
pub(super) struct FlatIndex {
    index: faiss::Index,
    scale: f32,
}

impl FlatIndex {
    pub fn build(vectors: &Vectors) -> Result<Self> {
        let mut flat = Self {
            index: faiss::Index::new(vectors.dimensions(), "SQ8_direct", Metric::L2)?,
            scale: MAX_MAGNITUDE / vectors.largest_value(),
        };
        for batch in vectors.batches() {
            let codes = flat.quantize(&batch);
            flat.index.add(&codes)?;
        }
        Ok(flat)
    }

    pub fn nearest(
        &self,
        vectors: &Vectors,
        query: &[f32],
        k: usize,
        allowed: Option<&RowSet>,
    ) -> Result<Vec<Hit>> {
        let codes = self.quantize(query);
        let rows = self
            .index
            .search(&codes, k + EXTRA_CANDIDATES, 0, allowed)?;
        Ok(top_k(vectors.cosines(query, rows.into_iter()), k))
    }

    fn quantize(&self, values: &[f32]) -> Vec<f32> {
        values
            .iter()
            .map(|value| (value * self.scale + OFFSET).clamp(0.0, f32::from(u8::MAX)))
            .collect()
    }
}
