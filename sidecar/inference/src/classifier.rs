//! A text classifier that was exported to ONNX, run by tract.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use signalbox_files::{FileError, read_text};

use crate::error::{Error, Result};
use crate::hub::ModelSource;
use crate::model::{Layers, ModelOptions, Transformer, Workload};
use crate::runtime::Runtime;

const MAX_TOKENS: usize = 128;

#[derive(Deserialize)]
struct ModelConfig {
    id2label: BTreeMap<usize, String>,
}

/// A model that gives a text one logit for each of its labels. Its methods block.
pub struct Classifier {
    model: Transformer,
    labels: Vec<String>,
    fingerprint: String,
}

impl Classifier {
    /// Loads a folder or hub model with `tokenizer.json`, `config.json` and an ONNX `file`.
    pub fn open(name: &str, file: Option<&str>, base_dir: &Path) -> Result<Self> {
        let source = ModelSource::locate(name, base_dir)?;
        let path = source.file("config.json")?;
        let config: ModelConfig = serde_json::from_str(&read_text(&path)?)
            .map_err(|cause| FileError::new(&path, cause))?;
        let options = ModelOptions {
            file,
            runtime: Some(Runtime::Tract),
            max_tokens: MAX_TOKENS,
            layers: Layers::Last,
        };
        let model = Transformer::open(name, &source, options)?;
        let mut hasher = blake3::Hasher::new();
        model.hash_files(&mut hasher)?;
        let classifier = Self {
            model,
            labels: config.id2label.into_values().collect(),
            fingerprint: hasher.finalize().to_string(),
        };
        classifier.logits("warm up")?;
        Ok(classifier)
    }

    /// The text's logit for each label.
    pub fn logits(&self, text: &str) -> Result<Vec<f32>> {
        let logits = self.model.run(text, None, Workload::Query)?.values;
        if logits.len() != self.labels.len() {
            let cause = format!(
                "it is no text classifier: it gave {} scores for {} labels",
                logits.len(),
                self.labels.len()
            );
            return Err(Error::model(self.model.name(), cause));
        }
        Ok(logits)
    }

    /// The labels, from `id2label` in the model's `config.json`.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// Changes whenever the weights or the tokenizer do.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }
}
