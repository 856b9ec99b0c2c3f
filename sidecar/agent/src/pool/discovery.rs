//! Who the agents are: those in the config, those that have registered, and those in Consul.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use signalbox_protocol::policy::{Policy, Upstream};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_state::State;
use tracing::{debug, warn};

use super::agent::{Agent, Source};
use super::config::{AgentSpec, AgentsConfig, QueueConfig};
use super::consul;

const REGISTRY_KEY: &str = "agent-registry:1";
const MAX_REGISTERED: usize = 1_000;
const MAX_LEASE: Duration = Duration::from_secs(3_600);

pub struct Discovery {
    /// Holds the registrations.
    state: State,
    sources: Mutex<Sources>,
    /// Held while registrations are read, so that an older read cannot overwrite a newer one.
    registry_read: tokio::sync::Mutex<()>,
    /// Rebuilt whenever `sources` changes.
    agents: ArcSwap<Vec<Agent>>,
}

/// What the list of agents is made from.
#[derive(Default)]
struct Sources {
    config: AgentsConfig,
    upstreams: Vec<Upstream>,
    /// The upstreams on which agents from outside the config may live.
    hosts: Vec<Upstream>,
    registered: Vec<(String, AgentSpec)>,
    from_consul: Vec<(String, AgentSpec)>,
    /// What has been logged, so that it is not logged every second.
    logged_warnings: BTreeSet<String>,
    is_consul_down: bool,
}

impl Discovery {
    pub fn new(state: State) -> Self {
        Self {
            state,
            sources: Mutex::default(),
            registry_read: tokio::sync::Mutex::default(),
            agents: ArcSwap::default(),
        }
    }

    pub fn agents(&self) -> Arc<Vec<Agent>> {
        self.agents.load_full()
    }

    pub fn queue_config(&self) -> QueueConfig {
        self.sources.lock().config.queue.clone()
    }

    pub fn configure(&self, config: &AgentsConfig, policy: &Policy) {
        self.update(|sources| {
            sources.config = config.clone();
            sources.upstreams.clone_from(&policy.upstreams);
            sources.hosts = policy
                .upstreams
                .iter()
                .filter(|upstream| config.hosts.contains(&upstream.name))
                .cloned()
                .collect();
            if config.consul.is_none() {
                sources.from_consul.clear();
            }
        });
    }

    pub async fn register(
        &self,
        name: &str,
        spec: &AgentSpec,
        lease: Duration,
    ) -> Result<(), Refusal> {
        spec.check(name).map_err(invalid)?;
        if lease.is_zero() || lease > MAX_LEASE {
            let max = MAX_LEASE.as_secs();
            return Err(invalid(format!("`lease_s` must be from 1 to {max}")));
        }
        self.sources.lock().authorize_registration(name, spec)?;
        let json = serde_json::to_vec(spec).unwrap_or_default();
        let is_stored = self
            .state
            .set_field(REGISTRY_KEY, name, &json, lease, MAX_REGISTERED)
            .await
            .map_err(unavailable)?;
        if !is_stored {
            return Err(invalid(format!(
                "at most {MAX_REGISTERED} agents can register"
            )));
        }
        self.read_registrations().await;
        Ok(())
    }

    pub async fn deregister(&self, name: &str) -> Result<(), Refusal> {
        self.state
            .delete_field(REGISTRY_KEY, name)
            .await
            .map_err(unavailable)?;
        self.read_registrations().await;
        Ok(())
    }

    /// While Redis is down, the agents that were last seen stay.
    pub async fn read_registrations(&self) {
        let _in_order = self.registry_read.lock().await;
        if self.sources.lock().hosts.is_empty() {
            return;
        }
        let fields = match self.state.fields(REGISTRY_KEY).await {
            Ok(fields) => fields,
            Err(error) => {
                debug!(%error, "registrations cannot be read, so they stay as they were");
                return;
            }
        };
        let registered = fields.into_iter().filter_map(|(name, json)| {
            let spec = serde_json::from_slice(&json).ok()?;
            Some((name, spec))
        });
        self.update(|sources| sources.registered = registered.collect());
    }

    /// While Consul is down, the agents that were last seen stay.
    pub async fn read_consul(&self, client: &reqwest::Client) {
        let Some(config) = self.sources.lock().config.consul.clone() else {
            return;
        };
        let result = consul::read(client, &config).await;
        self.update(|sources| match result {
            Ok(agents) => {
                sources.from_consul = agents;
                sources.is_consul_down = false;
            }
            Err(error) => {
                if !sources.is_consul_down {
                    warn!("Consul cannot be read, so its agents stay as they were: {error}");
                }
                sources.is_consul_down = true;
            }
        });
    }

    /// Applies `change`, and rebuilds the list of agents.
    fn update(&self, change: impl FnOnce(&mut Sources)) {
        let mut sources = self.sources.lock();
        change(&mut sources);
        let (mut agents, warnings) = sources.build_agents();
        inherit_health(&mut agents, &self.agents());
        for warning in warnings.difference(&sources.logged_warnings) {
            warn!("{warning}");
        }
        sources.logged_warnings = warnings;
        self.agents.store(Arc::new(agents));
    }
}

impl Sources {
    fn authorize_registration(&self, name: &str, spec: &AgentSpec) -> Result<(), Refusal> {
        if let Err(reason) = spec.find_upstream(name, &self.hosts) {
            let message = format!("`agents.hosts` does not allow it: {reason}");
            return Err(Refusal::new(Cause::Forbidden, message));
        }
        if self.config.members.contains_key(name) {
            let message = format!("the config has an agent named `{name}`");
            return Err(Refusal::new(Cause::Forbidden, message));
        }
        Ok(())
    }

    /// The valid agents, and a warning for each other one. A name belongs to the first source that
    /// has it: the config, then a registration, then Consul.
    fn build_agents(&self) -> (Vec<Agent>, BTreeSet<String>) {
        let configured = self
            .config
            .members
            .iter()
            .map(|(name, spec)| (Source::Config, name, spec));
        let registered = self
            .registered
            .iter()
            .map(|(name, spec)| (Source::Registration, name, spec));
        let from_consul = self
            .from_consul
            .iter()
            .map(|(name, spec)| (Source::Consul, name, spec));

        let mut names = BTreeSet::new();
        let mut agents = Vec::new();
        let mut warnings = BTreeSet::new();
        for (source, name, spec) in configured.chain(registered).chain(from_consul) {
            if !names.insert(name) {
                continue;
            }
            let upstreams = match source {
                Source::Config => &self.upstreams,
                Source::Registration | Source::Consul => &self.hosts,
            };
            match Agent::new(name, spec, source, upstreams) {
                Ok(agent) => agents.push(agent),
                Err(reason) => {
                    let source = source.as_str();
                    warnings.insert(format!(
                        "the agent {name:?} from {source} is left out: {reason}"
                    ));
                }
            }
        }
        (agents, warnings)
    }
}

/// An agent keeps its health for as long as it keeps its name and its address.
fn inherit_health(agents: &mut [Agent], previous: &[Agent]) {
    let previous: HashMap<_, _> = previous.iter().map(|agent| (&agent.name, agent)).collect();
    for agent in agents {
        if let Some(same) = previous.get(&agent.name)
            && same.origin == agent.origin
        {
            agent.health = Arc::clone(&same.health);
        }
    }
}

fn invalid(message: String) -> Refusal {
    Refusal::new(Cause::InvalidRequest, message)
}

fn unavailable(error: signalbox_state::Error) -> Refusal {
    Refusal::new(Cause::Unavailable, error.to_string())
}
