//! Envoy's clusters for the sidecar and the config's upstreams.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use signalbox_compiler::Project;
use signalbox_protocol::policy::Upstream;

use crate::render::endpoint::{CONNECT_TIMEOUT, Endpoint};
use crate::render::filter::SIDECAR_CLUSTER;
use crate::render::limits::MAX_OPEN_REQUESTS;

/// The default upstream again, over HTTP/2, which gRPC needs.
pub(super) const GRPC_CLUSTER: &str = "signalbox_grpc";
const PROTOCOL_OPTIONS: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
const TLS_CONTEXT_TYPE: &str =
    "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext";

#[derive(Clone, Copy, PartialEq, Eq)]
enum HttpVersion {
    /// Whatever TLS negotiates, and HTTP/1.1 in plain text.
    Auto,
    Http2,
}

pub(super) fn cluster_name(upstream: &Upstream) -> String {
    format!("signalbox_upstream_{}", upstream.name)
}

/// The sidecar's cluster and the upstreams'.
pub(super) fn all(project: &Project, sidecar: &str, system_ca_file: &Path) -> Result<Vec<Value>> {
    let sidecar = Endpoint::parse(&format!("http://{sidecar}"))?;
    let mut clusters = vec![cluster(
        SIDECAR_CLUSTER,
        &sidecar,
        system_ca_file,
        HttpVersion::Auto,
    )];
    for upstream in &project.policy.upstreams {
        if let Some(endpoint) = Endpoint::of(upstream) {
            let name = cluster_name(upstream);
            let ca_file = ca_file(project, upstream, system_ca_file);
            clusters.push(cluster(&name, &endpoint, &ca_file, HttpVersion::Auto));
        }
    }
    if let Some(upstream) = project.default_upstream()
        && let Some(endpoint) = Endpoint::of(upstream)
    {
        let ca_file = ca_file(project, upstream, system_ca_file);
        clusters.push(cluster(
            GRPC_CLUSTER,
            &endpoint,
            &ca_file,
            HttpVersion::Http2,
        ));
    }
    Ok(clusters)
}

/// The certificates that the upstream is verified against.
fn ca_file(project: &Project, upstream: &Upstream, system_ca_file: &Path) -> PathBuf {
    let Some(file) = &project.config.upstreams[&upstream.name].ca_file else {
        return system_ca_file.to_owned();
    };
    let path = project.dir.join(file);
    std::path::absolute(&path).unwrap_or(path)
}

fn cluster(name: &str, endpoint: &Endpoint, ca_file: &Path, version: HttpVersion) -> Value {
    // Envoy's resolver does not find `localhost` on every machine.
    let host = match endpoint.host.as_str() {
        "localhost" => "127.0.0.1",
        host => host,
    };
    let address = json!({"socket_address": {"address": host, "port_value": endpoint.port}});
    let mut cluster = json!({
        "name": name,
        "type": if host.parse::<IpAddr>().is_ok() { "STATIC" } else { "STRICT_DNS" },
        "dns_lookup_family": "V4_PREFERRED",
        "connect_timeout": CONNECT_TIMEOUT,
        "circuit_breakers": {"thresholds": [{
            "max_connections": MAX_OPEN_REQUESTS,
            "max_requests": MAX_OPEN_REQUESTS,
            "max_pending_requests": MAX_OPEN_REQUESTS,
            "max_retries": MAX_OPEN_REQUESTS,
        }]},
        "typed_extension_protocol_options": {PROTOCOL_OPTIONS: protocol_options(endpoint, version)},
        "load_assignment": {
            "cluster_name": name,
            "endpoints": [{"lb_endpoints": [{"endpoint": {"address": address}}]}],
        },
    });
    if endpoint.tls {
        cluster["transport_socket"] = tls_socket(endpoint, ca_file, version);
    }
    cluster
}

fn protocol_options(endpoint: &Endpoint, version: HttpVersion) -> Value {
    let mut options = json!({
        "@type": format!("type.googleapis.com/{PROTOCOL_OPTIONS}"),
        "common_http_protocol_options": {"idle_timeout": endpoint.idle_timeout()},
    });
    if version == HttpVersion::Http2 {
        options["explicit_http_config"] = json!({"http2_protocol_options": {}});
    } else if endpoint.tls {
        options["auto_config"] = json!({});
    } else {
        options["explicit_http_config"] = json!({"http_protocol_options": {}});
    }
    options
}

fn tls_socket(endpoint: &Endpoint, ca_file: &Path, version: HttpVersion) -> Value {
    let is_ip = endpoint.is_ip();
    let alpn_protocols: &[&str] = match version {
        HttpVersion::Auto => &[],
        HttpVersion::Http2 => &["h2"],
    };
    json!({
        "name": "envoy.transport_sockets.tls",
        "typed_config": {
            "@type": TLS_CONTEXT_TYPE,
            "sni": if is_ip { "" } else { &endpoint.host },
            "common_tls_context": {
                "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
                "alpn_protocols": alpn_protocols,
                "validation_context": {
                    "trusted_ca": {"filename": ca_file},
                    "match_typed_subject_alt_names": [{
                        "san_type": if is_ip { "IP_ADDRESS" } else { "DNS" },
                        "matcher": {"exact": endpoint.host},
                    }],
                },
            },
        },
    })
}
