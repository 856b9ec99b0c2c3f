//! The requests that wait for an agent, in one queue for each capability.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use signalbox_protocol::understand::Priority;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::agent::Agent;
use super::permit::Permit;
use super::queue::{Departure, Queue};
use super::requirements::Need;

/// A request that waits. Dropping it tells the request that it has been shed.
pub struct Waiter {
    pub lease_id: u64,
    pub requirements: Arc<Need>,
    pub sender: oneshot::Sender<Permit>,
}

impl Waiter {
    /// Whether any of its candidates is not known to be `full`.
    fn may_find_room(&self, agents: &[Agent], full: &BTreeSet<String>) -> bool {
        // This test is implied by the next, but takes no lock and allocates nothing.
        let has_match = agents
            .iter()
            .any(|agent| !full.contains(&agent.name) && self.requirements.is_met_by(agent));
        if !has_match {
            return false;
        }
        let candidates = self.requirements.candidates(agents);
        candidates.iter().any(|agent| !full.contains(&agent.name))
    }
}

#[derive(Default)]
struct CapabilityQueue {
    waiters: Queue<Waiter>,
    last_served: Option<Instant>,
}

#[derive(Default)]
pub struct Waiters {
    /// By capability. A queue that has become empty is removed.
    queues: Mutex<BTreeMap<String, CapabilityQueue>>,
}

impl Waiters {
    pub fn is_empty(&self) -> bool {
        self.queues.lock().is_empty()
    }

    pub fn count(&self, capability: &str) -> usize {
        let queues = self.queues.lock();
        queues
            .get(capability)
            .map_or(0, |queue| queue.waiters.len())
    }

    /// Adds `waiter`, and sheds one if its queue then holds more than `capacity`.
    pub fn push(&self, priority: Priority, waiter: Waiter, capacity: usize) {
        let capability = waiter.requirements.capability().to_owned();
        let mut queues = self.queues.lock();
        let queue = queues.entry(capability).or_default();
        let shed = queue.waiters.push(priority, waiter, capacity);
        drop(shed);
    }

    pub fn remove(&self, lease_id: u64, departure: Departure) -> Option<Waiter> {
        let mut queues = self.queues.lock();
        let waiter = queues.values_mut().find_map(|queue| {
            let waiter = queue
                .waiters
                .remove(|waiter| waiter.lease_id == lease_id, departure)?;
            if departure == Departure::Served {
                queue.last_served = Some(Instant::now());
            }
            Some(waiter)
        });
        queues.retain(|_, queue| queue.waiters.len() > 0);
        waiter
    }

    /// The lease id and the requirements of the request to serve next, while the agents in `full`
    /// have no room. Capabilities that share an agent take turns.
    pub fn next(&self, agents: &[Agent], full: &BTreeSet<String>) -> Option<(u64, Arc<Need>)> {
        let queues = self.queues.lock();
        let heads = queues.values().filter_map(|queue| {
            let mut waiters = queue.waiters.in_serving_order();
            let head = waiters.find(|waiter| waiter.may_find_room(agents, full))?;
            Some((queue.last_served, head))
        });
        let (_, waiter) = heads.min_by_key(|(last_served, _)| *last_served)?;
        Some((waiter.lease_id, Arc::clone(&waiter.requirements)))
    }
}
