//! Envoy clusters and routes for the config's upstreams.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use signalbox_compiler::{BUILTIN_ORIGIN, Project};
use signalbox_protocol::headers;
use signalbox_protocol::policy::Upstream;
use url::Url;

pub const SIDECAR_CLUSTER: &str = "signalbox";
const GRPC_CLUSTER: &str = "signalbox_grpc";
/// Envoy's default of 1,024 is soon reached by streams that each last a minute.
const MAX_OPEN_REQUESTS: u32 = 65_536;

/// A host that Envoy connects to.
struct Endpoint {
    host: String,
    port: u16,
    authority: String,
    tls: bool,
}

impl Endpoint {
    fn parse(origin: &str) -> Result<Self> {
        let url = Url::parse(origin).with_context(|| format!("`{origin}` is not an address"))?;
        Ok(Self {
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            port: url.port_or_known_default().unwrap_or_default(),
            authority: url.authority().to_owned(),
            tls: url.scheme() == "https",
        })
    }

    /// `None` for an upstream that needs no cluster of its own.
    fn of(upstream: &Upstream) -> Option<Self> {
        Self::parse(&upstream.address.as_ref().filter(|address| address.origin != BUILTIN_ORIGIN)?.origin).ok()
    }

    fn cluster(&self, name: &str, ca_file: &Path, http2: bool) -> Value {
        let is_ip = self.host.parse::<IpAddr>().is_ok();
        let address = json!({"socket_address": {"address": self.host, "port_value": self.port}});
        let protocol = match (http2, self.tls) {
            (true, _) => ("explicit_http_config", json!({"http2_protocol_options": {}})),
            (false, true) => ("auto_config", json!({})),
            (false, false) => ("explicit_http_config", json!({"http_protocol_options": {}})),
        };
        let mut cluster = json!({
            "name": name,
            "type": if is_ip { "STATIC" } else { "STRICT_DNS" },
            "dns_lookup_family": "V4_PREFERRED",
            "connect_timeout": "5s",
            "circuit_breakers": {"thresholds": [{
                "max_connections": MAX_OPEN_REQUESTS, "max_requests": MAX_OPEN_REQUESTS, "max_pending_requests": MAX_OPEN_REQUESTS,
            }]},
            "typed_extension_protocol_options": {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": {
                "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions",
                // Under uvicorn's 5 s, so that Envoy does not reuse a connection that the model server is closing.
                "common_http_protocol_options": {"idle_timeout": if self.tls { "55s" } else { "4s" }},
                protocol.0: protocol.1,
            }},
            "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": [{"endpoint": {"address": address}}]}]},
        });
        if self.tls {
            let name = json!({"san_type": if is_ip { "IP_ADDRESS" } else { "DNS" }, "matcher": {"exact": self.host}});
            cluster["transport_socket"] = json!({"name": "envoy.transport_sockets.tls", "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
                "sni": if is_ip { "" } else { &self.host },
                "common_tls_context": {
                    "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
                    "alpn_protocols": if http2 { json!(["h2"]) } else { json!([]) },
                    "validation_context": {"trusted_ca": {"filename": ca_file}, "match_typed_subject_alt_names": [name]},
                },
            }});
        }
        cluster
    }
}

fn cluster_name(upstream: &Upstream) -> String {
    format!("signalbox_upstream_{}", upstream.name)
}

/// The sidecar's cluster and the upstreams'.
pub fn clusters(project: &Project, sidecar: &str, system_ca_file: &Path) -> Result<Vec<Value>> {
    let cluster = |upstream: &Upstream, name: &str, http2| {
        let own = project.config.upstreams[&upstream.name].ca_file.as_ref().map(|file| absolute(project, file));
        Some(Endpoint::of(upstream)?.cluster(name, own.as_deref().unwrap_or(system_ca_file), http2))
    };
    let mut clusters =
        vec![Endpoint::parse(&format!("http://{sidecar}"))?.cluster(SIDECAR_CLUSTER, system_ca_file, false)];
    clusters.extend(
        project.policy.upstreams.iter().filter_map(|upstream| cluster(upstream, &cluster_name(upstream), false)),
    );
    clusters.extend(project.default_upstream().and_then(|upstream| cluster(upstream, GRPC_CLUSTER, true)));
    Ok(clusters)
}

fn absolute(project: &Project, file: &Path) -> std::path::PathBuf {
    let path = project.dir.join(file);
    std::path::absolute(&path).unwrap_or(path)
}

/// One route for each upstream, on the header that the filter sets, and then routes for all other traffic.
pub fn routes(project: &Project) -> Vec<Value> {
    // A reply can stream for minutes. The connection manager's idle timeout ends one that has stalled.
    let to = |cluster: &str, host: &str| {
        ("route", json!({"cluster": cluster, "timeout": "0s", "host_rewrite_literal": host}))
    };
    let error = |status: u16, message: &str| {
        (
            "direct_response",
            json!({"status": status, "body": {"inline_string": json!({"error": {"message": message}}).to_string()}}),
        )
    };
    let default = project.default_upstream().and_then(|upstream| Some((upstream, Endpoint::of(upstream)?)));
    let elsewhere = default.as_ref().map_or_else(
        || error(404, "no upstream with a URL serves this request"),
        |(upstream, endpoint)| to(&cluster_name(upstream), &endpoint.authority),
    );
    let route = |matcher: Value, (kind, action): (&str, Value)| json!({"match": matcher, kind: action});
    let named = project.policy.upstreams.iter().map(|upstream| {
        let action = match (Endpoint::of(upstream), &upstream.address) {
            (Some(endpoint), _) => to(&cluster_name(upstream), &endpoint.authority),
            (None, Some(_builtin)) => to(SIDECAR_CLUSTER, SIDECAR_CLUSTER),
            (None, None) => elsewhere.clone(),
        };
        route(
            json!({"prefix": "/", "headers": [{"name": headers::UPSTREAM, "string_match": {"exact": upstream.name}}]}),
            action,
        )
    });
    let tool_loop = route(
        json!({"prefix": "/", "headers": [{"name": headers::UPSTREAM, "string_match": {"exact": headers::LOOP_UPSTREAM}}]}),
        to(SIDECAR_CLUSTER, SIDECAR_CLUSTER),
    );
    let unknown = route(
        json!({"prefix": "/", "headers": [{"name": headers::UPSTREAM, "present_match": true}]}),
        error(503, "Envoy has no route to the chosen upstream yet; apply the output of `signalbox render`"),
    );
    let grpc = default
        .as_ref()
        .map(|(_, endpoint)| route(json!({"prefix": "/", "grpc": {}}), to(GRPC_CLUSTER, &endpoint.authority)));
    named.chain([tool_loop, unknown]).chain(grpc).chain([route(json!({"prefix": "/"}), elsewhere.clone())]).collect()
}
