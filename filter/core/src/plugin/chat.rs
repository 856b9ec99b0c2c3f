//! One chat request, from its headers to its record, as a state machine.
//!
//! Each event moves the request's [`State`] and returns a [`Next`] for the scheduler to carry out.
//! Nothing here replaces a body or sends a response, so no host call re-enters the plugin while a
//! [`Chat`] is borrowed.
//!
//! This file receives the request, `decide` takes it until it is forwarded or answered, and
//! `respond` takes it from there.

mod decide;
mod respond;
mod response;
mod state;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use signalbox_protocol::plugin::Role;
use signalbox_protocol::policy::Api;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_wire::reply::Reply;

pub use self::response::Chunk;
use self::state::{Inbound, State};
use super::holder;
use super::host_ext::HostExt;
use super::memory::Reservation;
use super::worker::Worker;
use crate::bundle::Bundle;
use crate::exchange::{Exchange, Forward};
use crate::head::Head;
use crate::host::{Buffer, CallToken, ContextId, Host};

/// What must happen to a request after an event.
pub enum Next {
    /// Let the data that has just come go on.
    Continue,
    /// Keep the request paused.
    Pause,
    /// Keep it paused, and call [`Chat::on_tick`] on the next tick.
    Park,
    /// Keep it paused until this callout is answered.
    Await(CallToken),
    /// Put any new body in place, then call [`Chat::finish_forwarding`].
    Forward(Forward),
    /// Send this response.
    Respond(Reply),
}

/// One chat request. Its fields are those that outlive any one state.
pub struct Chat {
    pub context: ContextId,
    api: Api,
    state: State,
    /// Absent until there is a bundle.
    exchange: Option<Exchange>,
    /// In shadow mode, a copy of the body that went by, or why it was not kept. The body can go on
    /// arriving after the response has begun.
    shadow_copy: Option<Result<Vec<u8>, Refusal>>,
    /// When the request's last byte came, or until then its headers.
    received_at: Duration,
    headers_size: usize,
    memory: Reservation,
}

impl Chat {
    /// A request whose headers have come. It keeps `bundle` to its end.
    pub fn new(
        worker: &Worker<impl Host>,
        context: ContextId,
        api: Api,
        headers: Head,
        bundle: Option<Arc<Bundle>>,
    ) -> Self {
        let has_content_length =
            worker.role() == Role::Single && headers.contains("content-length");
        let mut chat = Self {
            context,
            api,
            exchange: None,
            shadow_copy: None,
            received_at: worker.host.now(),
            headers_size: headers.size(),
            memory: worker.memory.reservation(),
            state: State::Receiving(Inbound {
                headers,
                body_size: 0,
                has_content_length,
                held: None,
            }),
        };
        if let Some(bundle) = bundle {
            chat.open_exchange(&worker.host, bundle);
        }
        chat
    }

    /// Whether Envoy is buffering the body.
    pub fn is_receiving(&self) -> bool {
        matches!(self.state, State::Receiving(_))
    }

    /// Whether the request has been neither forwarded nor answered.
    pub fn is_pending(&self) -> bool {
        self.state.inbound().is_some()
    }

    /// The size of the body that Envoy holds for a pending request.
    pub fn body_size(&self) -> usize {
        self.state
            .inbound()
            .map_or_default(|inbound| inbound.body_size)
    }

    /// Lets the request go by untouched, to be decided from a copy once it has ended.
    pub fn start_shadowing(&mut self) -> Next {
        self.state = State::Forwarded;
        self.shadow_copy = Some(self.reserve_memory(0).map(|()| Vec::new()));
        Next::Continue
    }

