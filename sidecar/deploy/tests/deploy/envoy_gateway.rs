use serde_json::json;
use signalbox_deploy::render::envoy_gateway::EnvoyGateway;
use signalbox_deploy::render::mesh::Manifest;

use crate::{EXACT_HOSTS, MODULE, parse_options, pluck, project, spec};

fn render(extra_config: &str) -> Vec<Manifest> {
    let gateway: EnvoyGateway = parse_options(&[]);
    gateway.manifests(&project(extra_config), MODULE).unwrap()
}

#[test]
fn the_filter_covers_the_whole_gateway_only_if_the_hosts_are_named() {
    for (config, kind) in [("", "HTTPRoute"), (EXACT_HOSTS, "Gateway")] {
        let manifests = render(config);
        let policy = spec(&manifests, "EnvoyExtensionPolicy", "signalbox");
        assert_eq!(policy["targetRefs"][0]["kind"], kind);
    }
}

#[test]
fn an_upstream_is_matched_by_exact_paths_so_that_no_other_route_takes_its_key() {
    let manifests = render("");
    let rule = &spec(&manifests, "HTTPRoute", "signalbox")["rules"][3];
    assert_eq!(rule["backendRefs"][0]["name"], "signalbox-paid");
    let paths = json!([
        "/v1/chat/completions",
        "/v1/responses",
        "/v1/messages",
        "/.*"
    ]);
    assert_eq!(pluck(&rule["matches"], "/path/value"), paths);
}

#[test]
fn a_tls_upstream_is_verified_by_name() {
    let manifests = render("");
    let policy = spec(&manifests, "BackendTLSPolicy", "signalbox-paid");
    let expected = json!({"hostname": "api.example.com", "wellKnownCACertificates": "System"});
    assert_eq!(policy["validation"], expected);
}
