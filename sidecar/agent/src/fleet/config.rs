//! The `agents:` section.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use signalbox_files::{Secret, unknown_name};
use signalbox_protocol::policy::{Policy, Upstream};
use url::Url;

use crate::Flaw;

/// A team's own agents and model pools. Each lives on an upstream, whose key, masks and grants
/// apply to it.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentsConfig {
    /// The agents that are always there, by name.
    pub members: BTreeMap<String, AgentSpec>,
    /// The upstreams on which other agents may register, or be found in Consul.
    pub hosts: Vec<String>,
    /// How requests wait while every agent is full.
    pub queue: QueueConfig,
    /// Reads more agents from Consul's catalogue.
    pub consul: Option<ConsulConfig>,
}

/// One agent, in the config or as it registers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSpec {
    /// The upstream on which it lives. The default is the one with the agent's `url`, or else with
    /// its name.
    pub upstream: Option<String>,
    /// Its address, which must be an upstream's.
    pub url: Option<String>,
    /// What routes can ask of it.
    pub capabilities: Vec<String>,
    /// Requests that it serves at once, across all proxies that share the sidecar's state.
    pub max_concurrent: u64,
    /// How soon its answers should begin. An agent that is slower gets less traffic.
    pub latency_target_ms: u64,
    /// Replaces the upstream's.
    pub context_window: Option<u64>,
    /// The version that it is on, by knowledge base. Where it names none, any will do.
    pub knowledge: BTreeMap<String, String>,
}

impl Default for AgentSpec {
    fn default() -> Self {
        let (upstream, url, capabilities, context_window, knowledge) = Default::default();
        Self {
            upstream,
            url,
            capabilities,
            max_concurrent: 16,
            latency_target_ms: 2_000,
            context_window,
            knowledge,
        }
    }
}

/// How requests wait while every agent is full.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct QueueConfig {
    /// After this a request gets 503.
    pub max_wait_ms: u64,
    /// Requests that wait for one capability on one replica.
    pub max_waiting: u64,
}

impl Default for QueueConfig {
    fn default() -> Self {
        Self {
            max_wait_ms: 10_000,
            max_waiting: 512,
        }
    }
}

/// Where Consul lists agents: the instances of one service that pass their health checks.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConsulConfig {
    /// Its HTTP API.
    #[schemars(with = "String")]
    pub url: Url,
    /// The service's name. An instance's tags are its capabilities.
    pub service: String,
    /// An ACL token.
    pub token: Option<Secret>,
}

impl AgentsConfig {
    /// Checks the section against the config's upstreams.
    pub fn check(&self, policy: &Policy) -> Result<(), Flaw> {
        Flaw::unless_within(self.queue.max_wait_ms, "queue/max_wait_ms", 120_000)?;
        Flaw::unless_within(self.queue.max_waiting, "queue/max_waiting", 16_384)?;
        Flaw::unless(
            self.consul.is_none() || !self.hosts.is_empty(),
            "consul",
            "`consul` needs `hosts`",
        )?;
        for name in &self.hosts {
            AgentSpec::default()
                .host(name, &policy.upstreams)
                .map_err(|cause| Flaw::new("hosts", cause))?;
        }
        self.members.iter().try_for_each(|(name, spec)| {
            let located = spec
                .check(name)
                .and_then(|()| spec.host(name, &policy.upstreams).map(drop));
            located.map_err(|cause| Flaw::new(&format!("members/{name}"), cause))
        })
    }

    /// Refuses a capability that no agent has or could register with.
    pub fn check_capability(&self, capability: &str) -> Result<(), Flaw> {
        let mut known = self.members.values().flat_map(|spec| &spec.capabilities);
        let cause = unknown_name("capability", capability, known.clone());
        Flaw::unless(
            !self.hosts.is_empty() || known.any(|known| known == capability),
            "capability",
            cause,
        )
    }
}

impl AgentSpec {
    pub(super) fn check(&self, name: &str) -> Result<(), String> {
        let is_name =
            |name: &str| (1..=128).contains(&name.len()) && !name.contains(char::is_control);
        let mut names = self
            .capabilities
            .iter()
            .chain(self.knowledge.keys())
            .chain(self.knowledge.values());
        let checks = [
            Flaw::unless(
                is_name(name) && names.all(|it| is_name(it)),
                "",
                "names and versions have 1 to 128 bytes",
            ),
            Flaw::unless_within(self.capabilities.len() as u64, "capabilities", 256),
            Flaw::unless(
                self.knowledge.len() <= 256,
                "",
                "`knowledge` names at most 256 knowledge bases",
            ),
            Flaw::unless_within(
                self.max_concurrent,
                "max_concurrent",
                signalbox_state::MAX_FIELDS as u64,
            ),
            Flaw::unless_within(self.latency_target_ms, "latency_target_ms", 3_600_000),
            Flaw::unless_within(
                self.context_window.unwrap_or(1),
                "context_window",
                u32::MAX.into(),
            ),
        ];
        checks
            .into_iter()
            .try_for_each(|check| check.map_err(|flaw| flaw.cause))
    }

    /// Which of `upstreams` the agent lives on.
    pub(super) fn host<'u>(
        &self,
        name: &str,
        upstreams: &'u [Upstream],
    ) -> Result<&'u Upstream, String> {
        let origin = self
            .url
            .as_deref()
            .map(Url::parse)
            .transpose()
            .map_err(|error| format!("`url`: {error}"))?;
        let origin = origin.map(|url| url.origin().ascii_serialization());
        let named = self
            .upstream
            .as_deref()
            .or(origin.is_none().then_some(name));
        let reachable = || {
            upstreams
                .iter()
                .filter_map(|upstream| Some((upstream, upstream.address.as_ref()?)))
        };
        let found = reachable().find(|(upstream, address)| {
            named.is_none_or(|name| name == upstream.name)
                && origin.as_ref().is_none_or(|it| *it == address.origin)
        });
        found.map(|(upstream, _)| upstream).ok_or_else(|| {
            match named.filter(|_| origin.is_none()) {
                Some(name) => unknown_name(
                    "upstream with a URL",
                    name,
                    reachable().map(|(upstream, _)| &upstream.name),
                ),
                None => "`url` is not the address of an upstream on which this agent may live"
                    .to_owned(),
            }
        })
    }
}
