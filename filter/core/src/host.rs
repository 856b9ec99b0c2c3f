//! All that the filter asks of the proxy in which it runs.
//!
//! `filter/wasm` implements [`Host`] on proxy-wasm, and the tests implement it on a mock.

use std::collections::BTreeMap;
use std::time::Duration;

use signalbox_wire::reply::Reply;

use crate::head::Head;

/// Identifies one stream in one instance of the plugin.
pub type ContextId = u32;
/// Identifies one of the host's message queues.
pub type QueueId = u32;
/// Identifies an HTTP call that awaits its response.
pub type CallToken = u32;
/// Identifies one of the host's counters.
pub type CounterId = u32;

/// A set of headers that the host keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HeaderMap {
    /// The request's headers, which are gone once they have been released.
    Request,
    /// The request's trailers.
    RequestTrailers,
    /// The response's headers.
    Response,
    /// The headers of the response to an HTTP call, which last only for its callback.
    CallResponse,
}

/// A body that the host buffers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Buffer {
    /// All that has been buffered of the request's body.
    Request,
    /// The current chunk of the response's body.
    Response,
    /// The body of the response to an HTTP call, which lasts only for its callback.
    CallResponse,
}

/// What a callback tells the host to do with the data that it was called for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Pass it on.
    Continue,
    /// Hold it.
    Pause,
}

/// The host calls that the filter makes.
///
/// Calls about a stream act on the one whose callback is running, or on the one last given to
/// [`Host::switch_to`]. They report no errors: they fail only for a stream that has ended, which
/// leaves nothing to do.
pub trait Host {
    /// The time since 1970.
    fn now(&self) -> Duration;

    /// A random number, which need not be fit for secrets.
    fn random(&self) -> u64;

    /// The VM's environment variables.
    fn environment(&self) -> BTreeMap<String, String>;

    /// The bundle that was packaged with the module, if there is one.
    fn seed(&self) -> Option<&'static [u8]>;

    /// Has the host call [`crate::plugin::Plugin::on_tick`] every `period`.
    fn set_tick_period(&self, period: Duration);

    /// All the headers in `map`.
    fn headers(&self, map: HeaderMap) -> Head;

    /// The first value of a header.
    fn header(&self, map: HeaderMap, name: &str) -> Option<Vec<u8>>;

    /// Adds a value to a header, beside any that it has.
    fn add_header(&self, map: HeaderMap, name: &str, value: &str);

    /// Replaces all the values of a header.
    fn set_header(&self, map: HeaderMap, name: &str, value: &str);

    /// Removes all the values of a header.
    fn remove_header(&self, map: HeaderMap, name: &str);

    /// The first `size` bytes of `buffer`.
    fn read_body(&self, buffer: Buffer, size: usize) -> Vec<u8>;

    /// Replaces the `old_size` bytes of `buffer`.
    ///
    /// **This call can re-enter the plugin.** When a request's body no longer fits Envoy's buffer,
    /// Envoy answers 413 and runs the stream's response callbacks before the call returns.
    fn replace_body(&self, buffer: Buffer, old_size: usize, content: &[u8]);

    /// Answers the client, once the current callback has returned.
    fn send_response(&self, reply: &Reply);

    /// Lets a paused request go on, once the current callback has returned.
    fn resume_request(&self);

    /// Directs later calls at another stream. Returns false if that stream has ended.
    fn switch_to(&self, context: ContextId) -> bool;

    /// One of Envoy's attributes, or a property that a filter has set on the stream.
    fn property(&self, path: &[impl AsRef<str>]) -> Option<Vec<u8>>;

    /// Sets a property that the stream's other filters can read.
    fn set_property(&self, name: &str, value: &[u8]);

    /// Makes a queue. Each message in it causes one call of this instance's
    /// [`crate::plugin::Plugin::on_queue_ready`].
    fn register_queue(&self, name: &str) -> Option<QueueId>;

    /// Adds a message to a queue.
    fn enqueue(&self, queue: QueueId, message: &[u8]);

    /// Takes the oldest message from a queue.
    fn dequeue(&self, queue: QueueId) -> Option<Vec<u8>>;

    /// Starts an HTTP call, whose response goes to the stream or the plugin whose callback is
    /// running. Returns `None` if there is no such cluster, or no healthy host in it.
    fn dispatch_call(
        &self,
        cluster: &str,
        headers: Vec<(&str, &str)>,
        body: Option<&[u8]>,
        timeout: Duration,
    ) -> Option<CallToken>;

    /// Makes a counter among the host's own metrics.
    fn define_counter(&self, name: &str) -> Option<CounterId>;

    /// Adds one to a counter.
    fn increment_counter(&self, counter: CounterId);
}
