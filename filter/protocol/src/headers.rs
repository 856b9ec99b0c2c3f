//! The names of Signalbox's own headers.

/// Every header that starts with this is removed from a client's request.
pub const PREFIX: &str = "x-signalbox-";

/// The request's intent. To upstreams and clients.
pub const INTENT: &str = "x-signalbox-intent";
/// The route that matched. To upstreams.
pub const ROUTE: &str = "x-signalbox-route";
/// The chosen upstream, on which Envoy routes. To upstreams.
pub const UPSTREAM: &str = "x-signalbox-upstream";
/// The request's priority. To upstreams.
pub const PRIORITY: &str = "x-signalbox-priority";
/// The knowledge version that was searched. To upstreams and clients.
pub const KB_VERSION: &str = "x-signalbox-kb-version";
/// Which classifier tier settled the intent. To clients.
pub const TIER: &str = "x-signalbox-tier";
/// How many messages were dropped, present whenever anything was cut. To clients.
pub const TRIMMED: &str = "x-signalbox-trimmed";
/// What was skipped. To clients.
pub const DEGRADED: &str = "x-signalbox-degraded";
/// The injected passages' chunk ids, percent-encoded, in citation order. To clients.
pub const SOURCES: &str = "x-signalbox-sources";

/// Names the proxy that polls. From the filter to the sidecar.
pub const PROXY: &str = "x-signalbox-proxy";
/// Tells one proxy's workers apart. From the filter to the sidecar.
pub const WORKER: &str = "x-signalbox-worker";
/// The filter's [`crate::VERSION`]. From the filter to the sidecar.
pub const PROTOCOL: &str = "x-signalbox-protocol";

/// The value of [`UPSTREAM`] that Envoy routes to the sidecar's tool loop.
pub const LOOP_UPSTREAM: &str = "signalbox";
/// Admits one request to the tool loop. From the filter to the sidecar.
pub const TICKET: &str = "x-signalbox-ticket";
/// Exempts one of the tool loop's own model calls from the filter. From the sidecar to any filter
/// on the way.
pub const PASS: &str = "x-signalbox-pass";
/// Where the client shows the answer, such as `web` or `voice`. From clients, and so without the
/// prefix.
pub const CHANNEL: &str = "signalbox-channel";

/// Headers with which a client identifies itself to the provider that it addressed.
pub const CREDENTIALS: [&str; 7] = [
    "authorization",
    "x-api-key",
    "api-key",
    "x-goog-api-key",
    "cookie",
    "openai-organization",
    "openai-project",
];
