//! Envoy clusters and routes for the config's upstreams.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use signalbox_compiler::{BUILTIN_ORIGIN, Project};
use signalbox_protocol::headers;
use signalbox_protocol::policy::Upstream;
use url::Url;

use super::mesh;

pub const SIDECAR_CLUSTER: &str = "signalbox";
const GRPC_CLUSTER: &str = "signalbox_grpc";
/// Envoy's default of 1,024 is soon reached by streams that each last a minute.
pub(super) const MAX_OPEN_REQUESTS: u32 = 65_536;

pub(super) const NO_ROUTE_YET: &str =
    "Envoy has no route to the chosen upstream yet; apply the output of `signalbox render`";

/// A host that Envoy connects to.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub host: String,
    pub port: u16,
    pub authority: String,
    pub tls: bool,
}

impl Endpoint {
    pub fn parse(origin: &str) -> Result<Self> {
        let url = Url::parse(origin).with_context(|| format!("`{origin}` is not an address"))?;
        Ok(Self {
            host: url
                .host_str()
                .unwrap_or_default()
                .trim_matches(['[', ']'])
                .to_owned(),
            port: url.port_or_known_default().unwrap_or_default(),
            authority: url.authority().to_owned(),
            tls: url.scheme() == "https",
        })
    }

    /// `None` for an upstream that needs no cluster of its own.
    pub fn of(upstream: &Upstream) -> Option<Self> {
        Self::parse(
            &upstream
                .address
                .as_ref()
                .filter(|address| address.origin != BUILTIN_ORIGIN)?
                .origin,
        )
        .ok()
    }

    /// In plain text, under uvicorn's 5 s, so that Envoy does not reuse a connection that the model
    /// server is closing.
    pub fn idle_timeout(&self) -> &'static str {
        if self.tls { "55s" } else { "4s" }
    }

    fn cluster(&self, name: &str, ca_file: &Path, http2: bool) -> Value {
        let is_ip = self.host.parse::<IpAddr>().is_ok();
        // Envoy's resolver does not find `localhost` on every machine.
        let reached_at = if self.host == "localhost" {
            "127.0.0.1"
        } else {
            &self.host
        };
        let address = json!({"socket_address": {"address": reached_at, "port_value": self.port}});
        let protocol = match (http2, self.tls) {
            (true, _) => (
                "explicit_http_config",
                json!({"http2_protocol_options": {}}),
            ),
            (false, true) => ("auto_config", json!({})),
            (false, false) => ("explicit_http_config", json!({"http_protocol_options": {}})),
        };
        let mut cluster = json!({
            "name": name,
            "type": if reached_at.parse::<IpAddr>().is_ok() { "STATIC" } else { "STRICT_DNS" },
            "dns_lookup_family": "V4_PREFERRED",
            "connect_timeout": "5s",
            "circuit_breakers": {"thresholds": [{
                "max_connections": MAX_OPEN_REQUESTS, "max_requests": MAX_OPEN_REQUESTS, "max_pending_requests": MAX_OPEN_REQUESTS,
                "max_retries": MAX_OPEN_REQUESTS,
            }]},
            "typed_extension_protocol_options": {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": {
                "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions",
                "common_http_protocol_options": {"idle_timeout": self.idle_timeout()},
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
        let own = project.config.upstreams[&upstream.name]
            .ca_file
            .as_ref()
            .map(|file| absolute(project, file));
        Some(Endpoint::of(upstream)?.cluster(name, own.as_deref().unwrap_or(system_ca_file), http2))
    };
    let mut clusters = vec![Endpoint::parse(&format!("http://{sidecar}"))?.cluster(
        SIDECAR_CLUSTER,
        system_ca_file,
        false,
    )];
    clusters.extend(
        project
            .policy
            .upstreams
            .iter()
            .filter_map(|upstream| cluster(upstream, &cluster_name(upstream), false)),
    );
    clusters.extend(
        project
            .default_upstream()
            .and_then(|upstream| cluster(upstream, GRPC_CLUSTER, true)),
    );
    Ok(clusters)
}

fn absolute(project: &Project, file: &Path) -> std::path::PathBuf {
    let path = project.dir.join(file);
    std::path::absolute(&path).unwrap_or(path)
}

/// Matches the requests for which the filter chose `name`.
pub(super) fn on_upstream(name: &str) -> Value {
    json!({"prefix": "/", "headers": [{"name": headers::UPSTREAM, "string_match": {"exact": name}}]})
}

pub(super) fn error_body(message: &str) -> String {
    json!({"error": {"message": message}}).to_string()
}

/// A reply can stream for minutes. The connection manager's idle timeout ends one that has stalled.
fn forward(matcher: Value, cluster: &str, host: &str) -> Value {
    json!({"match": matcher, "route": {"cluster": cluster, "timeout": "0s", "host_rewrite_literal": host}})
}

fn refuse(matcher: Value, status: u16, message: &str) -> Value {
    json!({"match": matcher, "direct_response": {"status": status, "body": {"inline_string": error_body(message)}}})
}

/// The routes on the header that the filter sets. An upstream with no URL matches none of them.
pub(super) fn header_routes(project: &Project) -> Vec<Value> {
    let to_sidecar = |name: &str| forward(on_upstream(name), SIDECAR_CLUSTER, SIDECAR_CLUSTER);
    let addressed = project
        .policy
        .upstreams
        .iter()
        .filter(|upstream| upstream.address.is_some());
    let named = addressed.map(|upstream| match Endpoint::of(upstream) {
        Some(endpoint) => forward(
            on_upstream(&upstream.name),
            &cluster_name(upstream),
            &endpoint.authority,
        ),
        None => to_sidecar(&upstream.name),
    });
    let is_unknown = match mesh::unrouted(project) {
        Some(names) => {
            json!({"name": headers::UPSTREAM, "string_match": {"safe_regex": {"regex": names}}, "invert_match": true})
        }
        None => json!({"name": headers::UPSTREAM, "present_match": true}),
    };
    let unknown = refuse(
        json!({"prefix": "/", "headers": [is_unknown]}),
        503,
        NO_ROUTE_YET,
    );
    named
        .chain([to_sidecar(headers::LOOP_UPSTREAM), unknown])
        .collect()
}

/// The routes on the filter's header, and then routes for all other traffic.
pub fn routes(project: &Project) -> Vec<Value> {
    let rest = match project
        .default_upstream()
        .and_then(|upstream| Some((upstream, Endpoint::of(upstream)?)))
    {
        Some((upstream, endpoint)) => vec![
            forward(
                json!({"prefix": "/", "grpc": {}}),
                GRPC_CLUSTER,
                &endpoint.authority,
            ),
            forward(
                json!({"prefix": "/"}),
                &cluster_name(upstream),
                &endpoint.authority,
            ),
        ],
        None => vec![refuse(
            json!({"prefix": "/"}),
            404,
            "no upstream with a URL serves this request",
        )],
    };
    [header_routes(project), rest].concat()
}
