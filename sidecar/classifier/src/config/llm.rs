//! The settings of the two steps that call an LLM.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

/// The LLM judge.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JudgeConfig {
    /// The upstream to ask.
    pub upstream: String,
    /// How long it may take before the earlier tier's verdict stands.
    #[serde(default = "default_timeout_ms")]
    pub timeout_ms: u64,
    /// A sentence on each intent, shown beside a few of its examples.
    #[serde(default)]
    pub descriptions: BTreeMap<String, String>,
}

/// The LLM rewrite.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LlmRewriteConfig {
    /// The upstream to ask.
    pub upstream: String,
    /// How long it may take.
    #[serde(default = "default_timeout_ms")]
    pub timeout_ms: u64,
}

fn default_timeout_ms() -> u64 {
    1_500
}
