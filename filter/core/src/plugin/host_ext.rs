//! Steps that take several host calls, or that read what one returns.

use std::time::Duration;

use signalbox_protocol::headers;

use crate::exchange::HeaderEdit;
use crate::head::Head;
use crate::host::{Buffer, CounterId, HeaderMap, Host};

/// The response to an HTTP call.
#[derive(Default)]
pub struct CallResponse {
    /// 0 when the call was cut off, or could not be made.
    pub status: u16,
    pub body: Vec<u8>,
}

/// One of Envoy's own counters, for faults that the sidecar cannot be told of as they happen.
#[derive(Clone, Copy)]
pub struct Counter(Option<CounterId>);

impl Counter {
    pub fn define(host: &impl Host, name: &str) -> Self {
        Self(host.define_counter(name))
    }

    pub fn increment(self, host: &impl Host) {
        if let Some(counter) = self.0 {
            host.increment_counter(counter);
        }
    }
}

pub trait HostExt: Host {
    fn micros_since(&self, start: Duration) -> u64 {
        self.now().saturating_sub(start).as_micros() as u64
    }

    /// The status in `map`, or 0 if it has none.
    fn status(&self, map: HeaderMap) -> u16 {
        let status = self.header(map, ":status").unwrap_or_default();
        str::from_utf8(&status)
            .ok()
            .and_then(|status| status.parse().ok())
            .unwrap_or(0)
    }

    /// Envoy's reason for the response, such as `via_upstream`.
    fn response_code_details(&self) -> Vec<u8> {
        self.property(&["response", "code_details"])
            .unwrap_or_default()
    }

    /// Reads `buffer`, without a host call if it is empty.
    fn body(&self, buffer: Buffer, size: usize) -> Vec<u8> {
        if size == 0 {
            return Vec::new();
        }
        self.read_body(buffer, size)
    }

    /// Valid only inside the callback for that response.
    fn call_response(&self, header_count: usize, body_size: usize) -> CallResponse {
        // A call that was cut off has no headers, and asking for one would trap.
        if header_count == 0 {
            return CallResponse::default();
        }
        CallResponse {
            status: self.status(HeaderMap::CallResponse),
            body: self.body(Buffer::CallResponse, body_size),
        }
    }

    /// Removes the headers that only Signalbox may set, both from `map` and from `copy`.
    fn remove_reserved_headers(&self, map: HeaderMap, copy: &mut Head) {
        for name in copy.take_reserved() {
            self.remove_header(map, &name);
        }
    }

    fn edit_request_headers(&self, edits: &[HeaderEdit]) {
        for HeaderEdit { name, value } in edits {
            match value {
                // The client's own are gone, and adding spares Envoy a search.
                Some(value) if name.starts_with(headers::PREFIX) => {
                    self.add_header(HeaderMap::Request, name, value);
                }
                Some(value) => self.set_header(HeaderMap::Request, name, value),
                None => self.remove_header(HeaderMap::Request, name),
            }
        }
    }
}

impl<H: Host> HostExt for H {}
