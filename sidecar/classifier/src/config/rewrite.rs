//! The `rewrite:` section.

use schemars::JsonSchema;
use serde::Deserialize;

use super::forms::FilesOr;
use super::llm::LlmRewriteConfig;

/// How a message becomes the query for classification, retrieval and tool choice. The model sees
/// the user's own words.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RewriteConfig {
    /// A map from each alias to the term that replaces it, or files of `alias` and `term` (JSON
    /// lines or CSV).
    pub glossary: FilesOr<String>,
    /// Regular expressions and their replacements, applied in order before the glossary.
    pub patterns: Vec<Pattern>,
    /// Whether follow-ups are made self-contained from the conversation.
    pub follow_ups: bool,
    /// An LLM that rewrites follow-ups. The local rewrite stands if it fails or is late.
    pub llm: Option<LlmRewriteConfig>,
}

impl Default for RewriteConfig {
    fn default() -> Self {
        Self {
            glossary: FilesOr::default(),
            patterns: Vec::new(),
            follow_ups: true,
            llm: None,
        }
    }
}

/// A regex rewrite.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pattern {
    /// The regular expression.
    #[serde(rename = "match")]
    pub pattern: String,
    /// What replaces each match; `$1` and `${name}` stand for its groups.
    pub replace: String,
}
