//! From the end of a request until it is forwarded or answered: the waits, the decision and the
//! callout.

use std::time::Duration;

use signalbox_protocol::callout::{Callout, Decision};
use signalbox_protocol::plugin::{FailurePolicy, Role};
use signalbox_protocol::refusal::{Cause, Refusal};

use super::state::State;
use super::{Chat, Next};
use crate::exchange::{Forward, HeaderEdit, Step};
use crate::host::{Buffer, HeaderMap, Host};
use crate::plugin::holder::HeldRequest;
use crate::plugin::host_ext::{CallResponse, HostExt};
use crate::plugin::worker::Worker;

/// How long a request waits for the first bundle, for its holder, or for a sign that its body can
/// be read.
const WAIT_TIMEOUT: Duration = Duration::from_secs(2);

const NO_HOLDER: &str =
    "Signalbox's reader has no holder after it: the holder is missing, or stands before the reader";
const NO_FLAG: &str = "Signalbox's role `single` needs allow_on_headers_stop_iteration: set it, \
                       or use a reader and a holder";
const NO_BUNDLE: &str = "Signalbox has no policy yet: the filter has not reached its sidecar";

impl Chat {
    /// Looks at a parked request again.
    pub fn on_tick(&mut self, worker: &Worker<impl Host>) -> Next {
        match self.state {
            State::Receiving(_) => self.check_for_withheld_body(&worker.host),
            _ => self.decide(worker),
        }
    }

    /// Takes the sidecar's answer to the callout.
    pub fn on_callout_response(
        &mut self,
        worker: &Worker<impl Host>,
        response: &CallResponse,
    ) -> Next {
        let Some(charges) = self.state.finish_call() else {
            return Next::Pause;
        };
        let Some(exchange) = &mut self.exchange else {
            return Next::Pause;
        };
        let host = &worker.host;
        let decision = read_decision(response);
        if decision.is_none() {
            worker.callout_failures.increment(host);
            let mut sidecar = worker.sidecar.borrow_mut();
            sidecar.on_callout_failed(response.status, charges);
        }

        let answered_at = host.now();
        let elapsed = answered_at.saturating_sub(self.received_at).as_micros() as u64;
        let before_callout = exchange.record.micros.filter;
        exchange.record.micros.callout = Some(elapsed.saturating_sub(before_callout));
        let step = exchange.resume(&worker.proxy, decision);
        let after_callout = host.micros_since(answered_at);
        exchange.record.micros.filter = before_callout.saturating_add(after_callout);

        if let Some(lease) = exchange.lease() {
            worker.sidecar.borrow_mut().outbox.hold(lease.clone());
        }
        self.take_step(worker, step)
    }

    /// Whether `forward` makes the body longer, and so could overflow Envoy's buffer.
    pub fn would_grow(&self, forward: &Forward) -> bool {
        let body = forward.body.as_ref();
        body.is_some_and(|body| body.len() > self.body_size())
    }

    /// Keeps `forward` until [`Self::resume_deferred`].
    pub fn defer(&mut self, forward: Forward) {
        self.state.defer(forward);
    }

    pub fn resume_deferred(&mut self) -> Next {
        self.state
            .take_deferred()
            .map_or(Next::Pause, Next::Forward)
    }

    /// Edits the headers, once any new body is in place. Returns false if Envoy has answered
    /// instead, because that body did not fit its buffer.
    pub fn finish_forwarding(&mut self, host: &impl Host, forward: Forward) -> bool {
        let Some(inbound) = self.state.forward() else {
            return false;
        };
        // This gives back the body's share. A refusal would come too late to matter.
        let _ = self.reserve_memory(0);
        let mut edits = forward.headers;
        if forward.body.is_some() || !inbound.has_content_length {
            let length = forward.body.map_or(inbound.body_size, |body| body.len());
            edits.push(HeaderEdit::set("content-length", length.to_string()));
        }
        match inbound.held {
            Some(held) => held.release(host, edits),
            None => host.edit_request_headers(&edits),
        }
        true
    }

