//! All that the mock of Envoy remembers.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::Duration;

use serde_json::Value;
use signalbox_core::head::Head;
use signalbox_core::host::{CallToken, ContextId};
use signalbox_core::plugin::Stream;
use signalbox_protocol::callout;

use super::host::MockHost;

/// The filter's token, and the key of the upstream that has one.
pub const TOKEN: &str = "filter-token";
pub const UPSTREAM_KEY: &str = "upstream-key";
const MAX_FILTERS: usize = 2;

pub type RequestId = usize;
pub type Streams = RefCell<BTreeMap<ContextId, Stream<MockHost>>>;

/// Each filter in the chain has a context of its own for each request.
pub fn context_of(id: RequestId, filter: usize) -> ContextId {
    (id * MAX_FILTERS + filter) as ContextId
}

/// The request and the filter of `context`.
pub fn locate(context: ContextId) -> (RequestId, usize) {
    let context = context as usize;
    (context / MAX_FILTERS, context % MAX_FILTERS)
}

/// An HTTP request or response.
#[derive(Debug, Clone, Default)]
pub struct Message {
    pub headers: Head,
    pub body: Vec<u8>,
}

impl Message {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self {
            headers: Head(vec![(":status".into(), status.to_string().into())]),
            body: body.into(),
        }
    }

    /// The only value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut values = self.headers.all(name);
        let value = values.next()?;
        assert!(values.next().is_none(), "{name} has several values");
        Some(str::from_utf8(value).unwrap())
    }

    pub fn status(&self) -> u16 {
        self.header(":status").unwrap().parse().unwrap()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// A call to the sidecar.
#[derive(Debug, Clone)]
pub struct Call {
    pub token: CallToken,
    pub filter: usize,
    /// Absent when the root context made it.
    pub stream: Option<ContextId>,
    pub request: Message,
    pub sent_at: Duration,
    pub timeout: Duration,
}

impl Call {
    pub fn path(&self) -> &str {
        self.request.header(":path").unwrap()
    }

    pub fn is_callout(&self) -> bool {
        self.path() == callout::PATH
    }
}

#[derive(Default)]
pub struct Request {
    pub headers: Head,
    /// The filter that has the headers. Past the last one, they have gone to the upstream.
    pub headers_at: usize,
    pub trailers: Head,
    pub buffer: Vec<u8>,
    pub released_body: Vec<u8>,
    pub has_overflowed: bool,
    pub properties: BTreeMap<String, Vec<u8>>,
    pub response: Option<Message>,
    pub response_chunk: Vec<u8>,
    pub is_closed: bool,
}

impl Request {
    pub fn new(headers: Head) -> Self {
        Self {
            headers,
            ..Self::default()
        }
    }
}

/// The kinds of callback that Envoy treats differently.
#[derive(Clone, Copy, PartialEq)]
pub enum Callback {
    Root,
    /// A stream's callback for headers, body or trailers.
    Filter,
    /// Any other callback of a stream.
    Other,
}

/// What Envoy does only once the current callback has returned.
pub enum Deferred {
    Resume(ContextId),
    Respond(RequestId, Message),
    QueueReady(usize),
}

pub struct Queue {
    pub filter: usize,
    pub messages: VecDeque<Vec<u8>>,
}

pub struct State {
    pub now: Duration,
    pub buffer_limit: usize,
    pub allow_on_headers_stop_iteration: bool,
    pub has_healthy_sidecar: bool,
    /// Holds back `on_queue_ready`, so that something else can happen first.
    pub delays_queues: bool,
    pub seed: Option<&'static [u8]>,
    pub requests: Vec<Request>,
    pub calls: Vec<Call>,
    pub next_token: CallToken,
    pub call_response: Option<Message>,
    pub queues: Vec<Queue>,
    pub counters: Vec<(String, u64)>,
    pub deferred: VecDeque<Deferred>,
    pub callback: Callback,
    /// The stream on which host calls act.
    pub context: Option<ContextId>,
    /// How often a host call has run a stream's callbacks.
    pub reentries: usize,
    /// The name of each host call so far.
    pub host_calls: Vec<&'static str>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            now: Duration::from_secs(1_800_000_000),
            buffer_limit: usize::MAX,
            allow_on_headers_stop_iteration: true,
            has_healthy_sidecar: true,
            delays_queues: false,
            seed: None,
            requests: Vec::new(),
            calls: Vec::new(),
            next_token: 0,
            call_response: None,
            queues: Vec::new(),
            counters: Vec::new(),
            deferred: VecDeque::new(),
            callback: Callback::Root,
            context: None,
            reentries: 0,
            host_calls: Vec::new(),
        }
    }
}

impl State {
    pub fn counter(&self, name: &str) -> u64 {
        let counters = self.counters.iter().filter(|(known, _)| known == name);
        counters.map(|(_, value)| *value).reduce(u64::max).unwrap()
    }

    pub fn enter(&mut self, callback: Callback, context: Option<ContextId>) {
        self.callback = callback;
        self.context = context;
    }

    pub fn request_id(&self) -> RequestId {
        locate(self.context.expect("the root context has no request")).0
    }

    pub fn request(&mut self) -> &mut Request {
        let id = self.request_id();
        &mut self.requests[id]
    }

    /// Queues are served by Envoy's event loop, and so after all that a callback has deferred.
    pub fn next_deferred(&mut self) -> Option<Deferred> {
        let is_immediate = |deferred: &Deferred| !matches!(deferred, Deferred::QueueReady(_));
        match self.deferred.iter().position(is_immediate) {
            Some(position) => self.deferred.remove(position),
            None if self.delays_queues => None,
            None => self.deferred.pop_front(),
        }
    }
}

/// Takes a response through the filters to the client.
pub fn respond(state: &RefCell<State>, streams: &Streams, id: RequestId, mut response: Message) {
    let body = mem::take(&mut response.body);
    let previous = state.borrow_mut().requests[id].response.replace(response);
    assert!(previous.is_none(), "a second response resets the stream");
    for_each_filter(state, streams, id, Stream::on_response_headers);
    if !body.is_empty() {
        respond_chunk(state, streams, id, body);
    }
}

pub fn respond_chunk(state: &RefCell<State>, streams: &Streams, id: RequestId, chunk: Vec<u8>) {
    let size = chunk.len();
    state.borrow_mut().requests[id].response_chunk = chunk;
    for_each_filter(state, streams, id, |stream| stream.on_response_body(size));
    let request = &mut state.borrow_mut().requests[id];
    let response = request.response.as_mut().unwrap();
    response.body.append(&mut request.response_chunk);
}

/// Runs a response callback, which goes through the chain backwards.
fn for_each_filter(
    state: &RefCell<State>,
    streams: &Streams,
    id: RequestId,
    callback: impl Fn(&Stream<MockHost>),
) {
    let outer_callback = state.borrow().callback;
    let outer_context = state.borrow().context;
    for filter in (0..MAX_FILTERS).rev() {
        let context = context_of(id, filter);
        let streams = streams.try_borrow_mut().expect("the SDK was re-entered");
        if let Some(stream) = streams.get(&context) {
            state.borrow_mut().enter(Callback::Filter, Some(context));
            callback(stream);
        }
    }
    state.borrow_mut().enter(outer_callback, outer_context);
}
