use anyhow::Result;
use serde_json::{Value, json};
use signalbox_deploy::image::sha256;
use signalbox_deploy::render::istio::Istio;
use signalbox_deploy::render::mesh::Manifest;
use signalbox_protocol::headers::LOOP_UPSTREAM;

use crate::{EXACT_HOSTS, MODULE, parse_options, pluck, position, project, spec};

fn render(extra_config: &str, arguments: &[&str]) -> Result<Vec<Manifest>> {
    parse_options::<Istio>(arguments).manifests(&project(extra_config), MODULE)
}

fn refusal(arguments: &[&str]) -> String {
    render("", arguments).err().unwrap().to_string()
}

fn pinned_upstreams(extra_config: &str) -> Value {
    let manifests = render(extra_config, &[]).unwrap();
    let patches = &spec(&manifests, "EnvoyFilter", "signalbox-routes")["configPatches"];
    pluck(patches, "/patch/value/match/headers/0/string_match/exact")
}

#[test]
fn routes_are_applied_before_the_filter() {
    let manifests = render("", &[]).unwrap();
    let filter = position(&manifests, "WasmPlugin", "signalbox-reader");
    assert!(position(&manifests, "VirtualService", "signalbox") < filter);
    assert!(position(&manifests, "EnvoyFilter", "signalbox-routes") < filter);
}

#[test]
fn a_route_that_carries_a_secret_is_always_pinned() {
    assert_eq!(
        pinned_upstreams(EXACT_HOSTS),
        json!([LOOP_UPSTREAM, "paid"])
    );
    assert_eq!(
        pinned_upstreams(""),
        json!([LOOP_UPSTREAM, "local", "paid"])
    );
}

#[test]
fn a_request_is_retried_only_if_it_was_never_sent() {
    let manifests = render("", &[]).unwrap();
    let routes = &spec(&manifests, "VirtualService", "signalbox")["http"];
    let safe = "connect-failure,refused-stream";
    assert_eq!(
        pluck(routes, "/retries/retryOn"),
        json!([safe, safe, safe, null])
    );
}

#[test]
fn tls_applies_to_a_private_name_and_verifies_the_real_one() {
    let manifests = render("", &[]).unwrap();
    let rule = spec(&manifests, "DestinationRule", "signalbox-paid");
    assert_eq!(rule["host"], "signalbox-paid.upstream.internal");
    let tls = &rule["trafficPolicy"]["tls"];
    assert_eq!(tls["subjectAltNames"], json!(["api.example.com"]));
}

#[test]
fn the_reader_runs_before_the_holder_from_a_pinned_module() {
    let manifests = render("", &[]).unwrap();
    let reader = spec(&manifests, "WasmPlugin", "signalbox-reader");
    let holder = spec(&manifests, "WasmPlugin", "signalbox-holder");
    assert!(reader["priority"].as_u64().unwrap() > holder["priority"].as_u64().unwrap());
    assert_eq!(reader["sha256"], sha256(MODULE));
    assert_eq!(reader["vmConfig"], holder["vmConfig"]);
}

#[test]
fn an_image_without_a_digest_is_refused() {
    let error = refusal(&["--module", "oci://example.com/filter:latest"]);
    assert!(error.contains("pin the image"), "{error}");
}

#[test]
fn sidecars_are_refused_until_the_hosts_are_named() {
    let arguments = ["--proxy", "sidecar", "--namespace", "apps"];
    let error = refusal(&arguments);
    assert!(error.contains("`scope.hosts` must name each"), "{error}");
    assert!(render(EXACT_HOSTS, &arguments).is_ok());
}
