//! The host calls that the filter makes, in forms that cannot trap.
//!
//! The SDK panics on text that is not UTF-8 and on a header map that is gone. The `Result`s that
//! remain are dropped here: they are errors only for a stream that has ended, which leaves nothing
//! to do.

use std::time::{Duration, UNIX_EPOCH};

use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType, MetricType};
use signalbox_core::exchange::HeaderEdit;
use signalbox_core::head::Head;
use signalbox_protocol::headers;
use signalbox_wire::reply::Reply;

/// The time since 1970.
pub fn now() -> Duration {
    hostcalls::get_current_time()
        .ok()
        .and_then(|now| now.duration_since(UNIX_EPOCH).ok())
        .unwrap_or_default()
}

pub fn micros_since(start: Duration) -> u64 {
    now().saturating_sub(start).as_micros() as u64
}

/// The request's headers, once those that only Signalbox may set are removed from the request.
/// `None` for a call of the sidecar's own tool loop, which the filter leaves alone.
pub fn clean_request_head(token: &str) -> Option<Head> {
    let mut head = Head(hostcalls::get_map_bytes(MapType::HttpRequestHeaders).unwrap_or_default());
    let is_exempt = signalbox_core::pass::is_shown(&head, token, || now().as_secs());
    head.take_reserved()
        .iter()
        .for_each(|name| remove_request_header(name));
    (!is_exempt).then_some(head)
}

pub fn clean_request_trailers() {
    let mut trailers =
        Head(hostcalls::get_map_bytes(MapType::HttpRequestTrailers).unwrap_or_default());
    for name in trailers.take_reserved() {
        let _ = hostcalls::remove_map_value(MapType::HttpRequestTrailers, &name);
    }
}

pub fn remove_request_header(name: &str) {
    let _ = hostcalls::remove_map_value(MapType::HttpRequestHeaders, name);
}

pub fn edit_request_headers(edits: &[HeaderEdit]) {
    for HeaderEdit(name, value) in edits {
        let _ = match value {
            // The client's own are gone, and adding spares Envoy a search.
            Some(value) if name.starts_with(headers::PREFIX) => {
                hostcalls::add_map_value(MapType::HttpRequestHeaders, name, value)
            }
            value => hostcalls::set_map_value(MapType::HttpRequestHeaders, name, value.as_deref()),
        };
    }
}

pub fn response_header(name: &str) -> Vec<u8> {
    hostcalls::get_map_value_bytes(MapType::HttpResponseHeaders, name)
        .ok()
        .flatten()
        .unwrap_or_default()
}

pub fn set_response_header(name: &str, value: &str) {
    let _ = hostcalls::set_map_value(MapType::HttpResponseHeaders, name, Some(value));
}

pub fn parse_status(status: &[u8]) -> u16 {
    str::from_utf8(status)
        .ok()
        .and_then(|status| status.parse().ok())
        .unwrap_or(0)
}

pub fn read(buffer: BufferType, size: usize) -> Vec<u8> {
    if size == 0 {
        Vec::new()
    } else {
        hostcalls::get_buffer(buffer, 0, size)
            .ok()
            .flatten()
            .unwrap_or_default()
    }
}

pub fn replace(buffer: BufferType, old_size: usize, content: &[u8]) {
    let _ = hostcalls::set_buffer(buffer, 0, old_size, content);
}

pub fn send(reply: &Reply) {
    let headers = reply
        .headers
        .iter()
        .map(|(name, value)| (*name, value.as_str()))
        .collect();
    let _ =
        hostcalls::send_http_response(reply.status.into(), headers, Some(reply.body.as_bytes()));
}

pub fn resume_request() {
    let _ = hostcalls::resume_http_request();
}

/// Directs later host calls at a stream. False when it has ended.
pub fn enter(context: u32) -> bool {
    hostcalls::set_effective_context(context).is_ok()
}

pub fn property(path: &[impl AsRef<str>]) -> Option<Vec<u8>> {
    hostcalls::get_property(path.iter().map(AsRef::as_ref).collect())
        .ok()
        .flatten()
}

pub fn set_property(name: &str, value: &[u8]) {
    let _ = hostcalls::set_property(vec![name], Some(value));
}

/// A queue whose messages wake this root context on this worker, and no other.
pub fn private_queue() -> Option<u32> {
    hostcalls::register_shared_queue(&format!("signalbox.{:016x}", random())).ok()
}

pub fn enqueue(queue: u32, message: &[u8]) {
    let _ = hostcalls::enqueue_shared_queue(queue, Some(message));
}

pub fn dequeue(queue: u32) -> Option<Vec<u8>> {
    hostcalls::dequeue_shared_queue(queue).ok().flatten()
}

pub fn random() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(0)
}

/// The answer to a callout. Its status is 0 when it was cut off.
pub struct CallResponse {
    pub status: u16,
    pub body: Vec<u8>,
}

impl CallResponse {
    /// Valid only inside `on_http_call_response`.
    pub fn read(header_count: usize, body_size: usize) -> Self {
        if header_count == 0 {
            return Self {
                status: 0,
                body: Vec::new(),
            };
        }
        let status = hostcalls::get_map_value_bytes(MapType::HttpCallResponseHeaders, ":status")
            .ok()
            .flatten();
        Self {
            status: parse_status(&status.unwrap_or_default()),
            body: read(BufferType::HttpCallResponseBody, body_size),
        }
    }
}

/// One of Envoy's own counters, for faults that the sidecar cannot be told of as they happen.
#[derive(Clone, Copy)]
pub struct Counter(Option<u32>);

impl Counter {
    pub fn define(name: &str) -> Self {
        Self(hostcalls::define_metric(MetricType::Counter, name).ok())
    }

    pub fn increment(self) {
        let _ = self.0.map(|metric| hostcalls::increment_metric(metric, 1));
    }
}
