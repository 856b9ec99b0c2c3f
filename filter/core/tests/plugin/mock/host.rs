//! The host calls, as one filter in the mock's chain sees them.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};
use std::time::Duration;

use signalbox_core::head::Head;
use signalbox_core::host::{Buffer, CallToken, ContextId, CounterId, HeaderMap, Host, QueueId};
use signalbox_protocol::TOKEN_VARIABLE;
use signalbox_wire::reply::Reply;

use super::TICK;
use super::state::{
    Call, Callback, Deferred, Message, Queue, State, Streams, TOKEN, UPSTREAM_KEY, locate, respond,
};

pub struct MockHost {
    /// The position in the chain.
    pub filter: usize,
    pub state: Rc<RefCell<State>>,
    pub streams: Weak<Streams>,
}

impl MockHost {
    fn call(&self, name: &'static str) -> RefMut<'_, State> {
        let mut state = self.state.borrow_mut();
        state.host_calls.push(name);
        state
    }

    fn map(&self, name: &'static str, map: HeaderMap) -> RefMut<'_, Head> {
        RefMut::map(self.call(name), |state| match map {
            HeaderMap::Request => {
                let request = state.request();
                let is_held = request.headers_at == self.filter && request.response.is_none();
                assert!(is_held, "{name}: the request's headers are gone");
                &mut request.headers
            }
            HeaderMap::RequestTrailers => &mut state.request().trailers,
            HeaderMap::Response => &mut state.request().response.as_mut().unwrap().headers,
            HeaderMap::CallResponse => &mut state.call_response.as_mut().unwrap().headers,
        })
    }

    fn buffer(&self, name: &'static str, buffer: Buffer) -> RefMut<'_, Vec<u8>> {
        RefMut::map(self.call(name), |state| match buffer {
            Buffer::Request => &mut state.request().buffer,
            Buffer::Response => &mut state.request().response_chunk,
            Buffer::CallResponse => &mut state.call_response.as_mut().unwrap().body,
        })
    }

    /// Answers 413: after a filter callback has returned, but at once from any other.
    fn overflow(&self) {
        let mut state = self.state.borrow_mut();
        let id = state.request_id();
        let request = state.request();
        request.has_overflowed = true;
        let details = b"request_payload_too_large".to_vec();
        request
            .properties
            .insert("response.code_details".into(), details);
        let response = Message::new(413, "Payload Too Large");
        if state.callback == Callback::Filter {
            state.deferred.push_back(Deferred::Respond(id, response));
            return;
        }
        state.reentries += 1;
        drop(state);
        respond(&self.state, &self.streams.upgrade().unwrap(), id, response);
    }
}

impl Host for MockHost {
    fn now(&self) -> Duration {
        self.call("now").now
    }

    fn random(&self) -> u64 {
        0
    }

    fn environment(&self) -> BTreeMap<String, String> {
        BTreeMap::from([
            (TOKEN_VARIABLE.into(), TOKEN.into()),
            ("UPSTREAM_KEY".into(), format!("{UPSTREAM_KEY}\n")),
        ])
    }

    fn seed(&self) -> Option<&'static [u8]> {
        self.state.borrow().seed
    }

    fn set_tick_period(&self, period: Duration) {
        assert_eq!(period, TICK);
    }

    fn headers(&self, map: HeaderMap) -> Head {
        self.map("headers", map).clone()
    }

    fn header(&self, map: HeaderMap, name: &str) -> Option<Vec<u8>> {
        self.map("header", map).all(name).next().map(Vec::from)
    }

    fn add_header(&self, map: HeaderMap, name: &str, value: &str) {
        let mut headers = self.map("add_header", map);
        headers.0.push((name.into(), value.into()));
    }

    fn set_header(&self, map: HeaderMap, name: &str, value: &str) {
        let mut headers = self.map("set_header", map);
        headers.0.retain(|(known, _)| known != name);
        headers.0.push((name.into(), value.into()));
    }

    fn remove_header(&self, map: HeaderMap, name: &str) {
        let mut headers = self.map("remove_header", map);
        headers.0.retain(|(known, _)| known != name);
    }

    fn read_body(&self, buffer: Buffer, size: usize) -> Vec<u8> {
        self.buffer("read_body", buffer)[..size].to_vec()
    }

    fn replace_body(&self, buffer: Buffer, old_size: usize, content: &[u8]) {
        let mut body = self.buffer("replace_body", buffer);
        assert_eq!(body.len(), old_size);
        *body = content.to_vec();
        drop(body);
        if buffer == Buffer::Request && content.len() > self.state.borrow().buffer_limit {
            self.overflow();
        }
    }

    fn send_response(&self, reply: &Reply) {
        let mut response = Message::new(reply.status, reply.body.clone());
        for (name, value) in &reply.headers {
            let header = (name.to_string(), value.clone().into());
            response.headers.0.push(header);
        }
        let mut state = self.call("send_response");
        let id = state.request_id();
        state.deferred.push_back(Deferred::Respond(id, response));
    }

    fn resume_request(&self) {
        let mut state = self.call("resume_request");
        assert!(state.request().response.is_none(), "it has been answered");
        let context = state.context.unwrap();
        state.deferred.push_back(Deferred::Resume(context));
    }

    fn switch_to(&self, context: ContextId) -> bool {
        let mut state = self.call("switch_to");
        state.context = Some(context);
        !state.requests[locate(context).0].is_closed
    }

    fn property(&self, path: &[impl AsRef<str>]) -> Option<Vec<u8>> {
        let mut state = self.call("property");
        let path: Vec<&str> = path.iter().map(AsRef::as_ref).collect();
        match path.join(".").as_str() {
            "xds.node.id" => Some(b"gateway-1".to_vec()),
            "request.size" => {
                let request = state.request();
                let size = match request.headers.text("content-length") {
                    Some(declared) => declared.parse().unwrap(),
                    None => request.buffer.len(),
                };
                Some(size.to_le_bytes().to_vec())
            }
            name => state.request().properties.get(name).cloned(),
        }
    }

    fn set_property(&self, name: &str, value: &[u8]) {
        let mut state = self.call("set_property");
        state.request().properties.insert(name.into(), value.into());
    }

    fn register_queue(&self, _: &str) -> Option<QueueId> {
        let mut state = self.call("register_queue");
        state.queues.push(Queue {
            filter: self.filter,
            messages: VecDeque::new(),
        });
        Some(state.queues.len() as QueueId - 1)
    }

    fn enqueue(&self, queue: QueueId, message: &[u8]) {
        let mut state = self.call("enqueue");
        let queue = &mut state.queues[queue as usize];
        queue.messages.push_back(message.into());
        let filter = queue.filter;
        state.deferred.push_back(Deferred::QueueReady(filter));
    }

    fn dequeue(&self, queue: QueueId) -> Option<Vec<u8>> {
        let mut state = self.call("dequeue");
        state.queues[queue as usize].messages.pop_front()
    }

    fn dispatch_call(
        &self,
        _: &str,
        headers: Vec<(&str, &str)>,
        body: Option<&[u8]>,
        timeout: Duration,
    ) -> Option<CallToken> {
        let mut state = self.call("dispatch_call");
        if !state.has_healthy_sidecar {
            return None;
        }
        state.next_token += 1;
        let headers = headers
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()));
        let call = Call {
            token: state.next_token,
            filter: self.filter,
            stream: state.context.filter(|_| state.callback != Callback::Root),
            request: Message {
                headers: Head(headers.collect()),
                body: body.unwrap_or_default().into(),
            },
            sent_at: state.now,
            timeout,
        };
        state.calls.push(call);
        Some(state.next_token)
    }

    fn define_counter(&self, name: &str) -> Option<CounterId> {
        let mut state = self.call("define_counter");
        state.counters.push((name.into(), 0));
        Some(state.counters.len() as CounterId - 1)
    }

    fn increment_counter(&self, counter: CounterId) {
        self.call("increment_counter").counters[counter as usize].1 += 1;
    }
}
