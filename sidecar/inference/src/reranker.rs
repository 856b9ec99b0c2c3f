//! A cross-encoder, which reads a query and a passage together.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::ModelSource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Lane, Layers, Transformer};
use crate::{Error, Result, Runtime};
use signalbox_search::latin_share;

const MAX_TOKENS: usize = 320;

/// A cross-encoder that reorders the first hits.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RerankerConfig {
    /// A Hugging Face name or a folder.
    pub model: String,
    /// The ONNX file within the model.
    pub file: Option<String>,
    /// What runs the model.
    pub runtime: Option<Runtime>,
    /// How many of the first hits it reads.
    pub candidates: usize,
    /// No further hit is read once it would end later than this. The rest keep their order.
    pub deadline_ms: u64,
}

impl Default for RerankerConfig {
    fn default() -> Self {
        let model = "cross-encoder/ms-marco-MiniLM-L6-v2".to_owned();
        Self {
            model,
            file: None,
            runtime: None,
            candidates: 10,
            deadline_ms: 250,
        }
    }
}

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
        let model = Transformer::open(
            &config.model,
            &source,
            config.file.as_deref(),
            config.runtime,
            MAX_TOKENS,
            Layers::Last,
        )?;
        let reranker = Self {
            config: config.clone(),
            multilingual: model.tokenizer.reads_chinese(),
            model,
        };
        reranker.logit("warm", "up")?;
        Ok(reranker)
    }

    /// Whether it can read the query. An English model would only shuffle the hits of a Chinese
    /// one.
    pub fn reads(&self, query: &str) -> bool {
        self.multilingual || latin_share(query) > 0.7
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
        let (start, deadline) = (
            Instant::now(),
            Duration::from_millis(self.config.deadline_ms),
        );
        let mut logits = Vec::new();
        for passage in passages.into_iter().take(self.config.candidates) {
            let spent = start.elapsed();
            if spent + spent / logits.len().max(1) as u32 >= deadline {
                break;
            }
            logits.push(self.logit(query, passage.as_ref())?);
        }
        Ok(logits)
    }

    fn logit(&self, query: &str, passage: &str) -> Result<f32> {
        match self.model.run(query, Some(passage), Lane::Query)?.values[..] {
            [logit] => Ok(logit),
            [irrelevant, relevant] => Ok(relevant - irrelevant),
            _ => Err(Error::model(
                &self.config.model,
                "it is not a cross-encoder: it gives more than one score",
            )),
        }
    }
}
