//! The callbacks of one HTTP stream in a deciding instance.

use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, BufferType};
use signalbox_protocol::callout::Skipped;
use signalbox_protocol::headers;
use signalbox_protocol::plugin::Role;
use signalbox_protocol::policy::Mode;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_wire::observe::Observer;

use crate::chat::{Chat, Next, Phase};
use crate::holder::Address;
use crate::host::{self, CallResponse};
use crate::worker::Worker;

const BUFFER_OVERFLOW: &str = "the request, with any prompt and passages that Signalbox adds, is larger than Envoy's \
                               buffer; raise per_connection_buffer_limit_bytes as `signalbox render` does";

pub struct Stream {
    context: u32,
    worker: Rc<Worker>,
    /// Absent for all other traffic.
    chat: Option<Rc<Chat>>,
    /// In shadow mode, a copy of the body that went by, or why it was not kept.
    shadowed: Option<Result<Vec<u8>, Refusal>>,
    reply: ReplyState,
}

enum ReplyState {
    Awaited,
    Observed(Observer),
    /// Envoy's own error, which gets this body.
    Reworded(String),
    Ignored,
}

impl Stream {
    pub fn new(context: u32, worker: Rc<Worker>) -> Self {
        Self {
            context,
            worker,
            chat: None,
            shadowed: None,
            reply: ReplyState::Awaited,
        }
    }

    /// The chat, while its body is being buffered.
    fn reading(&self) -> Option<&Rc<Chat>> {
        self.chat
            .as_ref()
            .filter(|chat| chat.phase.get() == Phase::Reading)
    }

    /// What to tell Envoy of data that no chat is reading.
    fn pass(&self) -> Action {
        if self
            .chat
            .as_ref()
            .is_some_and(|chat| chat.phase.get() == Phase::Answered)
        {
            Action::Pause
        } else {
            Action::Continue
        }
    }
}

impl From<Next> for Action {
    fn from(next: Next) -> Self {
        if matches!(next, Next::Release) {
            Self::Continue
        } else {
            Self::Pause
        }
    }
}

impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, _: usize, end_of_stream: bool) -> Action {
        let Some(head) = host::clean_request_head(self.worker.proxy.token()) else {
            return Action::Continue;
        };
        let (bundle, settings) = (self.worker.bundle(), &self.worker.proxy.settings);
        let (scope, mode) = match &bundle {
            Some(bundle) => (&bundle.policy.scope, bundle.policy.mode),
            None => (&self.worker.first_scope, settings.mode),
        };
        let Some(api) = head.api(scope) else {
            return Action::Continue;
        };
        let chat = self
            .chat
            .insert(Chat::new(self.context, Rc::clone(&self.worker), api, head));
        bundle.into_iter().for_each(|bundle| chat.open(bundle));
        if mode == Mode::Shadow {
            chat.phase.set(Phase::Forwarded);
            self.shadowed = Some(chat.keep(0).map(|()| Vec::new()));
            return Action::Continue;
        }
        if !chat.admit(0) {
            return Action::Pause;
        }
        if end_of_stream {
            return chat
                .refuse(&Refusal::new(
                    Cause::InvalidRequest,
                    "the request has no body",
                ))
                .into();
        }
        if settings.role == Role::Reader {
            Address::request_hold();
            return Action::Continue;
        }
        if !self.worker.can_hold_headers.get() {
            self.worker.park(chat);
        }
        Action::Pause
    }

    fn on_http_request_body(&mut self, size: usize, end_of_stream: bool) -> Action {
        if let Some((chat, shadowed)) = self.chat.as_ref().zip(self.shadowed.as_mut())
            && let Ok(copy) = shadowed
        {
            let total = copy.len().saturating_add(size);
            match chat
                .with_exchange(|exchange| exchange.admit(total))
                .unwrap_or(Ok(()))
                .and_then(|()| chat.keep(total))
            {
                Ok(()) => copy.append(&mut host::read(BufferType::HttpRequestBody, size)),
                Err(refusal) => *shadowed = Err(refusal),
            }
        }
        let Some(chat) = self.reading() else {
            return self.pass();
        };
        if !self.worker.can_hold_headers.replace(true) {
            self.worker.unpark_readers();
        }
        if chat.admit(size) && end_of_stream {
            chat.on_complete().into()
        } else {
            Action::Pause
        }
    }

    /// With trailers, no chunk of the body is marked as the last.
    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        host::clean_request_trailers();
        self.reading()
            .map_or_else(|| self.pass(), |chat| chat.on_complete().into())
    }

    fn on_http_response_headers(&mut self, _: usize, _: bool) -> Action {
        let Some(chat) = &self.chat else {
            return Action::Continue;
        };
        let status = host::parse_status(&host::response_header(":status"));
        let was_forwarded = chat.phase.get() == Phase::Forwarded;
        let is_overflow = || {
            host::property(&["response", "code_details"])
                .is_some_and(|why| why == b"request_payload_too_large")
        };
        self.reply = match status {
            200..300 if was_forwarded => ReplyState::Observed(Observer::default()),
            413 if self.shadowed.is_none() && is_overflow() => {
                let reply = chat.word(&Refusal::new(Cause::TooLarge, BUFFER_OVERFLOW));
                reply
                    .headers
                    .iter()
                    .for_each(|(name, value)| host::set_response_header(name, value));
                host::set_response_header("content-length", &reply.body.len().to_string());
                ReplyState::Reworded(reply.body)
            }
            _ => ReplyState::Ignored,
        };
        if !was_forwarded {
            chat.phase.set(Phase::Answered);
        }
        let has_policy = chat.with_exchange(|exchange| {
            exchange.record.status = status;
            exchange
                .client_headers()
                .for_each(|(name, value)| host::set_response_header(name, &value));
        });
        if has_policy.is_none() && was_forwarded && self.shadowed.is_none() {
            host::set_response_header(headers::DEGRADED, Skipped::Policy.as_str());
        }
        Action::Continue
    }

    fn on_http_response_body(&mut self, size: usize, _: bool) -> Action {
        match (&mut self.reply, &self.chat) {
            (ReplyState::Observed(observer), Some(chat)) => {
                let was_silent = !observer.has_seen_text();
                observer.feed(&host::read(BufferType::HttpResponseBody, size));
                if was_silent && observer.has_seen_text() {
                    chat.with_exchange(|exchange| {
                        exchange.record.micros.first_token =
                            Some(host::micros_since(chat.since.get()))
                    });
                }
            }
            (ReplyState::Reworded(body), _) => host::replace(
                BufferType::HttpResponseBody,
                size,
                std::mem::take(body).as_bytes(),
            ),
            _ => {}
        }
        Action::Continue
    }
}

impl Context for Stream {
    fn on_http_call_response(&mut self, _: u32, header_count: usize, body_size: usize, _: usize) {
        let Some(chat) = self.chat.as_ref().filter(|chat| chat.is_unanswered()) else {
            return;
        };
        if chat.on_decision(&CallResponse::read(header_count, body_size)) {
            self.worker.wake(chat);
        } else if matches!(chat.deliver(), Next::Release) {
            host::resume_request();
        }
    }

    fn on_done(&mut self) -> bool {
        let Some(chat) = self.chat.take() else {
            return true;
        };
        let Some(mut exchange) = chat.exchange.take() else {
            return true;
        };
        exchange.record.micros.total = host::micros_since(chat.since.get());
        if let Some(shadowed) = self.shadowed.take() {
            // Only now, so that the request was not delayed.
            match shadowed {
                Ok(body) => drop(exchange.begin(&self.worker.proxy, body)),
                Err(refusal) => drop(exchange.refuse(&refusal)),
            }
            exchange.record.shadow = true;
        }
        let observer = match std::mem::replace(&mut self.reply, ReplyState::Ignored) {
            ReplyState::Observed(observer) => Some(observer),
            // The client left before the reply began, but the model was sent the prompt.
            ReplyState::Awaited if chat.phase.get() == Phase::Forwarded => {
                Some(Observer::default())
            }
            _ => None,
        };
        exchange.record.usage =
            observer.map(|observer| observer.finish(|| exchange.input_estimate()));
        let is_charged = exchange.is_metered() && !exchange.record.shadow;
        let was_reset = || {
            host::property(&["response", "code_details"])
                .is_some_and(|why| why.starts_with(b"upstream_reset"))
        };
        let release = exchange
            .release(was_reset)
            .filter(|_| !exchange.record.shadow);
        let outbox = &mut self.worker.link.borrow_mut().outbox;
        release
            .into_iter()
            .for_each(|release| outbox.release(release));
        outbox.push(exchange.record, is_charged);
        true
    }
}
