//! A mock of one Envoy worker: its filter chain, its timer and its client for the sidecar.
//!
//! It follows Envoy where the filter depends on it. Resumes and local replies wait until the
//! callback has returned, touching headers that have been released panics, and a body that grows
//! past the buffer from outside a filter callback re-enters the stream.

mod host;
mod sidecar;
mod state;

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use signalbox_core::head::Head;
use signalbox_core::host::{Action, ContextId};
use signalbox_core::plugin::{ConfigError, Plugin, Stream, Vm};
use signalbox_protocol::plugin::PluginConfig;

use self::host::MockHost;
pub use self::sidecar::{MockSidecar, Package};
pub use self::state::{Call, Message, RequestId, TOKEN, UPSTREAM_KEY};
use self::state::{Callback, Deferred, Request, State, Streams, context_of, locate};

pub const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Envoy {
    pub sidecar: MockSidecar,
    vm: Vm,
    state: Rc<RefCell<State>>,
    /// The filter chain.
    plugins: Vec<Plugin<MockHost>>,
    streams: Rc<Streams>,
}

impl Envoy {
    pub fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    pub fn add_filter(&mut self, config: &PluginConfig) -> Result<(), ConfigError> {
        let host = MockHost {
            filter: self.plugins.len(),
            state: Rc::clone(&self.state),
            streams: Rc::downgrade(&self.streams),
        };
        let config = serde_json::to_vec(config).unwrap();
        self.plugins.push(Plugin::new(host, &self.vm, &config)?);
        Ok(())
    }

    /// Replaces the only filter, as a listener update does: the old one ends after the new starts.
    pub fn update_listener(&mut self, config: &PluginConfig) {
        let _old = self.plugins.pop();
        self.add_filter(config).unwrap();
    }

    /// Moves the clock on. After each tick, the sidecar answers all but callouts.
    pub fn advance(&mut self, duration: Duration) {
        for _ in 0..duration.div_duration_f64(TICK).round() as u32 {
            self.state().now += TICK;
            for filter in 0..self.plugins.len() {
                self.in_plugin(filter, Plugin::on_tick);
            }
            self.serve_background_calls();
            self.time_out_calls();
        }
    }

    /// Starts a request whose body is still to come.
    pub fn send_headers(&self, headers: Head) -> RequestId {
        self.start_request(headers, false)
    }

    pub fn start_request(&self, headers: Head, end_of_stream: bool) -> RequestId {
        let id = self.state().requests.len();
        self.state().requests.push(Request::new(headers));
        for (filter, plugin) in self.plugins.iter().enumerate() {
            let context = context_of(id, filter);
            let stream = plugin.new_stream(context);
            self.streams.borrow_mut().insert(context, stream);
        }
        self.pass_headers(id, 0, end_of_stream);
        self.run_deferred();
        id
    }

    pub fn send_body(&self, id: RequestId, chunk: &[u8], end_of_stream: bool) {
        let mut state = self.state();
        let allows_holding = state.allow_on_headers_stop_iteration;
        let request = &mut state.requests[id];
        request.buffer.extend_from_slice(chunk);
        if request.headers_at == 0 && !allows_holding {
            return;
        }
        let size = request.buffer.len();
        drop(state);
        self.run_first_filter(id, |stream| stream.on_request_body(size, end_of_stream));
    }

    pub fn send_trailers(&self, id: RequestId, trailers: Head) {
        self.state().requests[id].trailers = trailers;
        self.run_first_filter(id, |stream| stream.on_request_trailers());
    }

    /// Sends a whole request, with a `content-length`.
    pub fn send(&self, mut headers: Head, body: &str) -> RequestId {
        let length = body.len().to_string();
        headers.0.push(("content-length".into(), length.into()));
        let id = self.send_headers(headers);
        if self.response(id).is_none() {
            self.send_body(id, body.as_bytes(), true);
        }
        id
    }

    /// What the upstream has received, once every filter has released the headers.
    pub fn upstream_request(&self, id: RequestId) -> Option<Message> {
        let request = &self.state().requests[id];
        (request.headers_at == self.plugins.len()).then(|| Message {
            headers: request.headers.clone(),
            body: request.released_body.clone(),
        })
    }

    /// What the client has received.
    pub fn response(&self, id: RequestId) -> Option<Message> {
        self.state().requests[id].response.clone()
    }

    /// Begins the response, as the upstream or Envoy's router would.
    pub fn respond(&self, id: RequestId, status: u16, body: &str) {
        state::respond(&self.state, &self.streams, id, Message::new(status, body));
    }

