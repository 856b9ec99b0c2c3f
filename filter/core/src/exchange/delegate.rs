//! Routes on which the sidecar chooses an agent, or runs the tool loop.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use signalbox_protocol::callout::{Assignment, Callout, Grounding, LOOP_PATH};
use signalbox_protocol::headers;
use signalbox_protocol::policy::{Carrier, Upstream};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::report::{Lease, Release, Service};
use signalbox_wire::conversation::Conversation;
use signalbox_wire::observe::rough_count;

use super::{Exchange, Forward, HeaderEdit, Proxy};
use crate::route::Plan;

const NO_LOOP_ROUTE: &str =
    "Envoy has no route to the sidecar's tool loop; apply the output of `signalbox render`";

impl Exchange {
    /// The lease that the request holds or waits for at an agent.
    pub(crate) fn lease(&self) -> Option<&Lease> {
        self.lease.as_ref()
    }

    /// Gives up the lease once the request has ended. `was_reset` says whether the upstream's
    /// connection failed.
    pub(crate) fn release(&mut self, was_reset: impl FnOnce() -> bool) -> Option<Release> {
        let lease = self.lease.take()?;
        let service = self.agent_outcome(was_reset);
        Some(Release { lease, service })
    }

    fn agent_outcome(&self, was_reset: impl FnOnce() -> bool) -> Service {
        if self.record.refused.is_some() {
            return Service::Unknown;
        }
        if was_reset() {
            return Service::Unreachable;
        }
        match self.record.status {
            200..300 => {
                let micros = self.record.micros;
                let began = micros.first_token.unwrap_or(micros.total);
                Service::Answered(began.saturating_sub(micros.callout.unwrap_or(0)))
            }
            429 | 500.. => Service::Failed,
            _ => Service::Unknown,
        }
    }

    /// Adds what the routes that remain possible need to `callout`, and returns how many
    /// milliseconds longer it may then take.
    pub(super) fn offer_delegation(
        &mut self,
        callout: &mut Callout,
        plan: &Plan<'_>,
        body: &[u8],
    ) -> u64 {
        let mut may_loop = false;
        let mut agent_wait_ms = None;
        for target in self.possible_targets(plan, &callout.understanding) {
            match target.carrier {
                Carrier::Envoy => {}
                Carrier::Agent { wait_ms } => agent_wait_ms = agent_wait_ms.max(Some(wait_ms)),
                Carrier::Loop => may_loop = true,
            }
        }
        if may_loop {
            callout.digest = Some(blake3::hash(body).to_string());
        }
        if agent_wait_ms.is_some() {
            let id = RandomState::new().hash_one(self.arrived_at);
            callout.lease = Some(id);
            self.lease = Some(Lease { id, agent: None });
        }
        agent_wait_ms.unwrap_or(0)
    }

    pub(super) fn forward_to_agent(
        &mut self,
        proxy: &Proxy,
        conversation: &Conversation<'_>,
        plan: &Plan<'_>,
        assignment: Option<Assignment>,
        grounding: Option<Grounding>,
    ) -> Result<Forward, Refusal> {
        let assignment = assignment.ok_or_else(no_assignment)?;
        if let Some(lease) = &mut self.lease {
            lease.agent = Some(assignment.agent);
        }
        let bundle = Arc::clone(&self.bundle);
        let upstream = bundle.policy.upstreams.get(assignment.upstream);
        let upstream = upstream.ok_or_else(no_assignment)?;
        self.grants()?.upstream(&upstream.name)?;
        let upstream = Upstream {
            window: assignment.window.or(upstream.window),
            ..upstream.clone()
        };
        let route_model = plan.target().and_then(|target| target.model.as_deref());
        let plan = Plan {
            route: plan.route,
            upstream: Some(&upstream),
            model: route_model.or(upstream.model.as_deref()),
        };
        self.forward(proxy, conversation, &plan, grounding)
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
            return Err(Refusal::new(Cause::Unavailable, NO_LOOP_ROUTE));
        }
        let text = conversation.document.text();
        self.input_estimate = rough_count(text.len());
        self.record.kb_version = kb_version;
        let names_upstream = plan.target().and_then(|target| target.upstream).is_some();
        let upstream = plan.upstream.filter(|_| names_upstream);
        self.record.upstream = upstream.map(|upstream| upstream.name.clone());

        let decompression = self.removal("content-encoding");
        let body = decompression.is_some().then(|| text.to_owned());
        let edits = [
            Some(HeaderEdit::set(headers::UPSTREAM, headers::LOOP_UPSTREAM)),
            Some(HeaderEdit::set(headers::TICKET, ticket)),
            self.path_edit(Some(LOOP_PATH), false),
            self.removal("accept-encoding"),
            decompression,
        ];
        let headers = edits.into_iter().flatten().collect();
        Ok(Forward { body, headers })
    }
}

fn no_assignment() -> Refusal {
    Refusal::new(
        Cause::Unavailable,
        "this route needs the sidecar, which gave no answer",
    )
}
