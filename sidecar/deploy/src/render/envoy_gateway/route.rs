//! The HTTPRoute that gets a request from `x-signalbox-upstream` to that upstream.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use signalbox_compiler::Project;
use signalbox_protocol::headers;
use signalbox_protocol::policy::Api;

use super::backend::{backend_name, backend_ref};
use super::{EnvoyGateway, GATEWAY_API};
use crate::render::limits::MESH_ROUTE_TIMEOUT;
use crate::render::mesh::{self, Destination, Manifest, NAME};
use crate::render::upstream_header::unrouted_pattern;

/// The most rules that an HTTPRoute may have.
const MAX_RULES: usize = 16;
/// The first rule, the tool loop's, and the one for unknown upstreams.
const FIXED_RULES: usize = 3;
/// A path at which the sidecar has nothing, and so answers 404.
const NOT_FOUND_PATH: &str = "/no-route";

impl EnvoyGateway {
    pub(super) fn http_route(
        &self,
        project: &Project,
        destinations: &[Destination<'_>],
    ) -> Result<Manifest> {
        let comment = "The first rule gives a request a route on which the filter runs, and gives \
            the filter its cluster to the\n\
            sidecar. It answers 404, and yields to any older route of yours. The others match the \
            filter's header.";

        let everything = json!({"path": {"type": "PathPrefix", "value": "/"}});
        let mut rules = vec![not_found_rule(everything)];
        rules.extend(destinations.iter().map(forwarding_rule));
        if unrouted_pattern(project).is_none() {
            let header =
                json!({"type": "RegularExpression", "name": headers::UPSTREAM, "value": ".+"});
            let unknown_upstream = json!({"path": any_path(), "headers": [header]});
            rules.push(not_found_rule(unknown_upstream));
        }
        ensure!(
            rules.len() <= MAX_RULES,
            "one HTTPRoute has room for {} upstreams with a URL",
            MAX_RULES - FIXED_RULES
        );

        let hosts = mesh::hosts(project)?;
        let spec = json!({
            "parentRefs": [{"name": self.gateway}],
            "hostnames": (!hosts.is_empty()).then_some(hosts),
            "rules": rules,
        });
        let kind = format!("{GATEWAY_API}/v1/HTTPRoute");
        Ok(Manifest::new(&kind, &self.namespace, NAME, comment, spec))
    }

    /// The cluster that Envoy Gateway makes for the route's first rule, which leads to the sidecar.
    pub(super) fn sidecar_cluster(&self) -> String {
        format!("httproute/{}/{NAME}/rule/0", self.namespace)
    }
}

fn forwarding_rule(destination: &Destination<'_>) -> Value {
    let header = json!({"name": headers::UPSTREAM, "value": destination.name});
    let matches: Vec<Value> = path_matches(destination)
        .into_iter()
        .map(|path| json!({"path": path, "headers": [header]}))
        .collect();
    let endpoint = &destination.endpoint;
    let host_rewrite = (!endpoint.is_ip()).then(|| url_rewrite(json!({"hostname": endpoint.host})));
    json!({
        "matches": matches,
        "filters": host_rewrite,
        "backendRefs": [backend_ref(&backend_name(destination))],
        "timeouts": {"request": MESH_ROUTE_TIMEOUT},
    })
}

/// The path counts for more than a header, and an exact one for most. So each API's exact path is
/// listed, and no other route can take a key.
fn path_matches(destination: &Destination<'_>) -> Vec<Value> {
    let mut paths = Vec::new();
    if let Some(upstream) = destination.upstream
        && let Some(address) = &upstream.address
    {
        let base = address.base_path.as_deref().unwrap_or("/v1");
        for api in [Api::Chat, Api::Responses, Api::Messages] {
            paths.push(json!({"type": "Exact", "value": format!("{base}{}", api.endpoint())}));
        }
    }
    paths.push(any_path());
    paths
}

fn not_found_rule(matcher: Value) -> Value {
    let path = json!({"type": "ReplaceFullPath", "replaceFullPath": NOT_FOUND_PATH});
    json!({
        "matches": [matcher],
        "filters": url_rewrite(json!({"path": path})),
        "backendRefs": [backend_ref(NAME)],
    })
}

fn any_path() -> Value {
    json!({"type": "RegularExpression", "value": "/.*"})
}

fn url_rewrite(rewrite: Value) -> Value {
    json!([{"type": "URLRewrite", "urlRewrite": rewrite}])
}