    pub fn respond_chunk(&self, id: RequestId, chunk: &str) {
        state::respond_chunk(&self.state, &self.streams, id, chunk.into());
    }

    /// Ends the stream, as when the response is complete or the client leaves.
    pub fn close(&self, id: RequestId) {
        for filter in 0..self.plugins.len() {
            let context = context_of(id, filter);
            self.in_stream(context, Callback::Other, Stream::on_done);
            self.streams.borrow_mut().remove(&context);
        }
        self.state().requests[id].is_closed = true;
    }

    /// The oldest callout that has not been answered.
    pub fn callout(&self) -> Option<Call> {
        let state = self.state();
        state.calls.iter().find(|call| call.is_callout()).cloned()
    }

    /// Ends `call` with `response`, or with no headers at all as when it is cut off.
    pub fn answer(&self, call: &Call, response: Option<Message>) {
        let header_count = response
            .as_ref()
            .map_or(0, |message| message.headers.0.len());
        let body_size = response.as_ref().map_or(0, |message| message.body.len());
        self.state().calls.retain(|other| other.token != call.token);
        self.state().call_response = response;
        match call.stream {
            None => self.in_plugin(call.filter, |plugin| {
                plugin.on_call_response(call.token, header_count, body_size);
            }),
            Some(context) if self.streams.borrow().contains_key(&context) => {
                self.in_stream(context, Callback::Other, |stream| {
                    stream.on_call_response(header_count, body_size);
                });
                self.run_deferred();
            }
            Some(_) => {}
        }
    }

    /// Does what callbacks have left to be done after they return.
    pub fn run_deferred(&self) {
        loop {
            let Some(deferred) = self.state().next_deferred() else {
                return;
            };
            match deferred {
                Deferred::Resume(context) => self.release(context),
                Deferred::Respond(id, response) => {
                    state::respond(&self.state, &self.streams, id, response);
                }
                Deferred::QueueReady(filter) => self.in_plugin(filter, Plugin::on_queue_ready),
            }
        }
    }

    fn serve_background_calls(&mut self) {
        while !self.sidecar.is_hung {
            let calls = self.state().calls.clone();
            let Some(call) = calls.iter().find(|call| !call.is_callout()) else {
                return;
            };
            let response = self.sidecar.serve(call);
            self.answer(call, Some(response));
        }
    }

    fn time_out_calls(&self) {
        let now = self.state().now;
        let calls = self.state().calls.clone();
        for call in calls
            .iter()
            .filter(|call| call.sent_at + call.timeout <= now)
        {
            self.answer(call, Some(Message::new(504, "")));
        }
    }

    fn in_plugin(&self, filter: usize, callback: impl FnOnce(&Plugin<MockHost>)) {
        self.state().enter(Callback::Root, None);
        callback(&self.plugins[filter]);
        self.run_deferred();
    }

    /// Like the SDK, this keeps all streams borrowed for the whole callback.
    fn in_stream<T>(
        &self,
        context: ContextId,
        kind: Callback,
        callback: impl FnOnce(&mut Stream<MockHost>) -> T,
    ) -> T {
        self.state().enter(kind, Some(context));
        callback(self.streams.borrow_mut().get_mut(&context).unwrap())
    }

    fn run_first_filter(
        &self,
        id: RequestId,
        callback: impl FnOnce(&mut Stream<MockHost>) -> Action,
    ) {
        let context = context_of(id, 0);
        if self.in_stream(context, Callback::Filter, callback) == Action::Continue {
            self.release(context);
        }
        self.run_deferred();
    }

    /// Takes the headers along the chain from `first` until a filter holds them.
    fn pass_headers(&self, id: RequestId, first: usize, end_of_stream: bool) {
        for filter in first..self.plugins.len() {
            self.state().requests[id].headers_at = filter;
            let action = self.in_stream(context_of(id, filter), Callback::Filter, |stream| {
                stream.on_request_headers(end_of_stream)
            });
            if action == Action::Pause {
                return;
            }
        }
        self.state().requests[id].headers_at = self.plugins.len();
    }

    /// Lets go of all that one filter holds.
    fn release(&self, context: ContextId) {
        let (id, filter) = locate(context);
        let mut state = self.state();
        let request = &mut state.requests[id];
        if request.has_overflowed {
            return;
        }
        if filter == 0 {
            request.released_body.append(&mut request.buffer);
        }
        assert!(request.buffer.is_empty(), "resumed before the reader");
        let holds_headers = request.headers_at == filter;
        drop(state);
        if holds_headers {
            self.pass_headers(id, filter + 1, false);
        }
    }
}
