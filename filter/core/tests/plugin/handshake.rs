//! How a request's headers are held: by the filter itself, or by a reader's holder.

use std::assert_matches;

use signalbox_core::plugin::ConfigError;
use signalbox_protocol::headers::UPSTREAM;
use signalbox_protocol::plugin::{PluginConfig, Role};

use crate::fixtures::*;
use crate::mock::{Envoy, TICK, UPSTREAM_KEY};

#[test]
fn a_holder_keeps_the_headers_until_the_reader_has_decided() {
    let envoy = pair(&policy());
    envoy.state().allow_on_headers_stop_iteration = false;
    let body = chat_body("refund");
    let (start, end) = body.split_at(10);
    let id = envoy.send_headers(chat_headers(&[]));
    envoy.send_body(id, start.as_bytes(), false);
    assert!(envoy.is_waiting(id));

    envoy.send_body(id, end.as_bytes(), true);
    let sent = envoy.upstream_request(id).unwrap();
    assert_eq!(sent.header(UPSTREAM), Some("billing"));
    assert_eq!(sent.json()["messages"][0]["content"], "refund");
}

#[test]
fn a_pair_puts_back_the_length_of_a_body_that_it_did_not_change() {
    let envoy = pair(&policy());
    let sent = envoy.upstream_request(envoy.chat("hello")).unwrap();
    let length = chat_body("hello").len().to_string();
    assert_eq!(sent.header("content-length"), Some(length.as_str()));
}

#[test]
fn a_key_reaches_the_holder_without_entering_a_property() {
    let envoy = pair(&policy());
    let id = envoy.chat("refund");

    let sent = envoy.upstream_request(id).unwrap();
    assert!(sent.header("authorization").unwrap().contains(UPSTREAM_KEY));
    for value in envoy.state().requests[id].properties.values() {
        assert!(!String::from_utf8_lossy(value).contains(UPSTREAM_KEY));
    }
}

#[test]
fn a_holder_lets_other_traffic_by() {
    let envoy = pair(&policy());
    let id = envoy.send_headers(post("/v1/files", &[]));
    assert!(envoy.upstream_request(id).is_some());
}

#[test]
fn a_holder_leaves_alone_a_request_that_envoy_has_answered_meanwhile() {
    let envoy = pair(&policy());
    envoy.state().delays_queues = true;
    let id = envoy.chat("refund");
    envoy.respond(id, 408, "stream timeout");

    envoy.state().delays_queues = false;
    envoy.run_deferred();
    assert!(envoy.upstream_request(id).is_none());
}

#[test]
fn a_reader_without_a_holder_after_it_says_so() {
    let mut envoy = envoy_with(&[config(Role::Reader)], &policy());
    let id = envoy.chat("refund");

    envoy.advance(2 * SECOND - TICK);
    assert!(envoy.response(id).is_none());
    envoy.advance(TICK);
    assert!(envoy.expect_refusal(id, 500).contains("no holder"));
}

#[test]
fn a_single_filter_whose_body_is_withheld_names_the_missing_flag() {
    let mut envoy = single(&policy());
    envoy.state().allow_on_headers_stop_iteration = false;
    let id = envoy.chat("refund");

    envoy.advance(2 * SECOND);
    let message = envoy.expect_refusal(id, 500);
    assert!(message.contains("allow_on_headers_stop_iteration"));
}

#[test]
fn a_slow_client_is_not_taken_for_a_missing_flag() {
    let mut envoy = single(&policy());
    let body = chat_body("hello");
    let length = body.len().to_string();
    let id = envoy.send_headers(chat_headers(&[("content-length", &length)]));
    envoy.advance(5 * SECOND);
    let (start, end) = body.split_at(10);
    envoy.send_body(id, start.as_bytes(), false);
    envoy.advance(5 * SECOND);
    envoy.send_body(id, end.as_bytes(), true);

    let sent = envoy.upstream_request(id).unwrap();
    assert_eq!(sent.header("content-length"), Some(length.as_str()));
}

#[test]
fn only_a_holder_can_do_without_a_cluster() {
    let holder = PluginConfig {
        role: Role::Holder,
        ..PluginConfig::default()
    };
    let mut envoy = Envoy::default();
    let single = envoy.add_filter(&PluginConfig::default());
    assert_matches!(single, Err(ConfigError::NoCluster));
    assert_matches!(envoy.add_filter(&holder), Ok(()));
}
