//! The one question that the filter may ask the sidecar before it forwards a request, and the
//! answer. Both are JSON.

use serde::{Deserialize, Serialize};

use crate::policy::{Api, Window};
use crate::refusal::Refusal;
use crate::report::Settlement;
use crate::understand::Understanding;

/// Where a [`Callout`] is posted. The sidecar answers 409 when it does not have the bundle.
pub const PATH: &str = "/v1/filter/decide";
/// The base path of the sidecar's tool loop, to which an API's endpoint is added.
pub const LOOP_PATH: &str = "/v1/loop";

/// All that the sidecar needs to finish deciding a request.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Callout {
    /// The bundle under which the filter began, and under which the sidecar must finish.
    pub bundle: String,
    /// The caller's API.
    pub api: Api,
    /// Who is asking.
    pub caller: Caller,
    /// What the filter made of the text.
    pub understanding: Understanding,
    /// The newest user message and the turns before it, newest first and shortened. Sent only if an
    /// LLM may be asked.
    pub turns: Vec<RecentTurn>,
    /// The routes that remain possible.
    pub candidates: Candidates,
    /// What this worker owes from earlier requests, so that a limit sees it before it judges this
    /// one.
    pub settlement: Settlement,
    /// The BLAKE3 digest of the decompressed body, in hex. Present when the request may end in the
    /// tool loop.
    pub digest: Option<String>,
    /// Names the slot that the request would take at an agent. The filter chooses it, so that it
    /// can give the slot back even if the client leaves before the answer comes.
    pub lease: Option<u64>,
    /// Where the client shows the answer, if it said.
    pub channel: Option<String>,
}

/// A verified identity.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    /// The organisation, to which grants and limits apply.
    pub tenant: Option<String>,
    /// The person or service within it.
    pub user: Option<String>,
}

/// One turn of the conversation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecentTurn {
    /// Whether the user said it, or the assistant.
    pub from_user: bool,
    /// What was said.
    pub text: String,
}

/// The part of routing that does not depend on what the text means.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidates {
    /// The routes whose conditions on the request hold, in order.
    pub routes: Vec<usize>,
    /// The upstream that the request would reach without Signalbox, if it is one of the config's.
    pub home: Option<usize>,
    /// Whether the request continues state that a provider has stored.
    pub stateful: bool,
}

/// The sidecar's answer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Decision {
    /// Present when a later tier was asked. The filter routes on it again, and so reaches the
    /// sidecar's route.
    pub understanding: Option<Understanding>,
    /// What had to be skipped.
    pub degraded: Vec<Skipped>,
    /// What to do.
    pub verdict: Verdict,
}

/// What the filter does with the request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Carry out the route, with these passages if it has knowledge.
    Proceed(Option<Grounding>),
    /// Carry out the route at this agent, with these passages if it has knowledge.
    Assign(Assignment, Option<Grounding>),
    /// Send the request to the tool loop as it is.
    Loop {
        /// Admits this one request.
        ticket: String,
        /// The knowledge version that the loop will search.
        kb_version: Option<String>,
    },
    /// Answer with this text, as a model would.
    Say(String),
    /// Answer with this text, and with this JSON beside it.
    Show(String, String),
    /// Answer with this error.
    Refuse(Refusal),
}

/// The agent that serves a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// Its name.
    pub agent: String,
    /// Indexes the upstreams.
    pub upstream: usize,
    /// Replaces the upstream's window.
    pub window: Option<Window>,
}

/// What one search of a knowledge base found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grounding {
    /// The version that was searched.
    pub version: String,
    /// Best first. Empty when nothing is relevant.
    pub passages: Vec<Passage>,
}

/// A chunk of a document.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Passage {
    /// Identifies the chunk.
    pub chunk_id: String,
    /// Names the document, for the model to cite.
    pub source: String,
    /// The chunk's text.
    pub text: String,
}

/// A step that a request went without.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Skipped {
    /// There was no bundle, and the failure policy is open.
    Policy,
    /// A later classifier tier could not be asked.
    Intent,
    /// The LLM judge could not be asked.
    Judge,
    /// The LLM rewrite could not be asked.
    Rewrite,
    /// The tenant's rate limits could not be checked.
    Limits,
    /// Passages could not be fetched, or not one fitted.
    Knowledge,
    /// A rule's tool failed, and the route's `failure_reply` answered.
    Tool,
}

impl Skipped {
    /// Its name in `x-signalbox-degraded` and in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Policy => "policy",
            Self::Intent => "intent",
            Self::Judge => "judge",
            Self::Rewrite => "rewrite",
            Self::Limits => "limits",
            Self::Knowledge => "knowledge",
            Self::Tool => "tool",
        }
    }
}
