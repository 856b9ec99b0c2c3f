//! An entry of `routes`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use signalbox_agent::{CacheConfig, ChecksConfig, FallbackConfig, LoopLimits, Plan};
use signalbox_files::OneOrMany;
use signalbox_knowledge::RetrievalOptions;
use signalbox_protocol::policy::{Bounds, Overflow};
use signalbox_protocol::understand::{Complexity, Language, Priority};

/// Conditions, all of which must hold, and what to do. A condition that is a list holds when any of
/// its items does.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RouteConfig {
    /// Its name in headers, metrics and tests. The default is its first intent, or else its
    /// upstream.
    pub name: Option<String>,

    /// Condition: the intent. Text that fits none is `other`.
    pub intent: OneOrMany<String>,
    /// Condition: the intent's confidence, from 0 to 1.
    pub confidence: Option<Bounds<f32>>,
    /// Condition: how much work an answer is likely to take.
    pub complexity: OneOrMany<Complexity>,
    /// Condition: how urgent the user says that it is.
    pub priority: OneOrMany<Priority>,
    /// Condition: the message's language.
    pub language: OneOrMany<Language>,
    /// Condition: the request's size before anything is added or cut, as this route's upstream
    /// counts it.
    pub input_tokens: Option<Bounds<usize>>,
    /// Condition: the model that the client asked for. `*` stands for any text, here and in the
    /// next four.
    pub requested_model: OneOrMany<String>,
    /// Condition: the verified tenant.
    pub tenant: OneOrMany<String>,
    /// Condition: the host that the client addressed, without its port.
    pub host: OneOrMany<String>,
    /// Condition: the path, without its query.
    pub path: OneOrMany<String>,
    /// Condition: headers and their values.
    pub headers: BTreeMap<String, OneOrMany<String>>,

    /// Where the request goes. With none, it goes where it was addressed.
    pub upstream: Option<String>,
    /// In place of `upstream`: the request goes to one of the agents that have this capability.
    pub capability: Option<String>,
    /// Replaces the requested model, and the upstream's.
    pub model: Option<String>,
    /// Added after the client's own system prompt.
    pub prompt: Option<String>,
    /// The knowledge base whose passages ground the answer.
    pub knowledge: Option<String>,
    /// How that knowledge base is searched.
    pub retrieval: Option<RetrievalOptions>,
    /// What to do when it cannot be reached.
    pub without_knowledge: Option<WithoutKnowledge>,
    /// What to do with a request that does not fit the window.
    pub overflow: Option<Overflow>,

    /// Tools that the model may call, or `*` for all. With this or any of the next five, the
    /// sidecar's loop serves it.
    pub tools: OneOrMany<String>,
    /// What an answer must pass before the client sees any of it.
    pub checks: Option<ChecksConfig>,
    /// Who answers when the upstream does not.
    pub fallback: Option<FallbackConfig>,
    /// Keeps answers.
    pub cache: Option<CacheConfig>,
    /// Remembers each user's conversations.
    pub memory: bool,
    /// Bounds on the loop.
    #[serde(rename = "loop")]
    pub limits: Option<LoopLimits>,
    /// Lets the model write a plan of several calls.
    pub planning: bool,

    /// Call this tool with the rule's captures, and no model. The route is skipped when a required
    /// argument is missing.
    pub tool: Option<String>,
    /// In place of `tool`: steps whose input is the rule's captures.
    pub plan: Option<Plan>,
    /// The answer. With `tool`, a template that sees the captures and the result's `data`.
    pub reply: Option<String>,
    /// The answer when the tool fails: a template that sees the captures and `status`. With none,
    /// the client gets an error.
    pub failure_reply: Option<String>,
    /// Templates that replace `reply`, by the client's `signalbox-channel` header. In `web`, values
    /// are escaped as HTML.
    pub channels: BTreeMap<String, String>,
    /// Expressions over what `reply` sees. The client gets their values under `signalbox.data`.
    pub reply_data: BTreeMap<String, String>,
    /// Answer 403 with this message.
    pub refuse: Option<String>,
}

/// What a route does when its knowledge base cannot be reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WithoutKnowledge {
    /// Answer 503. This is the default.
    Fail,
    /// Go on without passages, and say so in `x-signalbox-degraded`.
    Continue,
}
