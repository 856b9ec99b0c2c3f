//! The sentence encoder that teaches the filter's model and backs it up.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ndarray::Array2;
use signalbox_inference::{Embedder, ModelSource, in_parallel};

use crate::cache::Cache;
use crate::config::{IntentsConfig, NO_ENCODER};
use crate::error::{Error, Result};

/// The encoder is given a text only if its vocabulary covers this share of it.
const MIN_COVERAGE: f32 = 0.5;

pub struct Encoder {
    model: Arc<Embedder>,
    tokenizer_file: PathBuf,
}

impl Encoder {
    /// Opens `intents.encoder`, unless that is `none`.
    pub fn open(config: &IntentsConfig, base_dir: &Path) -> Result<Option<Self>> {
        let settings = &config.encoder.0;
        if settings.url.is_some() {
            let cause =
                "the encoder must be a local model: its vocabulary is distilled into the filter";
            return Err(Error::config("intents/encoder/url", cause));
        }
        if settings.model == NO_ENCODER {
            return Ok(None);
        }
        let model = Embedder::open_with_middle_layer(&config.encoder, base_dir)?;
        let source = ModelSource::locate(&settings.model, base_dir)?;
        Ok(Some(Self {
            model,
            tokenizer_file: source.file("tokenizer.json")?,
        }))
    }

    pub fn fingerprint(&self) -> &str {
        self.model.fingerprint()
    }

    /// How many of the model's layers lie side by side in a vector.
    pub fn layers(&self) -> usize {
        self.model.layers()
    }

    pub fn tokenizer_file(&self) -> &Path {
        &self.tokenizer_file
    }

    pub fn can_read(&self, text: &str) -> bool {
        self.model.understands(text) >= MIN_COVERAGE
    }

    pub fn embed(&self, text: &str) -> Result<Vec<f32>> {
        Ok(self.model.embed_query(text)?)
    }

    /// A row for each text.
    pub fn embed_all(&self, texts: &[&str], purpose: &str, cache: &Cache) -> Result<Array2<f32>> {
        cache.vectors(self.fingerprint(), purpose, texts, |batch| {
            in_parallel(batch, |text| self.embed(text))
        })
    }
}
