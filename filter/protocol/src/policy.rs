//! The checked config, as the filter needs it. Names are resolved to indexes, and secrets are only
//! named.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::understand::{Complexity, Language, Priority};

/// Everything that decides a request's fate, apart from its text.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// Whether decisions are applied.
    pub mode: Mode,
    /// Which requests are chats.
    pub scope: Scope,
    /// Bounds on a request.
    pub limits: Limits,
    /// How long the sidecar's later classifier tiers may take, which a callout waits out.
    pub refinement_ms: u64,
    /// Where the tenant comes from.
    pub tenant_source: Option<IdentitySource>,
    /// Where the user comes from.
    pub user_source: Option<IdentitySource>,
    /// When present, only these tenants are served.
    pub tenants: Option<BTreeMap<String, Tenant>>,
    /// Requests that match one of these are refused.
    pub deny: Vec<Deny>,
    /// Where requests can go.
    pub upstreams: Vec<Upstream>,
    /// The first that matches wins.
    pub routes: Vec<Route>,
}

/// Whether the filter acts on its decisions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Decide and act.
    #[default]
    Enforce,
    /// Decide and report, but never change, refuse, delay or charge a request.
    Shadow,
}

/// The chat APIs that Signalbox understands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    /// OpenAI Chat Completions.
    #[default]
    Chat,
    /// OpenAI Responses.
    Responses,
    /// Anthropic Messages.
    Messages,
}

impl Api {
    /// The API's path under a provider's versioned base URL.
    pub fn endpoint(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Responses => "/responses",
            Self::Messages => "/messages",
        }
    }
}

/// Which POST requests are chats. All other traffic streams through.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Scope {
    /// Host names, where `*` stands for any text. Empty means every host.
    pub hosts: Vec<String>,
    /// Path endings of OpenAI Chat Completions.
    pub chat: Vec<String>,
    /// Path endings of OpenAI Responses.
    pub responses: Vec<String>,
    /// Path endings of Anthropic Messages.
    pub messages: Vec<String>,
}

impl Default for Scope {
    fn default() -> Self {
        Self {
            hosts: Vec::new(),
            chat: vec!["/chat/completions".into()],
            responses: vec!["/v1/responses".into()],
            messages: vec!["/v1/messages".into()],
        }
    }
}

/// Bounds on one chat request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The largest body, before and after decompression.
    pub max_body_bytes: usize,
    /// The deepest nesting of JSON.
    pub max_json_depth: usize,
    /// How long the filter waits for the sidecar, apart from the time allowed to a tool or an LLM
    /// judge.
    pub callout_timeout_ms: u64,
    /// Pass on a chat body that cannot be parsed, and do not answer 400.
    pub pass_unparsable: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_body_bytes: 16 << 20,
            max_json_depth: 128,
            callout_timeout_ms: 5_000,
            pass_unparsable: false,
        }
    }
}

/// Where a verified name comes from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum IdentitySource {
    /// A property that Envoy sets once it has verified a JWT or a peer's certificate.
    Property(Vec<String>),
    /// A header that the config declares trusted.
    Header(String),
}

/// What a tenant may use.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Tenant {
    /// The upstreams that may receive this tenant's text. `*` grants all.
    pub upstreams: BTreeSet<String>,
    /// The knowledge bases that it may search. `*` grants all.
    pub knowledge: BTreeSet<String>,
    /// The tools that it may call. `*` grants all.
    pub tools: BTreeSet<String>,
    /// How much it may use.
    pub limits: Option<RateLimits>,
}

/// A tenant's allowance over a sliding minute, counted across every proxy that shares the sidecar's
/// state.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct RateLimits {
    /// Chat requests.
    pub requests_per_minute: Option<u64>,
    /// Input and output tokens, charged when a reply ends.
    pub tokens_per_minute: Option<u64>,
    /// Answer 503 while the sidecar cannot be asked. By default requests go on, marked as degraded.
    pub strict: bool,
}

/// Text that no request may hold.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deny {
    /// A regular expression.
    pub pattern: String,
    /// What the client is told.
    pub message: String,
    /// Whether only user messages are searched.
    pub user_only: bool,
}

/// A kind of personal data that can be masked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Personal {
    /// Email addresses.
    Email,
    /// International, North American and Chinese phone numbers.
    Phone,
    /// Payment card numbers that pass the Luhn check.
    Card,
    /// Chinese resident identity numbers and US Social Security numbers.
    Id,
}

