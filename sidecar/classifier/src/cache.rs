//! Keeps fitted models and embeddings between runs.

use std::path::Path;

use ndarray::{Array2, aview1};
use serde::Serialize;
use serde::de::DeserializeOwned;
use signalbox_inference::DiskCache;

use super::Result;

/// Part of a fitted model's key. Raise it when fitting changes.
const FITTING: u32 = 10;

pub struct Cache(DiskCache);

impl Cache {
    pub fn new(cache_dir: &Path) -> Self {
        Self(DiskCache::new(cache_dir, "intents"))
    }

    /// The model that was fitted to `inputs`.
    pub fn get_or<T: Serialize + DeserializeOwned>(
        &self,
        inputs: &impl Serialize,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.0.get_or(&(FITTING, inputs), compute)
    }

    /// [`DiskCache::vectors`], as the rows of a matrix.
    pub fn vectors(
        &self,
        model: &str,
        purpose: &str,
        texts: &[&str],
        compute: impl Fn(&[&str]) -> Result<Vec<Vec<f32>>>,
    ) -> Result<Array2<f32>> {
        let vectors = self.0.vectors(model, purpose, texts, compute)?;
        let mut matrix = Array2::zeros((vectors.len(), vectors.first().map_or(0, Vec::len)));
        matrix
            .rows_mut()
            .into_iter()
            .zip(vectors)
            .for_each(|(mut row, vector)| row.assign(&aview1(&vector)));
        Ok(matrix)
    }
}
