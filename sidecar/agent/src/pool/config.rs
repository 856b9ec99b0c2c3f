//! The `agents:` section.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use signalbox_files::{Secret, unknown_name};
use signalbox_protocol::policy::{Policy, Upstream};
use url::Url;

use crate::error::{Flaw, check_range};

const MAX_NAME_BYTES: usize = 128;
const MAX_KNOWLEDGE_BASES: usize = 256;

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
        Self {
            upstream: None,
            url: None,
            capabilities: Vec::new(),
            max_concurrent: 16,
            latency_target_ms: 2_000,
            context_window: None,
            knowledge: BTreeMap::new(),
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
        Flaw::ensure_in_range(self.queue.max_wait_ms, "queue/max_wait_ms", 120_000)?;
        Flaw::ensure_in_range(self.queue.max_waiting, "queue/max_waiting", 16_384)?;
        if self.consul.is_some() && self.hosts.is_empty() {
            return Err(Flaw::new("consul", "`consul` needs `hosts`"));
        }
        for name in &self.hosts {
            AgentSpec::default()
                .find_upstream(name, &policy.upstreams)
                .map_err(|cause| Flaw::new("hosts", cause))?;
        }
        for (name, spec) in &self.members {
            let key = format!("members/{name}");
            spec.check(name).map_err(|cause| Flaw::new(&key, cause))?;
            spec.find_upstream(name, &policy.upstreams)
                .map_err(|cause| Flaw::new(&key, cause))?;
        }
        Ok(())
    }

    /// Refuses a capability that no agent has or could register with.
    pub fn check_capability(&self, capability: &str) -> Result<(), Flaw> {
        let known = self.members.values().flat_map(|spec| &spec.capabilities);
        let agents_may_register = !self.hosts.is_empty();
        if agents_may_register || known.clone().any(|name| name == capability) {
            return Ok(());
        }
        Err(Flaw::new(
            "capability",
            unknown_name("capability", capability, known),
        ))
    }
}

impl AgentSpec {
    /// Checks the sizes and numbers of the agent `name`.
    pub(super) fn check(&self, name: &str) -> Result<(), String> {
        let mut other_names = self
            .capabilities
            .iter()
            .chain(self.knowledge.keys())
            .chain(self.knowledge.values());
        if !is_valid_name(name) || !other_names.all(|name| is_valid_name(name)) {
            return Err(format!(
                "names and versions have 1 to {MAX_NAME_BYTES} bytes"
            ));
        }
        check_range(self.capabilities.len() as u64, "capabilities", 256)?;
        if self.knowledge.len() > MAX_KNOWLEDGE_BASES {
            return Err(format!(
                "`knowledge` names at most {MAX_KNOWLEDGE_BASES} knowledge bases"
            ));
        }
        let max_leases = signalbox_state::MAX_FIELDS as u64;
        check_range(self.max_concurrent, "max_concurrent", max_leases)?;
        check_range(self.latency_target_ms, "latency_target_ms", 3_600_000)?;
        if let Some(size) = self.context_window {
            check_range(size, "context_window", u32::MAX.into())?;
        }
        Ok(())
    }

    /// Which of `upstreams` the agent `name` lives on.
    pub(super) fn find_upstream<'u>(
        &self,
        name: &str,
        upstreams: &'u [Upstream],
    ) -> Result<&'u Upstream, String> {
        match &self.url {
            Some(url) => find_by_url(url, self.upstream.as_deref(), upstreams),
            None => find_by_name(self.upstream.as_deref().unwrap_or(name), upstreams),
        }
    }
}

fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control)
}

fn find_by_name<'u>(name: &str, upstreams: &'u [Upstream]) -> Result<&'u Upstream, String> {
    let with_url = upstreams
        .iter()
        .filter(|upstream| upstream.address.is_some());
    if let Some(upstream) = with_url.clone().find(|upstream| upstream.name == name) {
        return Ok(upstream);
    }
    let known = with_url.map(|upstream| &upstream.name);
    Err(unknown_name("upstream with a URL", name, known))
}

/// The first upstream at `url`'s origin, which must also have `name` if that is given.
fn find_by_url<'u>(
    url: &str,
    name: Option<&str>,
    upstreams: &'u [Upstream],
) -> Result<&'u Upstream, String> {
    let url = Url::parse(url).map_err(|error| format!("`url`: {error}"))?;
    let origin = url.origin().ascii_serialization();
    for upstream in upstreams {
        if let Some(address) = &upstream.address
            && address.origin == origin
            && name.is_none_or(|name| name == upstream.name)
        {
            return Ok(upstream);
        }
    }
    Err("`url` is not the address of an upstream on which this agent may live".to_owned())
}
