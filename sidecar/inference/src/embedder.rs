//! Turns text into unit vectors.

mod backend;
mod config;
mod instances;
mod pooling;
mod profile;
mod remote;
mod trust;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use self::backend::{Backend, SPECIAL_TOKENS};
pub use self::config::{
    DEFAULT_MODEL, EmbedderConfig, EmbedderSettings, MULTILINGUAL_MODEL, Pooling,
};
use self::profile::Profile;
use crate::error::{Error, Result};
use crate::hub::ModelSource;
use crate::model::Layers;

/// An embedding model. Its methods block, and may be called from any number of threads.
pub struct Embedder {
    name: String,
    backend: Backend,
    profile: Profile,
    /// Zero until the first vector shows it, unless the config gives it.
    dimensions: usize,
    multilingual: bool,
    fingerprint: String,
    baseline: OnceLock<f32>,
}

impl Embedder {
    /// Loads the model, downloading it if need be. Equal configs share one instance.
    pub fn open(config: &EmbedderConfig, base_dir: &Path) -> Result<Arc<Self>> {
        instances::get_or_load(&config.0, base_dir, Layers::Last)
    }

    /// As [`open`](Self::open), but each vector is followed by the mean of the model's middle
    /// layer, if that is found.
    ///
    /// The last layer is trained to match topics. The middle one still tells a command from a
    /// question about it.
    pub fn open_with_middle_layer(config: &EmbedderConfig, base_dir: &Path) -> Result<Arc<Self>> {
        instances::get_or_load(&config.0, base_dir, Layers::LastAndMiddle)
    }

    /// `source` holds a local model, or a server's tokenizer.
    fn load(
        settings: &EmbedderSettings,
        source: Option<&ModelSource>,
        layers: Layers,
    ) -> Result<Self> {
        let local_model = source.filter(|_| settings.url.is_none());
        let profile = Profile::resolve(settings, local_model)?;
        let backend = Backend::open(settings, source, &profile, layers)?;
        let dimensions = match layers {
            Layers::Last => settings.dimensions.unwrap_or(0),
            Layers::LastAndMiddle => 0,
        };
        let mut embedder = Self {
            name: settings.model.clone(),
            fingerprint: backend.fingerprint(settings, &profile)?,
            multilingual: settings
                .multilingual
                .unwrap_or_else(|| backend.is_multilingual()),
            backend,
            profile,
            dimensions,
            baseline: OnceLock::new(),
        };
        // A server whose dimensions are given is not called, so that it may be down at the start.
        if embedder.dimensions == 0 || !embedder.is_remote() {
            embedder.dimensions = embedder.embed_query("warm up")?.len();
        }
        tracing::debug!(
            model = embedder.name,
            dimensions = embedder.dimensions,
            "loaded an embedder"
        );
        Ok(embedder)
    }

    /// The vector of a query.
    pub fn embed_query(&self, text: &str) -> Result<Vec<f32>> {
        self.embed_one(&self.profile.query_prefix, text)
    }

    fn embed_one(&self, prefix: &str, text: &str) -> Result<Vec<f32>> {
        let vector = self
            .backend
            .embed_one(format!("{prefix}{text}"), &self.profile)?;
        self.normalize(vector)
    }

    /// The vectors of documents, in order. Under a local model, none depends on the others.
    pub fn embed_documents(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        let prefix = &self.profile.document_prefix;
        let texts = texts.iter().map(|text| format!("{prefix}{text}")).collect();
        let vectors = self.backend.embed_many(texts, &self.profile)?;
        vectors
            .into_iter()
            .map(|vector| self.normalize(vector))
            .collect()
    }

    /// Checks what the model gave, and scales it to unit length.
    fn normalize(&self, mut vector: Vec<f32>) -> Result<Vec<f32>> {
        if self.dimensions != 0 && vector.len() != self.dimensions {
            let cause = format!(
                "it gave {} dimensions where {} were expected",
                vector.len(),
                self.dimensions
            );
            return Err(Error::model(&self.name, cause));
        }
        let norm = vector.iter().map(|value| value * value).sum::<f32>().sqrt();
        if !norm.is_normal() {
            let cause = "it gave a vector that is empty, zero or not finite";
            return Err(Error::model(&self.name, cause));
        }
        for value in &mut vector {
            *value /= norm;
        }
        Ok(vector)
    }

    /// The length of `text` in the model's tokens: a cautious estimate for a server whose tokenizer
    /// is not named.
    pub fn count_tokens(&self, text: &str) -> usize {
        self.backend.count_tokens(text)
    }

    /// The most tokens that the model reads.
    pub fn max_tokens(&self) -> usize {
        self.profile.max_tokens
    }

    /// The most tokens of a document that the model reads, after its prefix and special tokens.
    pub fn max_document_tokens(&self) -> usize {
        let overhead = SPECIAL_TOKENS + self.count_tokens(&self.profile.document_prefix);
        self.profile.max_tokens.saturating_sub(overhead)
    }

    /// The length of the vectors.
    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    /// How many layers of equal length a vector is made of.
    pub fn layers(&self) -> usize {
        match &self.backend {
            Backend::Local(model) if model.reads_middle_layer() => 2,
            _ => 1,
        }
    }

    /// Changes whenever the vectors would: it covers the weights, tokenizer, pooling, prefixes and
    /// length.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// The model, as the config names it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether texts leave this process.
    pub fn is_remote(&self) -> bool {
        matches!(self.backend, Backend::Remote { .. })
    }
}

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedder")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
