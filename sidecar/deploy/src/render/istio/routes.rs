//! How Istio gets a request from `x-signalbox-upstream` to that upstream.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use signalbox_compiler::Project;
use signalbox_protocol::headers;

use super::services::Service;
use super::{Istio, ProxyKind};
use crate::render::limits::{MESH_ROUTE_TIMEOUT, STREAM_IDLE_TIMEOUT};
use crate::render::mesh::{self, Destination, Manifest, NAME};
use crate::render::upstream_header::{
    NO_ROUTE_MESSAGE, NO_ROUTE_STATUS, error_body, route_match, unrouted_pattern,
};

const VIRTUAL_SERVICE: &str = "networking.istio.io/v1/VirtualService";
/// Failures after which nothing was sent. To repeat anything else could pay for a reply twice.
const SAFE_RETRIES: &str = "connect-failure,refused-stream";
const MAX_RETRIES: u32 = 2;

impl Istio {
    /// The routes to put first in a VirtualService of one's own.
    pub fn route_fragment(&self, project: &Project) -> Result<Value> {
        let destinations = Destination::all(project, &self.sources)?;
        let mut fragment = json!({"http": http_routes(project, &destinations)});
        mesh::drop_nulls(&mut fragment);
        Ok(fragment)
    }

    /// A VirtualService cannot bind to a Gateway API gateway.
    pub(super) fn supports_virtual_service(&self) -> bool {
        self.proxy != ProxyKind::Gateway || self.target.is_none()
    }

    pub(super) fn virtual_services(
        &self,
        project: &Project,
        destinations: &[Destination<'_>],
    ) -> Result<Vec<Manifest>> {
        let hosts = mesh::hosts(project)?;
        let routes = http_routes(project, destinations);
        if self.proxy == ProxyKind::Gateway {
            return Ok(vec![self.gateway_virtual_service(hosts, &routes)]);
        }
        Ok(hosts
            .iter()
            .map(|host| self.host_virtual_service(host, &routes))
            .collect())
    }

    fn gateway_virtual_service(&self, hosts: &[String], routes: &[Value]) -> Manifest {
        let comment = "Routes on the header that the filter sets. Istio merges them with your own \
            for the same hosts,\n\
            which serve all other requests.";
        let spec = json!({
            "hosts": if hosts.is_empty() { json!(["*"]) } else { json!(hosts) },
            "gateways": [self.gateway],
            "exportTo": ["."],
            "http": routes,
        });
        Manifest::new(VIRTUAL_SERVICE, self.namespace(), NAME, comment, spec)
    }

    fn host_virtual_service(&self, host: &str, routes: &[Value]) -> Manifest {
        let comment = "Routes on the header that the filter sets. All other requests go where they \
            were addressed.";
        let mut routes = routes.to_vec();
        routes.push(json!({"route": [{"destination": {"host": host}}]}));
        let spec = json!({"hosts": [host], "exportTo": ["."], "http": routes});
        let name = mesh::resource_name(host);
        Manifest::new(VIRTUAL_SERVICE, self.namespace(), &name, comment, spec)
    }

    /// The routes that must win whatever other VirtualServices say.
    pub(super) fn pinned_routes(
        &self,
        project: &Project,
        destinations: &[Destination<'_>],
    ) -> Manifest {
        let comment = "Puts these routes first in every virtual host. Istio merges VirtualServices \
            in no fixed order, and\n\
            another's route must never receive a request that carries a provider's key.";
        let pins_all = !self.supports_virtual_service() || !mesh::has_exact_hosts(project);
        let mut patches = Vec::new();
        let mut hosts = BTreeSet::new();
        for destination in destinations {
            if pins_all || destination.carries_secret() {
                let route = envoy_route(destination);
                patches.push(self.patch("HTTP_ROUTE", None, "INSERT_FIRST", route));
            }
            hosts.insert(Service::of(destination).host);
        }
        let mut manifest = self.envoy_filter("routes", comment, patches);
        // Waypoints and slimmed gateways get only the clusters that a VirtualService or this
        // annotation names.
        let hosts = Vec::from_iter(hosts).join(",");
        manifest.object["metadata"]["annotations"] =
            json!({"envoyfilter.istio.io/referenced-services": hosts});
        manifest
    }
}

/// A VirtualService's routes: one for each destination, and one that refuses unknown upstreams.
fn http_routes(project: &Project, destinations: &[Destination<'_>]) -> Vec<Value> {
    let mut routes: Vec<Value> = destinations.iter().map(http_route).collect();
    let unrouted =
        unrouted_pattern(project).map(|pattern| json!({headers::UPSTREAM: {"regex": pattern}}));
    routes.push(json!({
        "name": format!("{NAME}.unknown"),
        "match": [{"headers": {headers::UPSTREAM: {"regex": ".+"}}, "withoutHeaders": unrouted}],
        "directResponse": {
            "status": NO_ROUTE_STATUS,
            "body": {"string": error_body(NO_ROUTE_MESSAGE)},
        },
    }));
    routes
}

fn http_route(destination: &Destination<'_>) -> Value {
    let service = Service::of(destination);
    json!({
        "name": destination.resource_name(),
        "match": [{"headers": {headers::UPSTREAM: {"exact": destination.name}}}],
        "rewrite": {"authority": destination.endpoint.authority},
        "route": [{"destination": {"host": service.host, "port": {"number": service.port}}}],
        "timeout": MESH_ROUTE_TIMEOUT,
        "retries": {"attempts": MAX_RETRIES, "retryOn": SAFE_RETRIES},
    })
}

/// The same route in Envoy's own terms, for an EnvoyFilter.
fn envoy_route(destination: &Destination<'_>) -> Value {
    json!({
        "name": destination.resource_name(),
        "match": route_match(destination.name),
        "route": {
            "cluster": Service::of(destination).cluster(),
            "host_rewrite_literal": destination.endpoint.authority,
            "timeout": "0s",
            "idle_timeout": STREAM_IDLE_TIMEOUT,
            "retry_policy": {"retry_on": SAFE_RETRIES, "num_retries": MAX_RETRIES},
        },
    })
}