/// A model server or provider.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upstream {
    /// Its name in the config.
    pub name: String,
    /// Absent when Envoy's own route is kept.
    pub address: Option<Address>,
    /// Replaces the requested model.
    pub model: Option<String>,
    /// The environment variable that holds its key.
    pub key_variable: Option<String>,
    /// Whether a client's credential may follow a request that was addressed elsewhere.
    pub forward_credentials: bool,
    /// What is masked in all that is sent to it.
    pub mask: Vec<Personal>,
    /// Indexes the bundle's tokenizers. Absent when counts are estimated.
    pub tokenizer: Option<usize>,
    /// Absent when nothing is trimmed.
    pub window: Option<Window>,
}

/// An upstream's URL, taken apart.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// Scheme, host and any port that is not the scheme's own.
    pub origin: String,
    /// The path to which an API's endpoint is added, if the URL has one.
    pub base_path: Option<String>,
}

/// How much a model can read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    /// Input and reply together, in tokens.
    pub size: usize,
    /// Kept free for the reply, where possible, when the request sets no limit of its own.
    pub reply_reserve: usize,
    /// The estimate for one image, audio clip or file.
    pub media_tokens: usize,
}

/// Conditions, and what to do when all of them hold.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// Unique in the policy.
    pub name: String,
    /// Conditions on what the text means.
    pub meaning: MeaningConditions,
    /// Conditions on the request itself.
    pub request: RequestConditions,
    /// What to do.
    pub action: Action,
}

/// Conditions that a later classifier tier can change the answer to. An empty list allows anything.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct MeaningConditions {
    pub intents: Vec<String>,
    pub confidence: Option<Bounds<f32>>,
    pub complexities: Vec<Complexity>,
    pub priorities: Vec<Priority>,
    pub languages: Vec<Language>,
}

/// Conditions that the filter settles alone. An empty list allows anything, and `*` in a pattern
/// stands for any text.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct RequestConditions {
    pub models: Vec<String>,
    pub tenants: Vec<String>,
    pub hosts: Vec<String>,
    pub paths: Vec<String>,
    pub headers: Vec<(String, Vec<String>)>,
    pub input_tokens: Option<Bounds<usize>>,
}

/// A range that includes both ends.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Bounds<T> {
    /// The least value that matches.
    pub min: Option<T>,
    /// The greatest value that matches.
    pub max: Option<T>,
}

impl<T: PartialOrd + Copy> Bounds<T> {
    /// Whether `value` is in range.
    pub fn contain(&self, value: T) -> bool {
        self.min.is_none_or(|min| min <= value) && self.max.is_none_or(|max| value <= max)
    }
}

/// What a route does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Answer 403 with this message.
    Refuse(String),
    /// Answer with this text, as a model would.
    Say(String),
    /// Have the sidecar call a tool and word the answer.
    Tool {
        /// The tool's name.
        name: String,
        /// The route matches only when a rule captured all of these.
        required: Vec<String>,
        /// The tool's own deadline, which the callout waits out.
        timeout_ms: u64,
    },
    /// Send the request to a model.
    Forward(Target),
}

/// Where a route sends a request, and with what.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// Indexes the upstreams. Absent when the request goes where it was addressed.
    pub upstream: Option<usize>,
    /// Replaces the requested model, and the upstream's.
    pub model: Option<String>,
    /// Added as a system message.
    pub prompt: Option<String>,
    /// The knowledge base that grounds the answer.
    pub knowledge: Option<String>,
    /// Whether to go on without passages when they cannot be had.
    pub knowledge_optional: bool,
    /// What to do with a request that is too long.
    pub overflow: Overflow,
    /// Who takes the request to its upstream.
    pub carrier: Carrier,
}

impl Route {
    /// Its settings, if it forwards.
    pub fn target(&self) -> Option<&Target> {
        match &self.action {
            Action::Forward(target) => Some(target),
            _ => None,
        }
    }
}

impl Target {
    /// Whether the sidecar finds its passages, chooses its agent or runs its loop.
    pub fn needs_sidecar(&self) -> bool {
        self.knowledge.is_some() || self.carrier != Carrier::Envoy
    }
}

/// Who takes a request to its upstream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Carrier {
    /// Envoy.
    #[default]
    Envoy,
    /// Envoy, to the agent that the sidecar chooses.
    Agent {
        /// The longest wait for a free agent, which the callout waits out.
        wait_ms: u64,
    },
    /// The sidecar's tool loop.
    Loop,
}

/// What happens to a request that does not fit the model's window.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Overflow {
    /// Cut the least valuable parts.
    #[default]
    Trim,
    /// Answer with the API's context-length error.
    Reject,
}
