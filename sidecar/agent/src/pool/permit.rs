//! One request's right to use an agent.

use std::sync::Arc;

use signalbox_protocol::callout::Assignment;
use signalbox_protocol::policy::Policy;
use signalbox_protocol::refusal::Refusal;
use signalbox_protocol::report::{Release, Service};
use tokio::runtime::Handle;

use super::Fleet;
use super::agent::{Agent, ChosenAgent};

/// A lease that this process holds. It is renewed while it lives, and released when it is dropped.
pub struct Permit {
    pool: Arc<Fleet>,
    lease_id: u64,
    agent: ChosenAgent,
    /// How the agent did, which the release reports.
    pub(crate) outcome: Service,
}

impl Permit {
    pub(super) fn new(pool: &Arc<Fleet>, agent: &Agent, lease_id: u64) -> Self {
        pool.leases.hold(lease_id, &agent.name);
        Self {
            pool: Arc::clone(pool),
            lease_id,
            agent: ChosenAgent::new(agent),
            outcome: Service::Unknown,
        }
    }

    /// Where the request goes, in the terms of `policy`.
    pub fn assignment(&self, policy: &Policy) -> Result<Assignment, Refusal> {
        self.agent.assignment(policy)
    }

    /// Leaves it to the filter to renew the lease and to release it.
    pub fn hand_over(self) {
        self.pool.leases.stop_holding(self.lease_id);
    }

    /// Ends the lease before anything else is done.
    pub async fn release(self) {
        if let Some(release) = self.take_release() {
            self.pool.release(vec![release]).await;
        }
    }

    /// `None` once the lease has been released or handed over.
    fn take_release(&self) -> Option<Release> {
        let lease = self.pool.leases.stop_holding(self.lease_id)?;
        Some(Release {
            lease,
            service: self.outcome,
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(release) = self.take_release()
            && let Ok(runtime) = Handle::try_current()
        {
            let pool = Arc::clone(&self.pool);
            runtime.spawn(async move { pool.release(vec![release]).await });
        }
    }
}
