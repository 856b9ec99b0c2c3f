//! What `explain` reports.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use signalbox_protocol::callout::{Passage, Skipped};
use signalbox_protocol::report::Trimmed;
use signalbox_protocol::understand::{Complexity, Language, Priority, Score, Tier, Understanding};

/// Every decision that was made about one request.
#[derive(Default, Serialize)]
pub struct Explanation {
    /// The newest user message, as rewritten.
    pub query: Option<String>,
    /// That message's intent.
    pub intent: Option<String>,
    /// How it was classified.
    #[serde(flatten)]
    pub signals: Option<Signals>,
    /// The name of the route that matched.
    pub route: Option<String>,
    /// The name of the upstream that was chosen.
    pub upstream: Option<String>,
    /// The version of the knowledge base that was searched.
    pub kb_version: Option<String>,
    /// The passages that were injected.
    pub passages: Vec<Passage>,
    /// The size of what the upstream gets.
    pub tokens: Option<TokenCount>,
    /// What was cut to fit its window.
    pub trimmed: Option<Trimmed>,
    /// The steps that the request went without.
    pub degraded: Vec<Skipped>,
    /// What the upstream gets.
    pub body: Option<Value>,
    /// Present when Signalbox answers the client itself.
    pub status: Option<u16>,
    /// The text of that answer.
    pub reply: Option<String>,
    /// The message of that answer, if it is an error.
    pub error: Option<String>,
}

/// How a message was classified.
#[derive(Serialize)]
pub struct Signals {
    pub tier: Tier,
    pub confidence: f32,
    pub scores: Vec<Score>,
    pub captures: BTreeMap<String, String>,
    pub complexity: Complexity,
    pub priority: Priority,
    pub language: Language,
}

/// The count of what the upstream gets.
#[derive(Serialize)]
pub struct TokenCount {
    pub input: usize,
    pub exact: bool,
    pub reply_reserve: Option<usize>,
    pub window: Option<usize>,
}

impl Explanation {
    pub(super) fn set_classification(&mut self, classification: Understanding) {
        self.query = Some(classification.query);
        self.intent = Some(classification.intent);
        self.signals = Some(Signals {
            tier: classification.tier,
            confidence: classification.confidence,
            scores: classification.scores,
            captures: classification.captures,
            complexity: classification.complexity,
            priority: classification.priority,
            language: classification.language,
        });
    }
}
