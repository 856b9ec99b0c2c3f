//! The callbacks of one HTTP stream.

use std::cell::RefCell;
use std::rc::Rc;

use signalbox_protocol::policy::Mode;

use super::chat::{Chat, Chunk, Next};
use super::holder::Holder;
use super::host_ext::HostExt;
use super::scheduler::{Scheduler, SharedChat};
use crate::host::{Action, Buffer, ContextId, HeaderMap, Host};
use crate::pass;

/// One HTTP stream in one instance of the plugin, which proxy-wasm calls an HTTP context.
pub struct Stream<H> {
    context: ContextId,
    handler: Handler<H>,
}

enum Handler<H> {
    Deciding {
        scheduler: Rc<Scheduler<H>>,
        /// Absent for all other traffic.
        chat: Option<SharedChat>,
    },
    Holding(Rc<Holder<H>>),
}

impl<H: Host> Stream<H> {
    pub(super) fn deciding(context: ContextId, scheduler: Rc<Scheduler<H>>) -> Self {
        let handler = Handler::Deciding {
            scheduler,
            chat: None,
        };
        Self { context, handler }
    }

    pub(super) fn holding(context: ContextId, holder: Rc<Holder<H>>) -> Self {
        let handler = Handler::Holding(holder);
        Self { context, handler }
    }

    /// The request's headers have come.
    pub fn on_request_headers(&mut self, end_of_stream: bool) -> Action {
        match &mut self.handler {
            Handler::Holding(holder) => holder.on_request_headers(self.context, end_of_stream),
            Handler::Deciding { scheduler, chat } => {
                let Some((started, next)) = start_chat(scheduler, self.context, end_of_stream)
                else {
                    return Action::Continue;
                };
                scheduler.carry_out(chat.insert(started), next)
            }
        }
    }

    /// More of the request's body has come, and the host has buffered `size` bytes.
    pub fn on_request_body(&self, size: usize, end_of_stream: bool) -> Action {
        let Some((scheduler, chat)) = self.chat() else {
            return Action::Continue;
        };
        if chat.borrow().is_receiving() {
            scheduler.on_body_delivered();
        }
        let next = chat
            .borrow_mut()
            .on_request_body(&scheduler.worker, size, end_of_stream);
        scheduler.carry_out(chat, next)
    }

    /// The request's trailers have come. With them, no chunk of the body is marked as the last.
    pub fn on_request_trailers(&self) -> Action {
        let Handler::Deciding { scheduler, chat } = &self.handler else {
            return Action::Continue;
        };
        let host = &scheduler.worker.host;
        let mut trailers = host.headers(HeaderMap::RequestTrailers);
        host.remove_reserved_headers(HeaderMap::RequestTrailers, &mut trailers);
        let Some(chat) = chat else {
            return Action::Continue;
        };
        let next = chat.borrow_mut().on_request_end(&scheduler.worker);
        scheduler.carry_out(chat, next)
    }

    /// A call that was made from one of this stream's callbacks has ended.
    pub fn on_call_response(&self, header_count: usize, body_size: usize) {
        let Some((scheduler, chat)) = self.chat() else {
            return;
        };
        if !chat.borrow().is_pending() {
            return;
        }
        let worker = &scheduler.worker;
        let response = worker.host.call_response(header_count, body_size);
        let next = chat.borrow_mut().on_callout_response(worker, &response);
        // A body that grew from here could re-enter this stream, which the SDK has borrowed.
        let would_grow =
            matches!(&next, Next::Forward(forward) if chat.borrow().would_grow(forward));
        match next {
            Next::Forward(forward) if would_grow => scheduler.defer(chat, forward),
            next => scheduler.carry_out_and_resume(chat, next),
        }
    }

    /// The response's headers have come. A response is never paused.
    pub fn on_response_headers(&self) {
        if let Handler::Holding(holder) = &self.handler {
            holder.forget(self.context);
        } else if let Some((scheduler, chat)) = self.chat() {
            let host = &scheduler.worker.host;
            chat.borrow_mut().on_response_headers(host);
        }
    }

    /// A chunk of the response's body has come.
    pub fn on_response_body(&self, size: usize) {
        let Some((scheduler, chat)) = self.chat() else {
            return;
        };
        let host = &scheduler.worker.host;
        let chunk = chat.borrow_mut().on_response_body(host, size);
        match chunk {
            Chunk::Pass => {}
            Chunk::Replace(content) => {
                host.replace_body(Buffer::Response, size, content.as_bytes());
            }
        }
    }

    /// The stream has ended, whether or not it was answered.
    pub fn on_done(&mut self) {
        match &mut self.handler {
            Handler::Holding(holder) => holder.forget(self.context),
            Handler::Deciding { scheduler, chat } => {
                if let Some(chat) = chat.take() {
                    chat.borrow_mut().on_done(&scheduler.worker);
                }
            }
        }
    }

    fn chat(&self) -> Option<(&Scheduler<H>, &SharedChat)> {
        match &self.handler {
            Handler::Deciding { scheduler, chat } => Some((scheduler, chat.as_ref()?)),
            Handler::Holding(_) => None,
        }
    }
}

/// Removes the headers that only Signalbox may set from any request, and starts a chat if the
/// request is one.
fn start_chat(
    scheduler: &Scheduler<impl Host>,
    context: ContextId,
    end_of_stream: bool,
) -> Option<(SharedChat, Next)> {
    let worker = &scheduler.worker;
    let host = &worker.host;
    let mut headers = host.headers(HeaderMap::Request);
    let is_from_tool_loop = pass::verify(&headers, worker.proxy.token(), || host.now().as_secs());
    host.remove_reserved_headers(HeaderMap::Request, &mut headers);
    if is_from_tool_loop {
        return None;
    }

    let bundle = worker.bundle();
    let policy = bundle.as_ref().map(|bundle| &bundle.policy);
    let scope = policy.map_or(&worker.initial_scope, |policy| &policy.scope);
    let mode = policy.map_or(worker.proxy.settings.mode, |policy| policy.mode);
    let api = headers.api(scope)?;

    let mut chat = Chat::new(worker, context, api, headers, bundle);
    let next = match mode {
        Mode::Shadow => chat.start_shadowing(),
        Mode::Enforce => chat.start_enforcing(worker, end_of_stream, scheduler.can_hold_headers()),
    };
    Some((Rc::new(RefCell::new(chat)), next))
}
