//! Requests that the filter decides alone: routes, credentials, guards and shadow mode.

use signalbox_core::pass;
use signalbox_protocol::headers::{DEGRADED, INTENT, PASS, ROUTE, UPSTREAM};
use signalbox_protocol::plugin::Role;
use signalbox_protocol::policy::{Action, Deny, Mode, Personal, Policy};
use signalbox_protocol::refusal::Cause;

use crate::fixtures::*;
use crate::mock::{TICK, TOKEN, UPSTREAM_KEY};

fn denying(pattern: &str) -> Policy {
    let deny = Deny {
        pattern: pattern.into(),
        message: "not here".into(),
        user_only: false,
    };
    Policy {
        deny: vec![deny],
        ..policy()
    }
}

#[test]
fn a_chat_goes_to_the_upstream_of_its_intent() {
    for envoy in [single(&policy()), pair(&policy())] {
        let id = envoy.chat("I want a refund");

        let sent = envoy.upstream_request(id).unwrap();
        assert_eq!(sent.header(UPSTREAM), Some("billing"));
        assert_eq!(sent.header(ROUTE), Some("refunds"));
        assert_eq!(sent.json()["model"], "billing-model");
        let length = sent.body.len().to_string();
        assert_eq!(sent.header("content-length"), Some(length.as_str()));
        assert!(envoy.callout().is_none());
        assert_eq!(envoy.complete(id).header(INTENT), Some("refund"));
    }
}

#[test]
fn a_chat_that_no_route_claims_keeps_its_body_and_credential() {
    let envoy = single(&policy());
    let headers = chat_headers(&[("authorization", "Bearer mine")]);
    let id = envoy.send(headers, &chat_body("hello"));

    let sent = envoy.upstream_request(id).unwrap();
    assert_eq!(sent.text(), chat_body("hello"));
    assert_eq!(sent.header("authorization"), Some("Bearer mine"));
    assert_eq!(sent.header(UPSTREAM), None);
}

#[test]
fn a_chat_that_is_passed_on_makes_only_these_host_calls() {
    let envoy = single(&policy());
    envoy.state().host_calls.clear();
    envoy.complete(envoy.chat("hello"));

    let request = "headers now now read_body now add_header add_header";
    let response = "header set_header set_header read_body now";
    let calls = envoy.state().host_calls.join(" ");
    assert_eq!(calls, format!("{request} {response}"));
}

#[test]
fn other_traffic_streams_through_without_reserved_headers() {
    let envoy = single(&policy());
    let id = envoy.send_headers(post("/v1/files", &[(UPSTREAM, "billing")]));
    envoy.send_body(id, b"first part", false);

    let sent = envoy.upstream_request(id).unwrap();
    assert_eq!(sent.text(), "first part");
    assert_eq!(sent.header(UPSTREAM), None);
}

#[test]
fn a_chat_that_ends_in_trailers_is_decided_and_loses_reserved_ones() {
    let envoy = single(&policy());
    let id = envoy.send_headers(chat_headers(&[]));
    envoy.send_body(id, chat_body("refund").as_bytes(), false);
    assert!(envoy.is_waiting(id));
    envoy.send_trailers(id, headers(&[(UPSTREAM, "general"), ("checksum", "1")]));

    let sent = envoy.upstream_request(id).unwrap();
    assert_eq!(sent.header(UPSTREAM), Some("billing"));
    assert_eq!(
        envoy.state().requests[id].trailers.0,
        headers(&[("checksum", "1")]).0
    );
}

#[test]
fn a_route_can_answer_in_place_of_a_model() {
    let envoy = single(&policy_with(Action::Say("Call us.".into())));
    let id = envoy.chat("refund");

    let answer = envoy.response(id).unwrap().json();
    assert_eq!(answer["choices"][0]["message"]["content"], "Call us.");
    assert!(envoy.upstream_request(id).is_none());
}

#[test]
fn an_upstreams_key_replaces_all_of_the_clients_credentials() {
    let envoy = single(&policy());
    let credentials = [("authorization", "Bearer mine"), ("cookie", "session=1")];
    let headers = post("/proxy/chat/completions?key=mine&a=1", &credentials);
    let id = envoy.send(headers, &chat_body("refund"));

    let sent = envoy.upstream_request(id).unwrap();
    let bearer = format!("Bearer {UPSTREAM_KEY}");
    assert_eq!(sent.header("authorization"), Some(bearer.as_str()));
    assert_eq!(sent.header("cookie"), None);
    assert_eq!(sent.header(":path"), Some("/v1/chat/completions?a=1"));
}

