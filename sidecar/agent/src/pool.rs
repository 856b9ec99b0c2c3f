//! Gives each request a permit to use an agent that has the capability, or a place in a queue until
//! one is free.
//!
//! Permits are leases in the state, so that replicas share each agent's cap. Health and queues are
//! each replica's own.

mod agent;
mod background;
mod config;
mod consul;
mod discovery;
mod health;
mod leases;
mod permit;
mod queue;
mod requirements;
mod waiters;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::DropGuard;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use signalbox_protocol::callout::Assignment;
use signalbox_protocol::policy::Policy;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::report::{Lease, Release};
use signalbox_protocol::understand::Priority;
use signalbox_state::State;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout};

use self::agent::{Agent, ChosenAgent};
pub use self::config::{AgentSpec, AgentsConfig};
use self::discovery::Discovery;
use self::leases::Leases;
pub use self::permit::Permit;
use self::queue::Departure;
pub use self::requirements::Need;
use self::waiters::{Waiter, Waiters};
use crate::metrics;

/// The agents, their leases, and the requests that wait for one.
pub struct Fleet {
    discovery: Discovery,
    leases: Leases,
    waiters: Waiters,
    /// Wakes the dispatcher when a request starts to wait, or a lease ends.
    changed: Arc<Notify>,
}

impl Fleet {
    /// A pool with no agents yet. Its background work ends with it.
    pub fn new(state: State) -> Result<Arc<Self>, reqwest::Error> {
        let consul_client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        let pool = Arc::new(Self {
            leases: Leases::new(&state),
            discovery: Discovery::new(state),
            waiters: Waiters::default(),
            changed: Arc::default(),
        });
        background::spawn(&pool, consul_client);
        Ok(pool)
    }

    /// Takes on a checked config. What is known of the agents that stay is kept.
    pub fn configure(&self, config: &AgentsConfig, policy: &Policy) {
        self.discovery.configure(config, policy);
    }

    /// Registers an agent for `lease`, or renews it.
    pub async fn register(
        &self,
        name: &str,
        spec: &AgentSpec,
        lease: Duration,
    ) -> Result<(), Refusal> {
        self.discovery.register(name, spec, lease).await
    }

    /// Ends a registration. Requests in flight on the agent go on.
    pub async fn deregister(&self, name: &str) -> Result<(), Refusal> {
        self.discovery.deregister(name).await
    }

    /// Each agent, with its load and what this replica has seen of it.
    pub async fn describe(&self) -> Vec<Value> {
        let mut descriptions = Vec::new();
        for agent in self.discovery.agents().iter() {
            let in_flight = self.leases.count(&agent.name).await;
            let latency_ms = agent.health.latency_ms();
            let capabilities = &agent.spec.capabilities;
            let waiting: usize = capabilities
                .iter()
                .map(|name| self.waiters.count(name))
                .sum();
            descriptions.push(json!({
                "name": agent.name,
                "source": agent.source.as_str(),
                "upstream": agent.upstream,
                "capabilities": capabilities,
                "knowledge": agent.spec.knowledge,
                "in_flight": in_flight,
                "max_concurrent": agent.spec.max_concurrent,
                "waiting": waiting,
                "healthy": !agent.health.is_down() && !agent.health.is_ejected(),
                "latency_ms": latency_ms,
                "weight": agent.weight(),
            }));
        }
        descriptions
    }

    /// Whether any agent that is up meets `requirements`, be it full or not.
    pub(crate) fn has_candidate(&self, requirements: &Need) -> bool {
        !requirements.candidates(&self.discovery.agents()).is_empty()
    }

    /// The version of the knowledge base `base` to search: `current`, unless no agent has moved to
    /// it yet.
    pub fn version_for(&self, requirements: &Need, base: &str, current: &str) -> String {
        let agents = self.discovery.agents();
        let mut agents_by_version = BTreeMap::<&str, usize>::new();
        for agent in requirements.candidates(&agents) {
            let version = agent.knowledge_version(base).unwrap_or(current);
            *agents_by_version.entry(version).or_default() += 1;
        }
        let best = agents_by_version
            .into_iter()
            .max_by_key(|&(version, count)| (version == current, count));
        best.map_or(current, |(version, _)| version).to_owned()
    }

    /// The agent that a request would most likely get, without taking a permit.
    pub fn preview(&self, requirements: &Need, policy: &Policy) -> Result<Assignment, Refusal> {
        let agents = self.discovery.agents();
        let best = requirements
            .candidates(&agents)
            .into_iter()
            .max_by(|a, b| a.weight().total_cmp(&b.weight()))
            .ok_or_else(|| requirements.unmet())?;
        ChosenAgent::new(best).assignment(policy)
    }

