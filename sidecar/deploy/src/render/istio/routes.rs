//! How Istio gets a request from `x-signalbox-upstream` to that upstream.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::Result;
use serde_json::{Value, json};
use signalbox_compiler::Project;
use signalbox_protocol::headers;

use super::{Istio, ProxyKind};
use crate::render::envoy::{IMAGE_CA_FILE, STREAM_IDLE_TIMEOUT};
use crate::render::mesh::{self, Hop, LONGEST_REPLY, Manifest, NAME};
use crate::render::upstreams::{self, NO_ROUTE_YET};

/// Failures after which nothing was sent. To repeat anything else could pay for a reply twice.
const SAFE_RETRIES: &str = "connect-failure,refused-stream";

/// Whether the mesh already knows the hop's host, and secures the connection to it.
fn is_in_mesh(hop: &Hop<'_>) -> bool {
    hop.is_sidecar || (hop.endpoint.host.contains(".svc.") && !hop.endpoint.tls)
}

/// The host and port by which Istio knows the hop. An outside host gets a private name, so that
/// Signalbox's TLS settings do not wrap the connections that applications make to it themselves.
fn destination(hop: &Hop<'_>) -> (String, u16) {
    if is_in_mesh(hop) {
        (hop.endpoint.host.clone(), hop.endpoint.port)
    } else {
        (format!("{}.upstream.internal", hop.resource_name()), 80)
    }
}

pub(super) fn cluster(hop: &Hop<'_>) -> String {
    let (host, port) = destination(hop);
    format!("outbound|{port}||{host}")
}

/// What makes a host outside the mesh known to it.
pub(super) fn services(project: &Project, namespace: &str, hop: &Hop<'_>) -> Vec<Manifest> {
    if is_in_mesh(hop) {
        return Vec::new();
    }
    let ((host, port), endpoint, name) = (destination(hop), &hop.endpoint, hop.resource_name());
    let is_ip = endpoint.host.parse::<IpAddr>().is_ok();
    let entry = json!({
        "hosts": [host],
        "exportTo": ["."],
        "location": "MESH_EXTERNAL",
        "resolution": if is_ip { "STATIC" } else { "DNS" },
        "ports": [{"name": "http", "number": port, "protocol": "HTTP"}],
        "endpoints": [{"address": endpoint.host, "ports": {"http": endpoint.port}}],
    });
    let tls = endpoint.tls.then(|| {
        json!({
            "mode": "SIMPLE",
            "sni": (!is_ip).then_some(&endpoint.host),
            "subjectAltNames": [endpoint.host],
            "caCertificates": project.config.upstreams[hop.name].ca_file.clone().unwrap_or(IMAGE_CA_FILE.into()),
        })
    });
    let pool =
        json!({"tcp": {"connectTimeout": "5s"}, "http": {"idleTimeout": endpoint.idle_timeout()}});
    let rule = json!({"host": host, "exportTo": ["."], "trafficPolicy": {"connectionPool": pool, "tls": tls}});
    let why = format!(
        "The upstream `{}`, under a name that only Signalbox's routes use.",
        hop.name
    );
    vec![
        Manifest::new(
            "networking.istio.io/v1/ServiceEntry",
            namespace,
            &name,
            why,
            entry,
        ),
        Manifest::new(
            "networking.istio.io/v1/DestinationRule",
            namespace,
            &name,
            "How it is connected to.",
            rule,
        ),
    ]
}

