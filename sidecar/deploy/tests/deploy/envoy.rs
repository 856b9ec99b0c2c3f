use serde_json::{Value, json};
use signalbox_deploy::render::envoy::{IMAGE_CA_FILE, Layout, Module, Standalone};

use crate::{pluck, project};

fn bootstrap(extra_config: &str) -> Value {
    let envoy = Standalone {
        listen: "0.0.0.0:8080".parse().unwrap(),
        sidecar: "127.0.0.1:8081".to_owned(),
        admin_port: Some(9901),
        layout: Layout::Single,
        module: Module::FromSidecar {
            sha256: "digest".to_owned(),
        },
        ca_file: IMAGE_CA_FILE.into(),
    };
    envoy.bootstrap(&project(extra_config)).unwrap()
}

fn connection_manager(bootstrap: &Value) -> &Value {
    let listener = &bootstrap["static_resources"]["listeners"][0];
    &listener["filter_chains"][0]["filters"][0]["typed_config"]
}

fn plugin(extra_config: &str) -> Value {
    let bootstrap = bootstrap(extra_config);
    connection_manager(&bootstrap)["http_filters"][0]["typed_config"]["config"].clone()
}

#[test]
fn the_admin_interface_stays_on_loopback() {
    let admin = &bootstrap("")["admin"]["address"]["socket_address"];
    assert_eq!(admin["address"], "127.0.0.1");
}

#[test]
fn a_tls_upstream_is_verified_by_name() {
    let cluster = &bootstrap("")["static_resources"]["clusters"][2];
    assert_eq!(cluster["name"], "signalbox_upstream_paid");
    let tls = &cluster["transport_socket"]["typed_config"]["common_tls_context"];
    let expected = json!({
        "trusted_ca": {"filename": IMAGE_CA_FILE},
        "match_typed_subject_alt_names": [
            {"san_type": "DNS", "matcher": {"exact": "api.example.com"}},
        ],
    });
    assert_eq!(tls["validation_context"], expected);
}

#[test]
fn an_unknown_upstream_is_refused_before_the_default_route_can_take_its_key() {
    let bootstrap = bootstrap("");
    let routes = &connection_manager(&bootstrap)["route_config"]["virtual_hosts"][0]["routes"];
    let clusters = json!([
        "signalbox_upstream_local",
        "signalbox_upstream_paid",
        "signalbox",
        null,
        "signalbox_grpc",
        "signalbox_upstream_local",
    ]);
    assert_eq!(pluck(routes, "/route/cluster"), clusters);
    assert_eq!(routes[3]["match"]["headers"][0]["present_match"], true);
    assert_eq!(routes[3]["direct_response"]["status"], 503);
}

#[test]
fn the_module_is_pinned_and_sees_only_the_named_secrets() {
    let vm = &plugin("")["vm_config"];
    assert_eq!(vm["code"]["remote"]["sha256"], "digest");
    let variables = &vm["environment_variables"]["host_env_keys"];
    assert_eq!(*variables, json!(["PAID_KEY", "SIGNALBOX_TOKEN"]));
}

#[test]
fn a_failed_filter_is_skipped_only_if_the_config_allows_it() {
    assert_eq!(
        plugin("on_failure: closed")["failure_policy"],
        "FAIL_RELOAD"
    );
    assert_eq!(plugin("on_failure: open")["failure_policy"], "FAIL_OPEN");
}
