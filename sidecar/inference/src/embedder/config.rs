use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use signalbox_files::{NameOr, Secret};

use crate::runtime::Runtime;

/// The embedder that is used unless the config names another. It reads English only.
pub const DEFAULT_MODEL: &str = "Xenova/all-MiniLM-L6-v2";
/// The embedder to use for Chinese or mixed text.
pub const MULTILINGUAL_MODEL: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";

/// How a model's token vectors become one vector.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pooling {
    /// Their mean.
    Mean,
    /// The first token's.
    Cls,
    /// The last token's.
    LastToken,
    /// The largest value of each dimension.
    Max,
}

/// An embedding model: its name alone, or a map of settings.
pub type EmbedderConfig = NameOr<EmbedderSettings>;

/// An embedding model. Whatever is left out is taken from the model's own files.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EmbedderSettings {
    /// A Hugging Face name (`owner/name` or `owner/name@revision`), a folder, or the name that the
    /// server at `url` knows.
    pub model: String,
    /// The ONNX file within the model. By default its int8 file under ONNX Runtime, and else
    /// `onnx/model.onnx`.
    pub file: Option<String>,
    /// What runs the model. By default ONNX Runtime if it is found, and else tract.
    pub runtime: Option<Runtime>,
    /// How token vectors are pooled.
    pub pooling: Option<Pooling>,
    /// Put before each query.
    pub query_prefix: Option<String>,
    /// Put before each document.
    pub document_prefix: Option<String>,
    /// The most tokens that the model reads.
    pub max_tokens: Option<usize>,
    /// Whether the model reads more than the Latin script. By default its vocabulary tells, and a
    /// server is taken to.
    pub multilingual: Option<bool>,
    /// An OpenAI-compatible server, such as `http://embeddings:8080/v1`, to call in place of
    /// running the model.
    pub url: Option<String>,
    /// The server's bearer token.
    pub api_key: Option<Secret>,
    /// The length of the server's vectors. When given, Signalbox starts even while the server is
    /// down.
    pub dimensions: Option<usize>,
    /// A Hugging Face name or folder with the server's `tokenizer.json`, to size chunks exactly.
    pub tokenizer: Option<String>,
    /// How long the server may take to embed a query.
    pub timeout_ms: u64,
}

impl Default for EmbedderSettings {
    fn default() -> Self {
        Self {
            model: DEFAULT_MODEL.to_owned(),
            file: None,
            runtime: None,
            pooling: None,
            query_prefix: None,
            document_prefix: None,
            max_tokens: None,
            multilingual: None,
            url: None,
            api_key: None,
            dimensions: None,
            tokenizer: None,
            timeout_ms: 5_000,
        }
    }
}

impl From<&str> for EmbedderSettings {
    fn from(model: &str) -> Self {
        Self {
            model: model.to_owned(),
            ..Self::default()
        }
    }
}
