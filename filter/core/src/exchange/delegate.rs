//! Routes on which the sidecar chooses an agent, or runs the tool loop.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use signalbox_protocol::callout::{Assignment, Callout, Grounding, LOOP_PATH};
use signalbox_protocol::headers;
use signalbox_protocol::policy::{Carrier, Upstream};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::report::{Lease, Release, Service};

use super::{Exchange, Forward, HeaderEdit, Proxy};
use crate::route::Plan;
use signalbox_wire::conversation::Conversation;
use signalbox_wire::observe::rough_count;

impl Exchange {
    /// The slot that the request holds or waits for at an agent.
    pub fn lease(&self) -> Option<&Lease> {
        self.lease.as_ref()
    }

    /// Gives up the slot once the request has ended. `was_reset` says whether the upstream's
    /// connection failed.
    pub fn release(&mut self, was_reset: impl FnOnce() -> bool) -> Option<Release> {
        let (lease, record) = (self.lease.take()?, &self.record);
        let began = record.micros.first_token.unwrap_or(record.micros.total);
        let service = match record.status {
            _ if record.refused.is_some() => Service::Unknown,
            _ if was_reset() => Service::Unreachable,
            200..300 => Service::Answered(began.saturating_sub(record.micros.callout.unwrap_or(0))),
            429 | 500.. => Service::Failed,
            _ => Service::Unknown,
        };
        Some(Release { lease, service })
    }

    /// Adds what the routes that remain possible need to `callout`, and returns how much longer it
    /// may then take.
    pub(super) fn offer_delegation(
        &mut self,
        callout: &mut Callout,
        plan: &Plan<'_>,
        body: &[u8],
    ) -> u64 {
        let (mut may_loop, mut longest_wait) = (false, None);
        for target in self.possible_targets(plan, &callout.understanding) {
            match target.carrier {
                Carrier::Envoy => {}
                Carrier::Agent { wait_ms } => longest_wait = longest_wait.max(Some(wait_ms)),
                Carrier::Loop => may_loop = true,
            }
        }
        callout.digest = may_loop.then(|| blake3::hash(body).to_string());
        callout.lease = longest_wait.map(|_| RandomState::new().hash_one(self.arrived));
        self.lease = callout.lease.map(|id| Lease { id, agent: None });
        longest_wait.unwrap_or(0)
    }

    pub(super) fn forward_to_agent(
        &mut self,
        proxy: &Proxy,
        conversation: &Conversation<'_>,
        plan: &Plan<'_>,
        assignment: Option<Assignment>,
        grounding: Option<Grounding>,
    ) -> Result<Forward, Refusal> {
        let unavailable = || {
            Refusal::new(
                Cause::Unavailable,
                "this route needs the sidecar, which gave no answer",
            )
        };
        let Assignment {
            agent,
            upstream,
            window,
        } = assignment.ok_or_else(unavailable)?;
        if let Some(lease) = &mut self.lease {
            lease.agent = Some(agent);
        }
        let bundle = Arc::clone(&self.bundle);
        let host = bundle
            .policy
            .upstreams
            .get(upstream)
            .ok_or_else(unavailable)?;
        self.grants()?.upstream(&host.name)?;
        let host = Upstream {
            window: window.or(host.window),
            ..host.clone()
        };
        let model = plan
            .target()
            .and_then(|target| target.model.as_deref())
            .or(host.model.as_deref());
        self.forward(
            proxy,
            conversation,
            &Plan {
                route: plan.route,
                upstream: Some(&host),
                model,
            },
            grounding,
        )
    }

    /// The loop masks and trims each turn for the upstream that gets it, so the body goes to it
    /// unchanged.
    pub(super) fn enter_loop(
        &mut self,
        proxy: &Proxy,
        conversation: &Conversation<'_>,
        plan: &Plan<'_>,
        ticket: String,
        kb_version: Option<String>,
    ) -> Result<Forward, Refusal> {
        // Without the route, the unmasked body would go wherever the client addressed it.
        if !proxy.settings.routed.contains_key(headers::LOOP_UPSTREAM) {
            let message = "Envoy has no route to the sidecar's tool loop; apply the output of `signalbox render`";
            return Err(Refusal::new(Cause::Unavailable, message));
        }
        let text = conversation.document.text();
        self.input_estimate = rough_count(text.len());
        self.record.kb_version = kb_version;
        let is_named = plan
            .target()
            .is_some_and(|target| target.upstream.is_some());
        self.record.upstream = plan
            .upstream
            .filter(|_| is_named)
            .map(|upstream| upstream.name.clone());
        let decompressed = self.removal("content-encoding");
        let body = decompressed.is_some().then(|| text.to_owned());
        let own = [
            HeaderEdit::set(headers::UPSTREAM, headers::LOOP_UPSTREAM),
            HeaderEdit::set(headers::TICKET, ticket),
        ];
        let others = [
            self.path(Some(LOOP_PATH), false),
            self.removal("accept-encoding"),
            decompressed,
        ];
        Ok(Forward {
            body,
            headers: own
                .into_iter()
                .chain(others.into_iter().flatten())
                .collect(),
        })
    }
}