#[test]
fn a_clients_credential_follows_it_elsewhere_only_if_the_upstream_asks() {
    for (forward_credentials, expected) in [(false, None), (true, Some("Bearer mine"))] {
        let mut policy = policy();
        policy.upstreams[BILLING].key_variable = None;
        policy.upstreams[BILLING].forward_credentials = forward_credentials;
        let envoy = single(&policy);
        let headers = chat_headers(&[("authorization", "Bearer mine")]);
        let id = envoy.send(headers, &chat_body("refund"));

        let sent = envoy.upstream_request(id).unwrap();
        assert_eq!(sent.header("authorization"), expected);
    }
}

#[test]
fn a_key_is_withheld_when_envoy_routes_its_upstream_elsewhere() {
    let mut config = config(Role::Single);
    config
        .routed
        .insert("billing".into(), "https://old.test".into());
    let envoy = envoy_with(&[config], &policy());

    let message = envoy.expect_refusal(envoy.chat("refund"), 503);
    assert!(message.contains("no route to the upstream `billing`"));
}

#[test]
fn a_denied_phrase_is_refused() {
    for envoy in [single(&denying("falcon")), pair(&denying("falcon"))] {
        let id = envoy.chat("about project falcon");
        assert_eq!(envoy.expect_refusal(id, 403), "not here");
    }
}

#[test]
fn personal_data_is_masked_even_when_no_route_claims_the_chat() {
    let mut policy = policy();
    policy.upstreams[0].mask = vec![Personal::Email];
    let envoy = single(&policy);

    let sent = envoy
        .upstream_request(envoy.chat("write to kim@example.org"))
        .unwrap();
    assert!(sent.text().contains("write to"));
    assert!(!sent.text().contains("kim@example.org"));
}

#[test]
fn an_unknown_tenant_is_refused_from_its_headers_and_its_body_stays_held() {
    let envoy = single(&tenant_policy(None));
    let id = envoy.send_headers(chat_headers(&[("x-tenant", "stranger")]));
    envoy.send_body(id, chat_body("hello").as_bytes(), true);

    assert!(envoy.expect_refusal(id, 403).contains("not known"));
}

#[test]
fn a_tenant_reaches_only_the_upstreams_that_it_is_granted() {
    let envoy = single(&tenant_policy(None));

    assert!(
        envoy
            .upstream_request(envoy.chat_as("acme", "hello"))
            .is_some()
    );
    let message = envoy.expect_refusal(envoy.chat_as("acme", "refund"), 403);
    assert!(message.contains("no grant for the upstream `billing`"));
}

#[test]
fn a_pass_exempts_the_tool_loops_call_until_it_expires() {
    let mut envoy = single(&denying("falcon"));
    let now = envoy.state().now.as_secs();
    let pass = pass::issue(TOKEN, "general.test", "/v1/chat/completions", now);
    let headers = chat_headers(&[(PASS, &pass)]);

    let id = envoy.send(headers.clone(), &chat_body("falcon"));
    assert_eq!(envoy.upstream_request(id).unwrap().header(PASS), None);
    envoy.advance(31 * SECOND);
    envoy.expect_refusal(envoy.send(headers, &chat_body("falcon")), 403);
}

#[test]
fn shadow_mode_changes_nothing_and_records_what_it_would_have_done() {
    let mut envoy = single(&Policy {
        mode: Mode::Shadow,
        ..denying("falcon")
    });
    for text in ["refund", "falcon"] {
        let body = chat_body(text);
        let (start, end) = body.split_at(10);
        let id = envoy.send_headers(chat_headers(&[]));
        envoy.send_body(id, start.as_bytes(), false);
        assert_eq!(envoy.upstream_request(id).unwrap().text(), start);
        envoy.send_body(id, end.as_bytes(), true);

        let sent = envoy.upstream_request(id).unwrap();
        assert_eq!(sent.text(), body);
        assert_eq!(sent.headers.0, chat_headers(&[]).0);
        let response = envoy.complete(id);
        assert_eq!(response.header(INTENT), None);
        assert_eq!(response.header(DEGRADED), None);
    }
    envoy.advance(TICK);

    let records = envoy.sidecar.records();
    assert!(records.iter().all(|record| record.shadow));
    assert_eq!(records[0].upstream.as_deref(), Some("billing"));
    assert_eq!(records[1].refused, Some(Cause::Denied));
}
