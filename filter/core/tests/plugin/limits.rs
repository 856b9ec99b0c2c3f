//! Bounds on one body, on Envoy's buffer and on the VM's memory.

use signalbox_protocol::policy::{Action, Target};
use signalbox_protocol::refusal::Cause;

use crate::fixtures::*;
use crate::mock::TICK;

#[test]
fn a_body_is_refused_as_soon_as_it_is_known_to_be_too_large() {
    let mut policy = policy();
    policy.limits.max_body_bytes = 100;
    let envoy = single(&policy);

    let declared = envoy.send_headers(chat_headers(&[("content-length", "101")]));
    envoy.expect_refusal(declared, 413);

    let chunked = envoy.send_headers(chat_headers(&[]));
    envoy.send_body(chunked, &[b' '; 100], false);
    assert!(envoy.is_waiting(chunked));
    envoy.send_body(chunked, b" ", false);
    envoy.expect_refusal(chunked, 413);
}

#[test]
fn a_chat_without_a_body_is_refused() {
    let envoy = single(&policy());
    let id = envoy.start_request(chat_headers(&[]), true);
    assert_eq!(envoy.expect_refusal(id, 400), "the request has no body");
}

#[test]
fn passages_that_overflow_envoys_buffer_get_an_error_that_names_the_setting() {
    for mut envoy in [single(&knowledge_policy()), pair(&knowledge_policy())] {
        envoy.state().buffer_limit = 1_000;
        let id = envoy.chat("refund");
        envoy.decide(with_passage(&"long ".repeat(200)));

        assert_eq!(envoy.state().reentries, 1);
        let message = envoy.expect_refusal(id, 413);
        assert!(message.contains("per_connection_buffer_limit_bytes"));
        let response = envoy.response(id).unwrap();
        let length = response.body.len().to_string();
        assert_eq!(response.header("content-length"), Some(length.as_str()));

        envoy.close(id);
        envoy.advance(TICK);
        let record = envoy.sidecar.records()[0];
        assert_eq!(record.refused, Some(Cause::TooLarge));
        assert_eq!(record.usage, None);
    }
}

#[test]
fn a_prompt_that_overflows_envoys_buffer_gets_the_same_error() {
    let envoy = single(&policy_with(Action::Forward(Target {
        prompt: Some("long ".repeat(200)),
        ..to_billing()
    })));
    envoy.state().buffer_limit = 1_000;

    let message = envoy.expect_refusal(envoy.chat("refund"), 413);
    assert!(message.contains("per_connection_buffer_limit_bytes"));
}

#[test]
fn an_upstreams_own_413_is_left_alone() {
    let envoy = single(&policy());
    let id = envoy.chat("hello");
    envoy.respond(id, 413, "too much");
    assert_eq!(envoy.response(id).unwrap().text(), "too much");
}

#[test]
fn a_client_may_leave_while_its_longer_body_waits_for_the_root_context() {
    let envoy = single(&knowledge_policy());
    envoy.state().delays_queues = true;
    let gone = envoy.chat("refund");
    let staying = envoy.chat("refund");
    envoy.decide(with_passage("First."));
    envoy.decide(with_passage("Second."));
    envoy.close(gone);

    envoy.state().delays_queues = false;
    envoy.run_deferred();
    assert!(envoy.upstream_request(gone).is_none());
    assert!(
        envoy
            .upstream_request(staying)
            .unwrap()
            .text()
            .contains("Second.")
    );
}

#[test]
fn waiting_bodies_share_a_memory_budget_that_frees_as_they_go_on_or_end() {
    let mut policy = knowledge_policy();
    policy.limits.max_body_bytes = 128 << 20;
    let envoy = single(&policy);
    // The budget of 256 MiB holds two of these, and not three.
    let padding = "x".repeat(86 << 20);
    let body = chat_body("refund").replacen('{', &format!(r#"{{"padding":"{padding}","#), 1);

    let leaving = envoy.send(chat_headers(&[]), &body);
    let waiting = envoy.send(chat_headers(&[]), &body);
    let refused = envoy.send(chat_headers(&[]), &body);
    assert!(envoy.is_waiting(leaving) && envoy.is_waiting(waiting));
    assert!(
        envoy
            .expect_refusal(refused, 503)
            .contains("too many large requests")
    );

    envoy.close(leaving);
    assert!(envoy.is_waiting(envoy.send(chat_headers(&[]), &body)));

    envoy.decide(with_passage("For the client that left."));
    envoy.decide(with_passage("For the one that waited."));
    assert!(envoy.upstream_request(waiting).is_some());
    assert!(envoy.is_waiting(envoy.send(chat_headers(&[]), &body)));
}
