//! One lease for each request in flight on an agent, kept in the state that replicas share.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use signalbox_protocol::report::Lease;
use signalbox_state::{Error, State};
use tracing::debug;

use super::agent::Agent;

/// A lease that its holder has not renewed for this long has ended. Holders renew each second.
const LEASE_TTL: Duration = Duration::from_secs(5);

pub struct Leases {
    /// While Redis is down, each replica keeps to the caps alone.
    state: State,
    /// The leases that this process holds and so must renew, by id, each with its agent's name.
    held: Mutex<HashMap<u64, String>>,
}

impl Leases {
    pub fn new(state: &State) -> Self {
        Self {
            state: state.or_local(),
            held: Mutex::default(),
        }
    }

    /// Takes a lease on `agent`, unless it is full.
    pub async fn try_take(&self, agent: &Agent, id: u64) -> bool {
        let cap = agent.spec.max_concurrent as usize;
        self.write(&agent.name, id, cap)
            .await
            .unwrap_or_else(|error| {
                debug!(%error, agent = agent.name, "a lease cannot be taken");
                false
            })
    }

    pub async fn delete(&self, agent: &str, id: u64) {
        if let Err(error) = self
            .state
            .delete_field(&state_key(agent), &id.to_string())
            .await
        {
            debug!(%error, agent, "a lease cannot be deleted, and is left to expire");
        }
    }

    /// How many leases `agent` has, over all replicas.
    pub async fn count(&self, agent: &str) -> usize {
        let leases = self.state.fields(&state_key(agent)).await;
        leases.map_or(0, |leases| leases.len())
    }

    pub async fn renew(&self, leases: Vec<Lease>) {
        let renewals: Vec<_> = leases
            .into_iter()
            .map(|lease| self.renew_one(lease))
            .collect();
        join_all(renewals).await;
    }

    /// Makes this process renew the lease `id`.
    pub fn hold(&self, id: u64, agent: &str) {
        self.held.lock().insert(id, agent.to_owned());
    }

    /// Stops renewing the lease `id`, and returns it if this process still held it.
    pub fn stop_holding(&self, id: u64) -> Option<Lease> {
        let agent = self.held.lock().remove(&id)?;
        Some(Lease {
            id,
            agent: Some(agent),
        })
    }

    pub async fn renew_held(&self) {
        let held = self
            .held
            .lock()
            .iter()
            .map(|(&id, agent)| Lease {
                id,
                agent: Some(agent.clone()),
            })
            .collect();
        self.renew(held).await;
    }

    async fn renew_one(&self, lease: Lease) {
        let Some(agent) = lease.agent else { return };
        // With a cap of 0, a renewal that its release has overtaken makes no new lease.
        if let Err(error) = self.write(&agent, lease.id, 0).await {
            debug!(%error, agent, "a lease cannot be renewed");
        }
    }

    /// Renews the lease, or adds it if the agent has fewer than `cap`.
    async fn write(&self, agent: &str, id: u64, cap: usize) -> Result<bool, Error> {
        let key = state_key(agent);
        self.state
            .set_field(&key, &id.to_string(), b"", LEASE_TTL, cap)
            .await
    }
}

fn state_key(agent: &str) -> String {
    format!("agent-slots:{agent}")
}
