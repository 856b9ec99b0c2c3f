//! What the LLM judge and the LLM rewrite share.
//!
//! Users' words reach the model only as JSON strings, and each caller checks the answer.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use signalbox_intent::head_and_tail;
use signalbox_intent::text::normalise;
use signalbox_protocol::history::History;

const MAX_TURNS_SHOWN: usize = 6;

/// Why an upstream gave no answer. It is logged, so it must not quote the prompt.
pub type AskError = Box<dyn std::error::Error + Send + Sync>;

/// One question for an LLM, to be answered at temperature 0.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prompt {
    /// The system message.
    pub system: &'static str,
    /// The user message.
    pub user: String,
    /// The most tokens that the answer needs.
    pub max_tokens: u32,
}

/// The way to the upstreams, on behalf of one request: the server applies its tenant's grants and
/// masking.
#[async_trait]
pub trait Ask: Send + Sync {
    /// The text of an upstream's answer. The caller keeps the deadline, and drops the future when
    /// it passes.
    async fn ask(&self, upstream: &str, prompt: Prompt) -> Result<String, AskError>;
}

/// An upstream, and how long to wait for it.
pub struct Llm {
    pub upstream: String,
    pub timeout_ms: u64,
}

impl Llm {
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms)
    }

    /// The answer, without the model's reasoning and without quotes around it.
    pub async fn complete(&self, client: &dyn Ask, prompt: Prompt) -> Result<String, AskError> {
        let Self {
            upstream,
            timeout_ms,
        } = self;
        let call = client.ask(upstream, prompt);
        let Ok(answer) = tokio::time::timeout(self.timeout(), call).await else {
            return Err(format!("`{upstream}` did not answer within {timeout_ms} ms").into());
        };
        let answer = answer?;
        let after_reasoning = answer.rsplit("</think>").next().unwrap_or_default();
        let normalised = normalise(after_reasoning);
        Ok(normalised.trim_matches(['"', '`']).to_owned())
    }
}

/// The last few turns as a prompt shows them, oldest first.
pub fn recent_turns(history: &dyn History) -> Vec<Value> {
    let mut turns = Vec::new();
    for back in (0..MAX_TURNS_SHOWN).rev() {
        if let Some(turn) = history.turn(back) {
            let role = if turn.from_user { "user" } else { "assistant" };
            turns.push(json!({"role": role, "text": head_and_tail(&turn.text)}));
        }
    }
    turns
}