    /// Refuses what the headers alone rule out, and else has them held. `can_hold_headers` says
    /// whether Envoy is known to deliver a body meanwhile.
    pub fn start_enforcing(
        &mut self,
        worker: &Worker<impl Host>,
        end_of_stream: bool,
        can_hold_headers: bool,
    ) -> Next {
        if let Err(refusal) = self.admit(0, 0) {
            return self.refuse(&refusal);
        }
        if end_of_stream {
            let refusal = Refusal::new(Cause::InvalidRequest, "the request has no body");
            return self.refuse(&refusal);
        }
        if worker.role() == Role::Reader {
            holder::request_hold(&worker.host);
            return Next::Continue;
        }
        if can_hold_headers {
            Next::Pause
        } else {
            Next::Park
        }
    }

    /// `size` counts all that Envoy has buffered: the whole body so far, or in shadow mode one
    /// chunk.
    pub fn on_request_body(
        &mut self,
        worker: &Worker<impl Host>,
        size: usize,
        end_of_stream: bool,
    ) -> Next {
        let State::Receiving(inbound) = &mut self.state else {
            self.extend_shadow_copy(&worker.host, size);
            return self.pass_unless_answered();
        };
        inbound.body_size = size;
        // The body is in Envoy's buffer, and so takes none of the VM's memory.
        if let Err(refusal) = self.admit(size, 0) {
            return self.refuse(&refusal);
        }
        if end_of_stream {
            self.on_request_end(worker)
        } else {
            Next::Pause
        }
    }

    /// All of the request has come.
    pub fn on_request_end(&mut self, worker: &Worker<impl Host>) -> Next {
        if !self.is_receiving() {
            return self.pass_unless_answered();
        }
        self.state.finish_receiving();
        self.received_at = worker.host.now();
        self.decide(worker)
    }

    /// No more of a request that has been answered may reach the upstream.
    fn pass_unless_answered(&self) -> Next {
        if self.is_pending() || self.state.was_forwarded() {
            Next::Continue
        } else {
            Next::Pause
        }
    }

    fn extend_shadow_copy(&mut self, host: &impl Host, chunk_size: usize) {
        let Some(Ok(copy)) = &self.shadow_copy else {
            return;
        };
        let size = copy.len().saturating_add(chunk_size);
        if let Err(refusal) = self.admit(size, size) {
            self.shadow_copy = Some(Err(refusal));
        } else if let Some(Ok(copy)) = &mut self.shadow_copy {
            copy.append(&mut host.body(Buffer::Request, chunk_size));
        }
    }

    /// Binds the request to `bundle`.
    fn open_exchange(&mut self, host: &impl Host, bundle: Arc<Bundle>) {
        let (State::Receiving(inbound) | State::Deciding(inbound)) = &mut self.state else {
            return;
        };
        let headers = mem::take(&mut inbound.headers);
        let caller = headers.caller(&bundle.policy, |path| host.property(path));
        let now = self.received_at.as_secs();
        self.exchange = Some(Exchange::new(bundle, self.api, headers, caller, now));
    }

    /// Checks a request that has sent `body_size` bytes so far, of which the VM keeps `kept_bytes`.
    fn admit(&mut self, body_size: usize, kept_bytes: usize) -> Result<(), Refusal> {
        if let Some(exchange) = &self.exchange {
            exchange.admit(body_size)?;
        }
        self.reserve_memory(kept_bytes)
    }

    /// Accounts for the headers, and for `body_bytes` that stay in the VM beyond this callback.
    fn reserve_memory(&mut self, body_bytes: usize) -> Result<(), Refusal> {
        self.memory
            .resize(self.headers_size.saturating_add(body_bytes))
    }

    fn refuse(&mut self, refusal: &Refusal) -> Next {
        let reply = self.record_refusal(refusal);
        self.answer(reply)
    }

    /// Records `refusal`, and renders it for the caller's API.
    fn record_refusal(&mut self, refusal: &Refusal) -> Reply {
        match &mut self.exchange {
            Some(exchange) => exchange.refuse(refusal),
            None => Reply::refusal(self.api, refusal),
        }
    }

    fn answer(&mut self, reply: Reply) -> Next {
        self.state = State::Answered;
        Next::Respond(reply)
    }
}
