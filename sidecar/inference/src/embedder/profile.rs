//! How a model expects to be used: from the config, else from its Sentence Transformers files, else
//! from its family.

use std::ops::RangeInclusive;

use serde::Serialize;
use serde_json::Value;
use signalbox_files::YamlFile;

use super::config::{DEFAULT_MODEL, EmbedderSettings, Pooling};
use crate::error::{Error, Result};
use crate::hub::ModelSource;

const TOKEN_RANGE: RangeInclusive<usize> = 16..=32_768;
/// Sentence Transformers gives the pooling either as the value of `pooling_mode` or as a flag.
const POOLING_MODES: [(&str, &str, Pooling); 4] = [
    ("mean", "pooling_mode_mean_tokens", Pooling::Mean),
    ("cls", "pooling_mode_cls_token", Pooling::Cls),
    ("lasttoken", "pooling_mode_lasttoken", Pooling::LastToken),
    ("max", "pooling_mode_max_tokens", Pooling::Max),
];

/// Its JSON goes into the embedder's fingerprint, so the fields' names and order must stay.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Profile {
    pub pooling: Pooling,
    pub query_prefix: String,
    pub document_prefix: String,
    pub max_tokens: usize,
}

impl Profile {
    pub fn resolve(settings: &EmbedderSettings, source: Option<&ModelSource>) -> Result<Self> {
        let mut profile = Self::guess_from_name(&settings.model);
        // The default model is known to have none of these files.
        if settings.model != DEFAULT_MODEL
            && let Some(source) = source
        {
            profile.apply_model_files(source)?;
        }
        profile.apply_settings(settings);
        if !TOKEN_RANGE.contains(&profile.max_tokens) {
            let cause = format!("`max_tokens` must be within {TOKEN_RANGE:?}");
            return Err(Error::model(&settings.model, cause));
        }
        Ok(profile)
    }

    /// ONNX exports often lose the files that say this, and some models state it only in their
    /// cards.
    fn guess_from_name(model: &str) -> Self {
        let name = ModelName::new(model);
        let (query_prefix, document_prefix) = name.prefixes();
        Self {
            pooling: name.pooling(),
            query_prefix: query_prefix.to_owned(),
            document_prefix: document_prefix.to_owned(),
            max_tokens: name.max_tokens(),
        }
    }

    fn apply_model_files(&mut self, source: &ModelSource) -> Result<()> {
        let modes = read_optional(source, "1_Pooling/config.json")?;
        for (name, flag, pooling) in POOLING_MODES {
            if modes[flag] == true || modes["pooling_mode"] == name {
                self.pooling = pooling;
            }
        }

        let limits = read_optional(source, "sentence_bert_config.json")?;
        if let Some(length) = limits["max_seq_length"].as_u64() {
            self.max_tokens = length as usize;
        }

        let config = read_optional(source, "config_sentence_transformers.json")?;
        if let Some(prefix) = prompt(&config, "query") {
            self.query_prefix = prefix;
        }
        if let Some(prefix) = prompt(&config, "document").or_else(|| prompt(&config, "passage")) {
            self.document_prefix = prefix;
        }
        Ok(())
    }

    fn apply_settings(&mut self, settings: &EmbedderSettings) {
        if let Some(pooling) = settings.pooling {
            self.pooling = pooling;
        }
        if let Some(prefix) = &settings.query_prefix {
            self.query_prefix.clone_from(prefix);
        }
        if let Some(prefix) = &settings.document_prefix {
            self.document_prefix.clone_from(prefix);
        }
        if let Some(max_tokens) = settings.max_tokens {
            self.max_tokens = max_tokens;
        }
    }
}

/// The content of one of the model's JSON files, or null if it has no such file.
fn read_optional(source: &ModelSource, name: &str) -> Result<Value> {
    match source.optional_file(name)? {
        Some(path) => Ok(YamlFile::read(&path)?.parse()?),
        None => Ok(Value::Null),
    }
}

fn prompt(config: &Value, key: &str) -> Option<String> {
    let text = config["prompts"][key].as_str()?;
    (!text.is_empty()).then(|| text.to_owned())
}

/// A model's name without its owner, in lower case. Its words tell the model's family.
struct ModelName(String);

impl ModelName {
    fn new(model: &str) -> Self {
        let last_part = model.trim_end_matches('/').rsplit('/').next();
        Self(last_part.unwrap_or(model).to_lowercase())
    }

    fn has(&self, word: &str) -> bool {
        self.0.split(['-', '_', '@']).any(|part| part == word)
    }

    /// What goes before a query, and what before a document.
    fn prefixes(&self) -> (&'static str, &'static str) {
        if self.has("e5") {
            ("query: ", "passage: ")
        } else if self.has("nomic") {
            ("search_query: ", "search_document: ")
        } else if self.has("bge") && self.has("zh") {
            ("为这个句子生成表示以用于检索相关文章：", "")
        } else if (self.has("bge") && self.has("en")) || self.has("mxbai") {
            (
                "Represent this sentence for searching relevant passages: ",
                "",
            )
        } else {
            ("", "")
        }
    }

    fn pooling(&self) -> Pooling {
        if self.has("bge") || self.has("mxbai") {
            Pooling::Cls
        } else {
            Pooling::Mean
        }
    }

    fn max_tokens(&self) -> usize {
        if self.has("paraphrase") {
            128
        } else if self.has("minilm") {
            256
        } else {
            512
        }
    }
}
