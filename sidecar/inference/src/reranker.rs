//! A cross-encoder, which reads a query and a passage together.

mod config;

use std::path::Path;
use std::time::{Duration, Instant};

use signalbox_search::latin_share;

pub use self::config::RerankerConfig;
use crate::error::{Error, Result};
use crate::hub::ModelSource;
use crate::model::{Layers, ModelOptions, Transformer, Workload};

/// For a query and a passage together.
const MAX_TOKENS: usize = 320;
/// An English model reads only a query with more than this share in the Latin script.
const MIN_LATIN_SHARE: f32 = 0.7;

/// A loaded cross-encoder.
pub struct Reranker {
    config: RerankerConfig,
    model: Transformer,
    multilingual: bool,
}

impl Reranker {
    /// Loads and warms the model, downloading it if need be.
    pub fn open(config: &RerankerConfig, base_dir: &Path) -> Result<Self> {
        let source = ModelSource::locate(&config.model, base_dir)?;
        let options = ModelOptions {
            file: config.file.as_deref(),
            runtime: config.runtime,
            max_tokens: MAX_TOKENS,
            layers: Layers::Last,
        };
        let model = Transformer::open(&config.model, &source, options)?;
        let reranker = Self {
            config: config.clone(),
            multilingual: model.tokenizer().reads_chinese(),
            model,
        };
        reranker.logit("warm", "up")?;
        Ok(reranker)
    }

    /// Whether it can read the query. An English model would only shuffle the hits of a Chinese
    /// one.
    pub fn reads(&self, query: &str) -> bool {
        self.multilingual || latin_share(query) > MIN_LATIN_SHARE
    }

    /// How many hits it wants to read.
    pub fn candidates(&self) -> usize {
        self.config.candidates
    }

    /// The logit of relevance for as many of the first passages as the deadline allows.
    pub fn score(
        &self,
        query: &str,
        passages: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<f32>> {
        let start = Instant::now();
        let deadline = Duration::from_millis(self.config.deadline_ms);
        let mut logits = Vec::new();
        for passage in passages.into_iter().take(self.config.candidates) {
            let spent = start.elapsed();
            let per_passage = spent / logits.len().max(1) as u32;
            if spent + per_passage >= deadline {
                tracing::debug!(scored = logits.len(), "the reranker reached its deadline");
                break;
            }
            logits.push(self.logit(query, passage.as_ref())?);
        }
        Ok(logits)
    }

    fn logit(&self, query: &str, passage: &str) -> Result<f32> {
        let output = self.model.run(query, Some(passage), Workload::Query)?;
        match output.values[..] {
            [logit] => Ok(logit),
            [irrelevant, relevant] => Ok(relevant - irrelevant),
            _ => Err(Error::model(
                &self.config.model,
                "it is not a cross-encoder: it gives more than one score",
            )),
        }
    }
}
