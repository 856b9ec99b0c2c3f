use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::runtime::Runtime;

const DEFAULT_MODEL: &str = "cross-encoder/ms-marco-MiniLM-L6-v2";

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
        Self {
            model: DEFAULT_MODEL.to_owned(),
            file: None,
            runtime: None,
            candidates: 10,
            deadline_ms: 250,
        }
    }
}
