//! Routing on `x-signalbox-upstream`, the header in which the filter names its choice.

use serde_json::{Value, json};
use signalbox_compiler::Project;
use signalbox_protocol::headers;

/// The answer to a request whose header names an upstream that the proxy does not know.
pub(super) const NO_ROUTE_STATUS: u16 = 503;
pub(super) const NO_ROUTE_MESSAGE: &str =
    "Envoy has no route to the chosen upstream yet; apply the output of `signalbox render`";

/// Envoy's match for the requests for which the filter chose `name`.
pub(super) fn route_match(name: &str) -> Value {
    json!({
        "prefix": "/",
        "headers": [{"name": headers::UPSTREAM, "string_match": {"exact": name}}],
    })
}

/// A regular expression for the names of the upstreams that have no URL, if there are any. Their
/// requests keep the proxy's own route.
pub(super) fn unrouted_pattern(project: &Project) -> Option<String> {
    let mut names = Vec::new();
    for upstream in &project.policy.upstreams {
        if upstream.address.is_none() {
            names.push(upstream.name.replace('.', "\\."));
        }
    }
    (!names.is_empty()).then(|| names.join("|"))
}

/// An error in the shape that the APIs' clients read.
pub(super) fn error_body(message: &str) -> String {
    json!({"error": {"message": message}}).to_string()
}
