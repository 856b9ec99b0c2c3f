//! How an HTTP call reaches the sidecar.

use std::time::Duration;

use signalbox_protocol::{VERSION, headers};

use crate::host::{CallToken, Host};

/// For calls that no request waits for.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(10);
/// A response never comes if the instance that made the call ends first. Until this long after the
/// call, Envoy's own timeout may still be on its way.
const OVERDUE_AFTER: Duration = BACKGROUND_TIMEOUT.saturating_mul(2);

/// Has Envoy try another replica when one did nothing: it was not reached, or it lacks the bundle
/// and answered 409.
const RETRY_HEADERS: [(&str, &str); 2] = [
    (
        "x-envoy-retry-on",
        "connect-failure,refused-stream,reset-before-request,retriable-4xx",
    ),
    ("x-envoy-max-retries", "8"),
];

/// A background call that has not been answered.
pub struct PendingCall {
    pub token: CallToken,
    deadline: Duration,
}

impl PendingCall {
    pub fn is_overdue(&self, now: Duration) -> bool {
        now > self.deadline
    }
}

/// The sidecar's cluster, and the credential that it wants.
pub struct Endpoint {
    pub cluster: String,
    authorization: String,
}

impl Endpoint {
    pub fn new(cluster: &str, token: &str) -> Self {
        Self {
            cluster: cluster.to_owned(),
            authorization: format!("Bearer {token}"),
        }
    }

    /// Returns `None` if Envoy has no such cluster, or no healthy host in it.
    pub fn call(
        &self,
        host: &impl Host,
        path: &str,
        extra_headers: &[(&str, &str)],
        body: Option<&[u8]>,
        timeout: Duration,
    ) -> Option<CallToken> {
        let method = if body.is_some() { "POST" } else { "GET" };
        let version = VERSION.to_string();
        let common_headers = [
            (":method", method),
            (":path", path),
            (":authority", "signalbox"),
            ("authorization", &self.authorization),
            (headers::PROTOCOL, &version),
        ];
        let headers = [&common_headers[..], &RETRY_HEADERS, extra_headers].concat();
        host.dispatch_call(&self.cluster, headers, body, timeout)
    }

    /// Makes a call that no request waits for.
    pub fn call_in_background(
        &self,
        host: &impl Host,
        path: &str,
        extra_headers: &[(&str, &str)],
        body: Option<&[u8]>,
        now: Duration,
    ) -> Option<PendingCall> {
        Some(PendingCall {
            token: self.call(host, path, extra_headers, body, BACKGROUND_TIMEOUT)?,
            deadline: now.saturating_add(OVERDUE_AFTER),
        })
    }
}
