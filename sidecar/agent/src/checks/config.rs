//! The `checks:` key of a route.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// What an answer must pass. On a route with `knowledge`, every citation must also name one of the
/// request's passages.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChecksConfig {
    /// Words and phrases that neither the answer nor its reasoning may hold, in any letter case.
    pub banned_terms: Vec<String>,
    /// The answer must cite a passage.
    pub require_citation: bool,
    /// The answer must be JSON that fits this schema.
    pub schema: Option<Value>,
    /// The answer may not hedge with a common English or Chinese phrase such as "I'm not sure".
    pub require_confidence: bool,
    /// More phrases that count as hedging.
    pub weak_phrases: Vec<String>,
    /// How often the same upstream is asked again, and told what was wrong.
    pub retries: u32,
    /// The upstream that is asked once after that.
    pub escalate: Option<String>,
}

impl Default for ChecksConfig {
    fn default() -> Self {
        Self {
            banned_terms: Vec::new(),
            require_citation: false,
            schema: None,
            require_confidence: false,
            weak_phrases: Vec::new(),
            retries: 1,
            escalate: None,
        }
    }
}
