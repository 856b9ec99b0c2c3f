//! How a model expects to be used: from the config, else from its Sentence Transformers files, else
//! from its family.

use crate::ModelSource;
use serde::Serialize;
use serde_json::Value;
use signalbox_files::YamlFile;

use super::config::{DEFAULT_MODEL, EmbedderSettings, Pooling};
use crate::{Error, Result};

const TOKEN_RANGE: std::ops::RangeInclusive<usize> = 16..=32_768;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Profile {
    pub pooling: Pooling,
    pub query_prefix: String,
    pub document_prefix: String,
    pub max_tokens: usize,
}

impl Profile {
    pub fn of(settings: &EmbedderSettings, source: Option<&ModelSource>) -> Result<Self> {
        let mut profile = Self::of_family(&settings.model);
        // The default model is known to have none of these files.
        if let Some(source) = source.filter(|_| settings.model != DEFAULT_MODEL) {
            profile.read_files(source)?;
        }
        let max_tokens = settings.max_tokens.unwrap_or(profile.max_tokens);
        if !TOKEN_RANGE.contains(&max_tokens) {
            return Err(Error::model(
                &settings.model,
                format!("`max_tokens` must be within {TOKEN_RANGE:?}"),
            ));
        }
        Ok(Self {
            pooling: settings.pooling.unwrap_or(profile.pooling),
            query_prefix: settings
                .query_prefix
                .clone()
                .unwrap_or(profile.query_prefix),
            document_prefix: settings
                .document_prefix
                .clone()
                .unwrap_or(profile.document_prefix),
            max_tokens,
        })
    }

    /// ONNX exports often lose the files that say this, and some models state it only in their
    /// cards.
    fn of_family(model: &str) -> Self {
        let name = model
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or(model)
            .to_lowercase();
        let has = |word: &str| name.split(['-', '_', '@']).any(|part| part == word);
        let (query_prefix, document_prefix) = if has("e5") {
            ("query: ", "passage: ")
        } else if has("nomic") {
            ("search_query: ", "search_document: ")
        } else if has("bge") && has("zh") {
            ("为这个句子生成表示以用于检索相关文章：", "")
        } else if (has("bge") && has("en")) || has("mxbai") {
            (
                "Represent this sentence for searching relevant passages: ",
                "",
            )
        } else {
            ("", "")
        };
        Self {
            pooling: if has("bge") || has("mxbai") {
                Pooling::Cls
            } else {
                Pooling::Mean
            },
            query_prefix: query_prefix.to_owned(),
            document_prefix: document_prefix.to_owned(),
            max_tokens: match (has("paraphrase"), has("minilm")) {
                (true, _) => 128,
                (false, true) => 256,
                (false, false) => 512,
            },
        }
    }

    fn read_files(&mut self, source: &ModelSource) -> Result<()> {
        let read = |name: &str| -> Result<Value> {
            let Some(path) = source.optional_file(name)? else {
                return Ok(Value::Null);
            };
            Ok(YamlFile::read(&path)?.parse()?)
        };
        let modes = read("1_Pooling/config.json")?;
        for (name, flag, pooling) in [
            ("mean", "pooling_mode_mean_tokens", Pooling::Mean),
            ("cls", "pooling_mode_cls_token", Pooling::Cls),
            ("lasttoken", "pooling_mode_lasttoken", Pooling::LastToken),
            ("max", "pooling_mode_max_tokens", Pooling::Max),
        ] {
            if modes[flag] == true || modes["pooling_mode"] == name {
                self.pooling = pooling;
            }
        }
        if let Some(length) = read("sentence_bert_config.json")?["max_seq_length"].as_u64() {
            self.max_tokens = length as usize;
        }
        let prompts = &read("config_sentence_transformers.json")?["prompts"];
        let (query, document) = (&mut self.query_prefix, &mut self.document_prefix);
        for (prefix, keys) in [
            (query, &["query"][..]),
            (document, &["document", "passage"]),
        ] {
            if let Some(prompt) = keys
                .iter()
                .filter_map(|key| prompts[key].as_str())
                .find(|text| !text.is_empty())
            {
                prompt.clone_into(prefix);
            }
        }
        Ok(())
    }
}
