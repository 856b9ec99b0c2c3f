//! The callout: what it asks, what its answer does, and what happens without one.

use std::time::Duration;

use signalbox_protocol::callout::Verdict;
use signalbox_protocol::headers::{DEGRADED, KB_VERSION, SOURCES};
use signalbox_protocol::plugin::Role;
use signalbox_protocol::policy::RateLimits;
use signalbox_protocol::refusal::{Cause, Refusal};

use crate::fixtures::*;
use crate::mock::{Message, Package, TICK};

const FAILURES: &str = "signalbox_filter_callout_failures_total";

#[test]
fn a_chat_waits_for_its_passages_and_is_sent_with_them() {
    for envoy in [single(&knowledge_policy()), pair(&knowledge_policy())] {
        let id = envoy.chat("refund");
        assert!(envoy.is_waiting(id));
        let callout = envoy.decide(with_passage("Refunds take 5 days."));
        assert_eq!(callout.understanding.intent, "refund");

        let sent = envoy.upstream_request(id).unwrap();
        assert!(sent.text().contains("Refunds take 5 days."));
        let response = envoy.complete(id);
        assert_eq!(response.header(KB_VERSION), Some("v7"));
        assert_eq!(response.header(SOURCES), Some("returns#1"));
    }
}

#[test]
fn a_callout_carries_the_requests_tracing_headers() {
    let envoy = single(&knowledge_policy());
    let tracing = [("traceparent", "00-ab-cd-01"), ("x-request-id", "r1")];
    envoy.send(chat_headers(&tracing), &chat_body("refund"));

    let call = envoy.callout().unwrap();
    for (name, value) in tracing {
        assert_eq!(call.request.header(name), Some(value));
    }
}

#[test]
fn the_sidecars_refusal_reaches_the_client() {
    let envoy = single(&metered_policy());
    let id = envoy.chat_as("acme", "hello");
    envoy.decide(Verdict::Refuse(Refusal::new(
        Cause::RateLimited,
        "slow down",
    )));

    assert_eq!(envoy.expect_refusal(id, 429), "slow down");
}

#[test]
fn a_callout_times_out_when_the_policy_says() {
    let mut policy = knowledge_policy();
    policy.limits.callout_timeout_ms = 300;
    let mut envoy = single(&policy);
    let id = envoy.chat("refund");

    envoy.advance(Duration::from_millis(200));
    assert!(envoy.is_waiting(id));
    envoy.advance(TICK);
    assert!(envoy.expect_refusal(id, 503).contains("`handbook`"));
    assert_eq!(envoy.state().counter(FAILURES), 1);
}

#[test]
fn without_a_decision_a_limited_tenant_goes_on_degraded() {
    let failures = [
        None,
        Some(Message::new(500, "")),
        Some(Message::new(200, "{")),
    ];
    for failure in failures {
        let envoy = single(&metered_policy());
        let id = envoy.chat_as("acme", "hello");
        envoy.answer(&envoy.callout().unwrap(), failure);

        assert_eq!(envoy.complete(id).header(DEGRADED), Some("limits"));
    }
}

#[test]
fn a_strict_tenant_is_refused_at_once_when_the_sidecar_has_no_healthy_host() {
    let envoy = single(&tenant_policy(Some(RateLimits {
        strict: true,
        ..RateLimits::default()
    })));
    envoy.state().has_healthy_sidecar = false;

    envoy.expect_refusal(envoy.chat_as("acme", "hello"), 503);
    assert_eq!(envoy.state().counter(FAILURES), 1);
}

#[test]
fn a_sidecar_that_lacks_the_bundle_is_polled_on_the_next_tick() {
    let mut envoy = single(&knowledge_policy());
    envoy.sidecar.polls.clear();
    envoy.chat("refund");
    envoy.answer(&envoy.callout().unwrap(), Some(Message::new(409, "")));

    envoy.advance(TICK);
    assert_eq!(envoy.sidecar.polls.len(), 1);
}

#[test]
fn an_answer_is_ignored_once_envoy_has_ended_the_request() {
    let envoy = single(&knowledge_policy());
    let id = envoy.chat("refund");
    envoy.respond(id, 408, "stream timeout");
    envoy.decide(with_passage("Too late."));

    assert!(envoy.upstream_request(id).is_none());
    assert_eq!(envoy.response(id).unwrap().status(), 408);
}

#[test]
fn a_chat_that_waited_for_the_first_bundle_can_still_make_its_callout() {
    let mut envoy = cold_envoy(&[config(Role::Single)]);
    envoy.sidecar.package = Some(Package::new(&knowledge_policy()));
    let id = envoy.chat("refund");
    envoy.advance(2 * TICK);

    assert_eq!(envoy.callout().unwrap().stream, None);
    envoy.decide(with_passage("Refunds take 5 days."));
    assert!(
        envoy
            .upstream_request(id)
            .unwrap()
            .text()
            .contains("5 days")
    );
}
