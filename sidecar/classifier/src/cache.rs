//! Keeps trained models and embeddings between runs.

use std::path::Path;

use ndarray::{Array2, aview1};
use serde::Serialize;
use serde::de::DeserializeOwned;
use signalbox_inference::DiskCache;

use crate::error::Result;

/// Part of a trained model's key. Raise it when training changes.
const TRAINING_VERSION: u32 = 11;

pub struct Cache(DiskCache);

impl Cache {
    pub fn new(cache_dir: &Path) -> Self {
        Self(DiskCache::new(cache_dir, "intents"))
    }

    /// The model that was trained on `inputs`, or else what `compute` yields.
    pub fn get_or<T: Serialize + DeserializeOwned>(
        &self,
        inputs: &impl Serialize,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.0.get_or(&(TRAINING_VERSION, inputs), compute)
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
        let width = vectors.first().map_or_default(Vec::len);
        let mut matrix = Array2::zeros((vectors.len(), width));
        for (mut row, vector) in matrix.rows_mut().into_iter().zip(vectors) {
            row.assign(&aview1(&vector));
        }
        Ok(matrix)
    }
}
