//! [`Host`] on proxy-wasm, in forms that cannot trap.
//!
//! The SDK panics on text that is not UTF-8, so headers are read as bytes. The `Result`s that
//! remain are dropped here: they are errors only for a stream that has ended, which leaves nothing
//! to do.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, UNIX_EPOCH};

use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType, MetricType};
use signalbox_core::head::Head;
use signalbox_core::host::{Buffer, CallToken, ContextId, CounterId, HeaderMap, Host, QueueId};
use signalbox_wire::reply::Reply;

use crate::seed;

/// The proxy that has loaded this module.
pub struct ProxyWasm;

impl Host for ProxyWasm {
    fn now(&self) -> Duration {
        hostcalls::get_current_time()
            .ok()
            .and_then(|now| now.duration_since(UNIX_EPOCH).ok())
            .unwrap_or_default()
    }

    fn random(&self) -> u64 {
        RandomState::new().hash_one(0)
    }

    fn environment(&self) -> BTreeMap<String, String> {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    fn seed(&self) -> Option<&'static [u8]> {
        seed::embedded()
    }

    fn set_tick_period(&self, period: Duration) {
        let _ = hostcalls::set_tick_period(period);
    }

    fn headers(&self, map: HeaderMap) -> Head {
        Head(hostcalls::get_map_bytes(map_type(map)).unwrap_or_default())
    }

    fn header(&self, map: HeaderMap, name: &str) -> Option<Vec<u8>> {
        hostcalls::get_map_value_bytes(map_type(map), name).unwrap_or_default()
    }

    fn add_header(&self, map: HeaderMap, name: &str, value: &str) {
        let _ = hostcalls::add_map_value(map_type(map), name, value);
    }

    fn set_header(&self, map: HeaderMap, name: &str, value: &str) {
        let _ = hostcalls::set_map_value(map_type(map), name, Some(value));
    }

    fn remove_header(&self, map: HeaderMap, name: &str) {
        let _ = hostcalls::remove_map_value(map_type(map), name);
    }

    fn read_body(&self, buffer: Buffer, size: usize) -> Vec<u8> {
        hostcalls::get_buffer(buffer_type(buffer), 0, size)
            .ok()
            .flatten()
            .unwrap_or_default()
    }

    fn replace_body(&self, buffer: Buffer, old_size: usize, content: &[u8]) {
        let _ = hostcalls::set_buffer(buffer_type(buffer), 0, old_size, content);
    }

    fn send_response(&self, reply: &Reply) {
        let headers = reply
            .headers
            .iter()
            .map(|(name, value)| (*name, value.as_str()))
            .collect();
        let body = reply.body.as_bytes();
        let _ = hostcalls::send_http_response(reply.status.into(), headers, Some(body));
    }

    fn resume_request(&self) {
        let _ = hostcalls::resume_http_request();
    }

    fn switch_to(&self, context: ContextId) -> bool {
        hostcalls::set_effective_context(context).is_ok()
    }

    fn property(&self, path: &[impl AsRef<str>]) -> Option<Vec<u8>> {
        hostcalls::get_property(path.iter().map(AsRef::as_ref).collect()).unwrap_or_default()
    }

    fn set_property(&self, name: &str, value: &[u8]) {
        let _ = hostcalls::set_property(vec![name], Some(value));
    }

    fn register_queue(&self, name: &str) -> Option<QueueId> {
        hostcalls::register_shared_queue(name).ok()
    }

    fn enqueue(&self, queue: QueueId, message: &[u8]) {
        let _ = hostcalls::enqueue_shared_queue(queue, Some(message));
    }

    fn dequeue(&self, queue: QueueId) -> Option<Vec<u8>> {
        hostcalls::dequeue_shared_queue(queue).unwrap_or_default()
    }

    fn dispatch_call(
        &self,
        cluster: &str,
        headers: Vec<(&str, &str)>,
        body: Option<&[u8]>,
        timeout: Duration,
    ) -> Option<CallToken> {
        let trailers = Vec::new();
        hostcalls::dispatch_http_call(cluster, headers, body, trailers, timeout).ok()
    }

    fn define_counter(&self, name: &str) -> Option<CounterId> {
        hostcalls::define_metric(MetricType::Counter, name).ok()
    }

    fn increment_counter(&self, counter: CounterId) {
        let _ = hostcalls::increment_metric(counter, 1);
    }
}

fn map_type(map: HeaderMap) -> MapType {
    match map {
        HeaderMap::Request => MapType::HttpRequestHeaders,
        HeaderMap::RequestTrailers => MapType::HttpRequestTrailers,
        HeaderMap::Response => MapType::HttpResponseHeaders,
        HeaderMap::CallResponse => MapType::HttpCallResponseHeaders,
    }
}

fn buffer_type(buffer: Buffer) -> BufferType {
    match buffer {
        Buffer::Request => BufferType::HttpRequestBody,
        Buffer::Response => BufferType::HttpResponseBody,
        Buffer::CallResponse => BufferType::HttpCallResponseBody,
    }
}
