//! Who the agents are: those in the config, those that have registered, and those in Consul.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use signalbox_protocol::policy::{Policy, Upstream};
use signalbox_protocol::refusal::{Cause, Refusal};

use super::member::Member;
use super::{AgentSpec, AgentsConfig, Fleet, consul, slots_key};

const REGISTRY_KEY: &str = "agent-registry:1";
const MAX_REGISTERED: usize = 1_000;
const MAX_LEASE: Duration = Duration::from_secs(3_600);

/// What the roster is made from.
#[derive(Default)]
pub struct Sources {
    pub config: AgentsConfig,
    upstreams: Vec<Upstream>,
    /// The upstreams on which agents from outside the config may live.
    hosts: Vec<Upstream>,
    registered: Vec<(String, AgentSpec)>,
    from_consul: Vec<(String, AgentSpec)>,
    /// What has been logged, so that it is not logged every second.
    complaints: BTreeSet<String>,
    consul_is_down: bool,
}

fn unavailable(error: signalbox_state::Error) -> Refusal {
    Refusal::new(Cause::Unavailable, error.to_string())
}

impl Fleet {
    /// Takes on a checked config. What is known of the agents that stay is kept.
    pub fn configure(&self, config: &AgentsConfig, policy: &Policy) {
        self.amend(|sources| {
            sources.config = config.clone();
            sources.upstreams.clone_from(&policy.upstreams);
            sources.hosts = policy
                .upstreams
                .iter()
                .filter(|it| config.hosts.contains(&it.name))
                .cloned()
                .collect();
            sources.from_consul.retain(|_| config.consul.is_some());
        });
    }

    /// Registers an agent for `lease`, or renews it.
    pub async fn register(
        &self,
        name: &str,
        spec: &AgentSpec,
        lease: Duration,
    ) -> Result<(), Refusal> {
        let invalid = |why: String| Refusal::new(Cause::InvalidRequest, why);
        spec.check(name).map_err(invalid)?;
        if lease.is_zero() || lease > MAX_LEASE {
            return Err(invalid(format!(
                "`lease_s` must be from 1 to {}",
                MAX_LEASE.as_secs()
            )));
        }
        {
            let sources = self.sources.lock();
            let forbidden = |why: String| Refusal::new(Cause::Forbidden, why);
            spec.host(name, &sources.hosts)
                .map_err(|why| forbidden(format!("`agents.hosts` does not allow it: {why}")))?;
            if sources.config.members.contains_key(name) {
                return Err(forbidden(format!("the config has an agent named `{name}`")));
            }
        }
        let json = serde_json::to_vec(spec).unwrap_or_default();
        if !self
            .state
            .set_field(REGISTRY_KEY, name, &json, lease, MAX_REGISTERED)
            .await
            .map_err(unavailable)?
        {
            return Err(invalid(format!(
                "at most {MAX_REGISTERED} agents can register"
            )));
        }
        self.read_registrations().await;
        Ok(())
    }

    /// Ends a registration. Requests in flight on the agent go on.
    pub async fn deregister(&self, name: &str) -> Result<(), Refusal> {
        self.state
            .delete_field(REGISTRY_KEY, name)
            .await
            .map_err(unavailable)?;
        self.read_registrations().await;
        Ok(())
    }

    /// Each agent, with its load and what this replica has seen of it.
    pub async fn describe(&self) -> Vec<Value> {
        let mut agents = Vec::new();
        for member in self.members().iter() {
            let in_flight = self
                .slots
                .fields(&slots_key(&member.name))
                .await
                .map_or(0, |leases| leases.len());
            let latency_ms = member.health.lock().latency_ms;
            let AgentSpec {
                capabilities,
                max_concurrent,
                knowledge,
                ..
            } = &member.spec;
            let waiting = |capability: &String| {
                self.lines
                    .lock()
                    .get(capability)
                    .map_or(0, |line| line.queue.len())
            };
            agents.push(json!({
                "name": member.name, "source": member.source, "upstream": member.upstream, "capabilities": capabilities,
                "knowledge": knowledge, "in_flight": in_flight, "max_concurrent": max_concurrent,
                "waiting": capabilities.iter().map(waiting).sum::<usize>(),
                "healthy": !member.is_down() && !member.is_resting(), "latency_ms": latency_ms, "weight": member.weight(),
            }));
        }
        agents
    }

    /// While Redis is down, the agents that were last seen stay.
    pub(super) async fn read_registrations(&self) {
        let _in_order = self.reading.lock().await;
        if self.sources.lock().hosts.is_empty() {
            return;
        }
        let Ok(fields) = self.state.fields(REGISTRY_KEY).await else {
            return;
        };
        let agents = fields
            .into_iter()
            .filter_map(|(name, json)| Some((name, serde_json::from_slice(&json).ok()?)));
        self.amend(|sources| sources.registered = agents.collect());
    }

    /// While Consul is down, the agents that were last seen stay.
    pub(super) async fn read_consul(&self, client: &reqwest::Client) {
        let Some(config) = self.sources.lock().config.consul.clone() else {
            return;
        };
        let read = consul::read(client, &config).await;
        self.amend(|sources| {
            match (
                std::mem::replace(&mut sources.consul_is_down, read.is_err()),
                read,
            ) {
                (_, Ok(agents)) => sources.from_consul = agents,
                (false, Err(error)) => tracing::warn!(
                    "Consul cannot be read, so its agents stay as they were: {error}"
                ),
                (true, Err(_)) => {}
            }
        });
    }

    fn amend(&self, change: impl FnOnce(&mut Sources)) {
        let mut sources = self.sources.lock();
        change(&mut sources);
        let listed = sources
            .config
            .members
            .iter()
            .map(|(name, spec)| (name, spec, "config", &sources.upstreams));
        let found = [
            ("registration", &sources.registered),
            ("consul", &sources.from_consul),
        ];
        let hosts = &sources.hosts;
        let found = found.into_iter().flat_map(|(source, agents)| {
            agents.iter().map(move |it| (&it.0, &it.1, source, hosts))
        });
        let (before, mut members, mut complaints) = (self.members(), Vec::new(), BTreeSet::new());
        let before: HashMap<&String, &Member> =
            before.iter().map(|member| (&member.name, member)).collect();
        let mut names = BTreeSet::new();
        for (name, spec, source, hosts) in
            listed.chain(found).filter(|(name, ..)| names.insert(*name))
        {
            match Member::new(name, spec, source, hosts) {
                Ok(mut member) => {
                    if let Some(same) = before.get(name).filter(|it| it.origin == member.origin) {
                        member.health = Arc::clone(&same.health);
                    }
                    members.push(member);
                }
                Err(why) => drop(complaints.insert(format!(
                    "the agent {name:?} from {source} is left out: {why}"
                ))),
            }
        }
        complaints
            .difference(&sources.complaints)
            .for_each(|complaint| tracing::warn!("{complaint}"));
        sources.complaints = complaints;
        self.members.store(members.into());
    }
}