    /// Decides a request that has come in full, or parks it until that is possible.
    pub(super) fn decide(&mut self, worker: &Worker<impl Host>) -> Next {
        let host = &worker.host;
        let State::Deciding(inbound) = &mut self.state else {
            return Next::Pause;
        };
        let body_size = inbound.body_size;
        if worker.role() == Role::Reader && inbound.held.is_none() {
            inbound.held = HeldRequest::current(host);
            if inbound.held.is_none() {
                return self.wait_for_host(host, NO_HOLDER);
            }
        }
        if self.exchange.is_none()
            && let Some(bundle) = worker.bundle()
        {
            self.open_exchange(host, bundle);
        }
        let Some(exchange) = &mut self.exchange else {
            return self.wait_for_bundle(worker);
        };

        let step = exchange.begin(&worker.proxy, host.body(Buffer::Request, body_size));
        exchange.record.micros.filter = host.micros_since(self.received_at);
        let kept_bytes = exchange.waiting_bytes();
        match self.reserve_memory(kept_bytes) {
            Ok(()) => self.take_step(worker, step),
            Err(refusal) => self.refuse(&refusal),
        }
    }

    fn take_step(&mut self, worker: &Worker<impl Host>, step: Step) -> Next {
        match step {
            Step::Forward(forward) => Next::Forward(forward),
            Step::Reply(reply) => self.answer(reply),
            Step::Call(callout, timeout_ms) => self.call_sidecar(worker, *callout, timeout_ms),
        }
    }

    fn call_sidecar(
        &mut self,
        worker: &Worker<impl Host>,
        mut callout: Callout,
        timeout_ms: u64,
    ) -> Next {
        let Some(exchange) = &self.exchange else {
            return Next::Pause;
        };
        // To Envoy, a timeout of zero means none.
        let timeout = Duration::from_millis(timeout_ms.max(1));
        let token = worker.sidecar.borrow_mut().send_callout(
            &worker.host,
            &mut callout,
            &exchange.record,
            timeout,
        );
        self.state.start_call(callout.settlement);
        match token {
            Some(token) => Next::Await(token),
            None => self.on_callout_response(worker, &CallResponse::default()),
        }
    }

    /// Without `allow_on_headers_stop_iteration`, Envoy keeps the body from a filter that holds the
    /// headers, and the request would hang.
    fn check_for_withheld_body(&mut self, host: &impl Host) -> Next {
        // With no declared length, `request.size` is the number of bytes that Envoy has received.
        host.remove_header(HeaderMap::Request, "content-length");
        if let State::Receiving(inbound) = &mut self.state {
            inbound.has_content_length = false;
        }
        let received = host.property(&["request", "size"]).unwrap_or_default();
        if received.iter().all(|byte| *byte == 0) {
            return Next::Park;
        }
        self.wait_for_host(host, NO_FLAG)
    }

    /// Waits for something that a well-configured Envoy soon does, and else refuses with `problem`.
    fn wait_for_host(&mut self, host: &impl Host, problem: &str) -> Next {
        if self.may_wait(host) {
            return Next::Park;
        }
        log::error!("{problem}");
        self.refuse(&Refusal::new(Cause::Misconfigured, problem))
    }

    /// Waits for the first bundle, and else follows the failure policy.
    fn wait_for_bundle(&mut self, worker: &Worker<impl Host>) -> Next {
        if self.may_wait(&worker.host) {
            return Next::Park;
        }
        worker.requests_without_bundle.increment(&worker.host);
        match worker.proxy.settings.on_failure {
            FailurePolicy::Closed => self.refuse(&Refusal::new(Cause::Unavailable, NO_BUNDLE)),
            FailurePolicy::Open => Next::Forward(Forward::default()),
        }
    }

    fn may_wait(&self, host: &impl Host) -> bool {
        host.now().saturating_sub(self.received_at) < WAIT_TIMEOUT
    }
}

fn read_decision(response: &CallResponse) -> Option<Decision> {
    if response.status != 200 {
        return None;
    }
    serde_json::from_slice(&response.body).ok()
}
