//! One request's slot at an agent.

use std::sync::Arc;

use signalbox_core::tokens::DEFAULT_MEDIA_TOKENS;
use signalbox_protocol::callout::Assignment;
use signalbox_protocol::policy::{Policy, Window};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::report::{Lease, Release, Service};

use super::Fleet;
use super::member::Member;

const MAX_REPLY_RESERVE: usize = 4_096;

/// An agent, as it was when it was chosen.
pub(super) struct Choice {
    agent: String,
    upstream: String,
    context_window: Option<u64>,
}

impl Choice {
    pub fn of(member: &Member) -> Self {
        Self {
            agent: member.name.clone(),
            upstream: member.upstream.clone(),
            context_window: member.spec.context_window,
        }
    }

    pub fn assignment(&self, policy: &Policy) -> Result<Assignment, Refusal> {
        let gone = || {
            Refusal::new(
                Cause::Unavailable,
                "the agent's upstream is not in the request's bundle",
            )
        };
        let upstream = policy
            .upstreams
            .iter()
            .position(|upstream| upstream.name == self.upstream)
            .ok_or_else(gone)?;
        let usual = policy.upstreams[upstream].window;
        let window = self.context_window.map(|size| Window {
            size: size as usize,
            reply_reserve: usual
                .map_or(MAX_REPLY_RESERVE, |usual| usual.reply_reserve)
                .min(size as usize / 8),
            media_tokens: usual.map_or(DEFAULT_MEDIA_TOKENS, |usual| usual.media_tokens),
        });
        Ok(Assignment {
            agent: self.agent.clone(),
            upstream,
            window,
        })
    }
}

/// A slot that this process holds. It is renewed while it lives, and released when it is dropped.
pub struct Slot {
    fleet: Arc<Fleet>,
    lease: u64,
    choice: Choice,
    /// What the release reports.
    pub service: Service,
}

impl Slot {
    pub(super) fn new(fleet: &Arc<Fleet>, member: &Member, lease: u64) -> Self {
        fleet.held.lock().insert(lease, member.name.clone());
        Self {
            fleet: Arc::clone(fleet),
            lease,
            choice: Choice::of(member),
            service: Service::Unknown,
        }
    }

    /// Where the request goes, in the terms of `policy`.
    pub fn assignment(&self, policy: &Policy) -> Result<Assignment, Refusal> {
        self.choice.assignment(policy)
    }

    /// Leaves it to the filter to renew the slot and to release it.
    pub fn hand_over(self) {
        self.let_go();
    }

    /// Frees the slot before anything else is done.
    pub async fn release(self) {
        self.fleet
            .release(self.let_go().into_iter().collect())
            .await;
    }

    fn let_go(&self) -> Option<Release> {
        let agent = self.fleet.held.lock().remove(&self.lease)?;
        Some(Release {
            lease: Lease {
                id: self.lease,
                agent: Some(agent),
            },
            service: self.service,
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some((release, runtime)) = self
            .let_go()
            .zip(tokio::runtime::Handle::try_current().ok())
        {
            let fleet = Arc::clone(&self.fleet);
            runtime.spawn(async move { fleet.release(vec![release]).await });
        }
    }
}