    /// A permit under the lease `lease_id`, after a bounded wait.
    pub async fn acquire(
        self: &Arc<Self>,
        requirements: Need,
        priority: Priority,
        lease_id: u64,
    ) -> Result<Permit, Refusal> {
        let requirements = Arc::new(requirements);
        let started = Instant::now();
        let agents = self.discovery.agents();
        if !agents.iter().any(|agent| requirements.is_met_by(agent)) {
            return Err(requirements.unmet());
        }
        let mut permit = None;
        // A new request must not overtake those that wait.
        if self.waiters.is_empty() {
            permit = self
                .try_acquire(&requirements, &agents, lease_id, &mut BTreeSet::new())
                .await;
        }
        if permit.is_none() {
            permit = self.wait(&requirements, priority, lease_id).await;
        }

        let capability = requirements.capability();
        let labels = [capability, priority.as_str()];
        let Some(permit) = permit else {
            metrics::SHED.with_label_values(&labels).inc();
            let message = format!("every agent with the capability `{capability}` is busy or down");
            return Err(Refusal::new(Cause::Unavailable, message));
        };
        metrics::WAIT
            .with_label_values(&labels)
            .observe(started.elapsed().as_secs_f64());
        Ok(permit)
    }

    /// Tries the candidates in a weighted random order, and adds those that have no room to `full`.
    async fn try_acquire(
        self: &Arc<Self>,
        requirements: &Need,
        agents: &[Agent],
        lease_id: u64,
        full: &mut BTreeSet<String>,
    ) -> Option<Permit> {
        let mut candidates = requirements.candidates(agents);
        candidates.retain(|agent| !full.contains(&agent.name));
        for agent in agent::weighted_shuffle(candidates) {
            if self.leases.try_take(agent, lease_id).await {
                return Some(Permit::new(self, agent, lease_id));
            }
            full.insert(agent.name.clone());
        }
        None
    }

    /// Queues for a permit. Returns `None` if the request is shed, or has waited too long.
    async fn wait(
        &self,
        requirements: &Arc<Need>,
        priority: Priority,
        lease_id: u64,
    ) -> Option<Permit> {
        let limits = self.discovery.queue_config();
        let (sender, receiver) = oneshot::channel();
        let waiter = Waiter {
            lease_id,
            requirements: Arc::clone(requirements),
            sender,
        };
        let _leave_queue = DropGuard::new(&self.waiters, |waiters| {
            waiters.remove(lease_id, Departure::Cancelled);
        });
        self.waiters
            .push(priority, waiter, limits.max_waiting as usize);
        self.changed.notify_one();
        let max_wait = Duration::from_millis(limits.max_wait_ms);
        timeout(max_wait, receiver).await.ok()?.ok()
    }

    /// Gives permits to waiting requests until no agent has room for any of them.
    async fn serve_waiters(self: &Arc<Self>) {
        let agents = self.discovery.agents();
        let mut full = BTreeSet::new();
        while let Some((lease_id, requirements)) = self.waiters.next(&agents, &full) {
            if let Some(permit) = self
                .try_acquire(&requirements, &agents, lease_id, &mut full)
                .await
                && let Some(waiter) = self.waiters.remove(lease_id, Departure::Served)
            {
                // A permit that nobody receives is released as it is dropped.
                let _ = waiter.sender.send(permit);
            }
        }
    }

    /// Ends leases, and learns how their agents did.
    pub async fn release(&self, releases: Vec<Release>) {
        let agents = self.discovery.agents();
        // Health comes first, so that no permit for a dead agent is given out again.
        for release in &releases {
            let name = release.lease.agent.as_ref();
            if let Some(agent) = agents.iter().find(|agent| name == Some(&agent.name)) {
                agent.observe(release.service);
            }
        }
        for release in releases {
            self.end_lease(release.lease, &agents).await;
            self.changed.notify_one();
        }
    }

    async fn end_lease(&self, lease: Lease, agents: &[Agent]) {
        if let Some(agent) = &lease.agent {
            self.leases.delete(agent, lease.id).await;
            return;
        }
        let was_waiting = self
            .waiters
            .remove(lease.id, Departure::Cancelled)
            .is_some();
        if !was_waiting {
            // The client left while the answer that named its agent was on the way.
            for agent in agents {
                self.leases.delete(&agent.name, lease.id).await;
            }
        }
    }

    /// Keeps leases from expiring.
    pub async fn renew(&self, leases: Vec<Lease>) {
        self.leases.renew(leases).await;
    }
}
