//! Envoy's routes to the config's upstreams.

use serde_json::{Value, json};
use signalbox_compiler::Project;
use signalbox_protocol::headers;

use super::clusters::{GRPC_CLUSTER, cluster_name};
use crate::render::endpoint::Endpoint;
use crate::render::filter::SIDECAR_CLUSTER;
use crate::render::upstream_header::{
    NO_ROUTE_MESSAGE, NO_ROUTE_STATUS, error_body, route_match, unrouted_pattern,
};

/// The routes on the filter's header, and then routes for all other traffic.
pub(super) fn all(project: &Project) -> Vec<Value> {
    let mut routes = on_header(project);
    let everything = json!({"prefix": "/"});
    if let Some(upstream) = project.default_upstream()
        && let Some(endpoint) = Endpoint::of(upstream)
    {
        let grpc = json!({"prefix": "/", "grpc": {}});
        routes.push(forward(grpc, GRPC_CLUSTER, &endpoint.authority));
        routes.push(forward(
            everything,
            &cluster_name(upstream),
            &endpoint.authority,
        ));
    } else {
        routes.push(refuse(
            everything,
            404,
            "no upstream with a URL serves this request",
        ));
    }
    routes
}

/// The routes on the header that the filter sets. An upstream with no URL matches none of them.
pub(super) fn on_header(project: &Project) -> Vec<Value> {
    let mut routes = Vec::new();
    for upstream in &project.policy.upstreams {
        if let Some(endpoint) = Endpoint::of(upstream) {
            let matcher = route_match(&upstream.name);
            routes.push(forward(
                matcher,
                &cluster_name(upstream),
                &endpoint.authority,
            ));
        } else if upstream.address.is_some() {
            routes.push(to_sidecar(&upstream.name));
        }
    }
    routes.push(to_sidecar(headers::LOOP_UPSTREAM));
    routes.push(refuse_unknown_upstream(project));
    routes
}

fn to_sidecar(upstream: &str) -> Value {
    forward(route_match(upstream), SIDECAR_CLUSTER, SIDECAR_CLUSTER)
}

fn refuse_unknown_upstream(project: &Project) -> Value {
    let header = match unrouted_pattern(project) {
        Some(pattern) => json!({
            "name": headers::UPSTREAM,
            "string_match": {"safe_regex": {"regex": pattern}},
            "invert_match": true,
        }),
        None => json!({"name": headers::UPSTREAM, "present_match": true}),
    };
    let matcher = json!({"prefix": "/", "headers": [header]});
    refuse(matcher, NO_ROUTE_STATUS, NO_ROUTE_MESSAGE)
}

/// A reply can stream for minutes. The connection manager's idle timeout ends one that has stalled.
fn forward(matcher: Value, cluster: &str, host: &str) -> Value {
    json!({
        "match": matcher,
        "route": {"cluster": cluster, "timeout": "0s", "host_rewrite_literal": host},
    })
}

fn refuse(matcher: Value, status: u16, message: &str) -> Value {
    json!({
        "match": matcher,
        "direct_response": {"status": status, "body": {"inline_string": error_body(message)}},
    })
}