fn http_routes(project: &Project, hops: &[Hop<'_>]) -> Vec<Value> {
    let route = |hop: &Hop<'_>| {
        let (host, port) = destination(hop);
        json!({
            "name": hop.resource_name(),
            "match": [{"headers": {headers::UPSTREAM: {"exact": hop.name}}}],
            "rewrite": {"authority": hop.endpoint.authority},
            "route": [{"destination": {"host": host, "port": {"number": port}}}],
            "timeout": LONGEST_REPLY,
            "retries": {"attempts": 2, "retryOn": SAFE_RETRIES},
        })
    };
    let unknown = json!({
        "name": format!("{NAME}.unknown"),
        "match": [{
            "headers": {headers::UPSTREAM: {"regex": ".+"}},
            "withoutHeaders": mesh::unrouted(project).map(|names| json!({headers::UPSTREAM: {"regex": names}})),
        }],
        "directResponse": {"status": 503, "body": {"string": upstreams::error_body(NO_ROUTE_YET)}},
    });
    hops.iter().map(route).chain([unknown]).collect()
}

impl Istio {
    /// The routes to put first in a VirtualService of one's own.
    pub fn route_fragment(&self, project: &Project) -> Result<Value> {
        let mut fragment =
            json!({"http": http_routes(project, &Hop::all(project, &self.sources)?)});
        mesh::drop_nulls(&mut fragment);
        Ok(fragment)
    }

    pub(super) fn virtual_services(
        &self,
        project: &Project,
        hops: &[Hop<'_>],
    ) -> Result<Vec<Manifest>> {
        let manifest = |name: &str, why: &str, spec| {
            Manifest::new(
                "networking.istio.io/v1/VirtualService",
                self.namespace(),
                name,
                why,
                spec,
            )
        };
        let (hosts, routes) = (mesh::hosts(project)?, http_routes(project, hops));
        if self.proxy == ProxyKind::Gateway {
            let why = "Routes on the header that the filter sets. Istio merges them with your own for the same hosts,\n\
                       which serve all other requests.";
            let hosts = if hosts.is_empty() {
                json!(["*"])
            } else {
                json!(hosts)
            };
            let spec = json!({"hosts": hosts, "gateways": [self.gateway], "exportTo": ["."], "http": routes});
            return Ok(vec![manifest(NAME, why, spec)]);
        }
        let for_host = |host: &String| {
            let why = "Routes on the header that the filter sets. All other requests go where they were addressed.";
            let routes = [
                routes.as_slice(),
                &[json!({"route": [{"destination": {"host": host}}]})],
            ]
            .concat();
            manifest(
                &mesh::resource_name(host),
                why,
                json!({"hosts": [host], "exportTo": ["."], "http": routes}),
            )
        };
        Ok(hosts.iter().map(for_host).collect())
    }

    /// The routes that must win whatever other VirtualServices say.
    pub(super) fn pinned_routes(&self, project: &Project, hops: &[Hop<'_>]) -> Manifest {
        let why = "Puts these routes first in every virtual host. Istio merges VirtualServices in no fixed order, and\n\
                   another's route must never receive a request that carries a provider's key.";
        let pins_all = !self.has_virtual_service() || mesh::exact_hosts(project).is_none();
        let patch = |hop: &Hop<'_>| {
            let route = json!({
                "name": hop.resource_name(),
                "match": upstreams::on_upstream(hop.name),
                "route": {
                    "cluster": cluster(hop),
                    "host_rewrite_literal": hop.endpoint.authority,
                    "timeout": "0s",
                    "idle_timeout": STREAM_IDLE_TIMEOUT,
                    "retry_policy": {"retry_on": SAFE_RETRIES, "num_retries": 2},
                },
            });
            self.patch("HTTP_ROUTE", None, "INSERT_FIRST", route)
        };
        let patches = hops
            .iter()
            .filter(|hop| pins_all || hop.carries_secret())
            .map(patch)
            .collect();
        let mut manifest = self.envoy_filter("routes", why, patches);
        // Waypoints and slimmed gateways get only the clusters that a VirtualService or this
        // annotation names.
        let hosts: BTreeSet<_> = hops.iter().map(|hop| destination(hop).0).collect();
        manifest.object["metadata"]["annotations"] =
            json!({"envoyfilter.istio.io/referenced-services": Vec::from_iter(hosts).join(",")});
        manifest
    }
}
