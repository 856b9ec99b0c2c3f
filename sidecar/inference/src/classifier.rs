//! A text classifier that was exported to ONNX, run by tract.

use std::collections::BTreeMap;
use std::path::Path;

use crate::ModelSource;
use serde::Deserialize;
use signalbox_files::{FileError, read_text};

use crate::model::{Lane, Layers, Transformer};
use crate::{Error, Result, Runtime};

const MAX_TOKENS: usize = 128;

#[derive(Deserialize)]
struct ModelConfig {
    id2label: BTreeMap<usize, String>,
}

/// A model that gives a text one logit for each of its labels. Its methods block.
pub struct Classifier {
    name: String,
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
        let model = Transformer::open(
            name,
            &source,
            file,
            Some(Runtime::Tract),
            MAX_TOKENS,
            Layers::Last,
        )?;
        let mut identity = blake3::Hasher::new();
        for file in &model.files {
            identity.update_reader(std::fs::File::open(file)?)?;
        }
        let (labels, fingerprint) = (
            config.id2label.into_values().collect(),
            identity.finalize().to_string(),
        );
        let classifier = Self {
            name: name.to_owned(),
            model,
            labels,
            fingerprint,
        };
        classifier.logits("warm up")?;
        Ok(classifier)
    }

    /// The text's logit for each label.
    pub fn logits(&self, text: &str) -> Result<Vec<f32>> {
        let logits = self.model.run(text, None, Lane::Query)?.values;
        if logits.len() != self.labels.len() {
            let cause = format!(
                "it is no text classifier: it gave {} scores for {} labels",
                logits.len(),
                self.labels.len()
            );
            return Err(Error::model(&self.name, cause));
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
