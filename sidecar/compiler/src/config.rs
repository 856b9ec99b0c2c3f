//! The config file. These types are its only definition, and its JSON Schema is generated from
//! them.

mod identity;
mod route;
mod upstream;

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use signalbox_agent::{AgentsConfig, MemoryConfig, TicketsConfig};
use signalbox_classifier::{IntentsConfig, RewriteConfig};
use signalbox_files::NameOr;
use signalbox_knowledge::KnowledgeConfig;
use signalbox_protocol::plugin::FailurePolicy;
use signalbox_protocol::policy::{Limits, Mode, Scope, Tenant};
use signalbox_state::StateConfig;
use signalbox_tools::ToolsConfig;

pub use self::identity::{IdentityConfig, JwtConfig, NameSource};
pub use self::route::{RouteConfig, WithoutKnowledge};
pub use self::upstream::{Mask, UpstreamConfig};

/// `signalbox.yaml`. Paths are relative to the file.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The model servers and providers that requests can go to, by name.
    #[schemars(with = "BTreeMap<String, UpstreamConfig>")]
    pub upstreams: IndexMap<String, UpstreamConfig>,
    /// The first route that matches wins, and no match passes the request on. With none, all go to
    /// the first upstream.
    #[serde(default)]
    pub routes: Vec<RouteConfig>,
    /// How requests are classified.
    #[serde(default)]
    pub intents: IntentsConfig,
    /// How a query is rewritten for classification, retrieval and tool choice.
    #[serde(default)]
    pub rewrite: RewriteConfig,
    /// Knowledge bases, by name.
    #[serde(default)]
    pub knowledge: BTreeMap<String, KnowledgeConfig>,
    /// The tools that the sidecar can call.
    #[serde(default)]
    pub tools: ToolsConfig,
    /// A team's own agents and model pools, which routes choose by capability.
    #[serde(default)]
    pub agents: AgentsConfig,
    /// What routes with `memory: true` keep.
    #[serde(default)]
    pub memory: MemoryConfig,
    /// The keys that sign a request's way into the tool loop.
    #[serde(default)]
    pub tickets: TicketsConfig,
    /// Where the tenant and the user come from.
    #[serde(default)]
    pub identity: IdentityConfig,
    /// When set, only these tenants are served, and each only with what it is granted.
    pub tenants: Option<BTreeMap<String, Tenant>>,
    /// What no request may hold.
    #[serde(default)]
    pub guards: Guards,
    /// Which requests are chats.
    #[serde(default)]
    pub scope: Scope,
    /// Bounds on a request.
    #[serde(default)]
    pub limits: Limits,
    /// Whether decisions are applied or only reported.
    #[serde(default)]
    pub mode: Mode,
    /// What happens to chat requests while a proxy has no bundle.
    #[serde(default)]
    pub on_failure: FailurePolicy,
    /// Where replicas share limits, breakers and caches.
    #[serde(default)]
    pub state: StateConfig,
    /// Expected decisions, which `signalbox check` verifies.
    #[serde(default)]
    pub tests: Vec<RouteTest>,
}

/// What no request may hold.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Guards {
    /// Regular expressions. A request that matches one, in any turn, gets 403.
    pub deny: Vec<NameOr<DenyConfig>>,
}

/// One deny pattern.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DenyConfig {
    /// A regular expression.
    pub pattern: String,
    /// What the client is told.
    pub message: Option<String>,
    /// Search only user messages, and not system prompts, replies, tool results or schemas.
    #[serde(default)]
    pub user_only: bool,
}

impl From<&str> for DenyConfig {
    fn from(pattern: &str) -> Self {
        Self {
            pattern: pattern.to_owned(),
            ..Self::default()
        }
    }
}

/// A message and what must be decided for it.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteTest {
    /// The user's message.
    pub text: String,
    /// Earlier turns, oldest first, alternating from the user to the assistant.
    #[serde(default)]
    pub history: Vec<String>,
    /// The tenant that sends it.
    pub tenant: Option<String>,
    /// The model that it asks for.
    pub model: Option<String>,
    /// Its headers.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// The expected intent.
    pub intent: Option<String>,
    /// The expected route's name.
    pub route: Option<String>,
    /// The expected upstream.
    pub upstream: Option<String>,
}
