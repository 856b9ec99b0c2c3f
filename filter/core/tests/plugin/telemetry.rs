//! What the sidecar learns after a request: its record, its charge and its lease.

use signalbox_protocol::callout::{Assignment, Verdict};
use signalbox_protocol::policy::{Action, Carrier, Mode, Policy, Target};
use signalbox_protocol::report::{Release, Service};

use crate::fixtures::*;
use crate::mock::{Envoy, Message, RequestId, TICK};

/// Forwards a chat of the tenant `acme`, whose limits take a callout.
fn admitted_chat(envoy: &Envoy) -> RequestId {
    let id = envoy.chat_as("acme", "hello");
    envoy.decide(Verdict::Proceed(None));
    id
}

#[test]
fn the_records_of_one_tick_go_in_one_batch() {
    let mut envoy = single(&policy());
    envoy.complete(envoy.chat("refund"));
    envoy.complete(envoy.chat("hello"));
    envoy.complete(envoy.send(post("/v1/files", &[]), "not a chat"));
    envoy.advance(SECOND);

    assert_eq!(envoy.sidecar.batches.len(), 1);
    let records = envoy.sidecar.records();
    assert_eq!(records.len(), 2);
    assert_eq!(records[0].route.as_deref(), Some("refunds"));
    assert_eq!(records[0].status, 200);
    assert_eq!(records[1].route, None);
}

#[test]
fn a_batch_that_is_refused_is_sent_again_once_a_poll_succeeds() {
    let mut envoy = single(&metered_policy());
    envoy.sidecar.refuses_telemetry = true;
    envoy.complete(admitted_chat(&envoy));
    envoy.advance(TICK);

    envoy.sidecar.refuses_telemetry = false;
    envoy.advance(TICK);
    assert!(envoy.sidecar.batches.is_empty());
    envoy.advance(SECOND);
    assert_eq!(envoy.sidecar.records().len(), 1);
    assert_eq!(envoy.sidecar.charged("acme"), 42);
}

#[test]
fn records_beyond_the_bound_are_counted_and_dropped() {
    let mut envoy = single(&policy());
    for _ in 0..16_384 + 3 {
        envoy.close(envoy.send_headers(chat_headers(&[])));
    }
    envoy.advance(TICK);

    assert_eq!(envoy.sidecar.records().len(), 16_384);
    assert_eq!(envoy.sidecar.batches[0].lost, 3);
}

#[test]
fn a_record_times_the_callout_the_first_token_and_the_whole() {
    let mut envoy = single(&knowledge_policy());
    let id = envoy.chat("refund");
    envoy.advance(TICK);
    envoy.decide(with_passage("Refunds take 5 days."));
    envoy.respond(
        id,
        200,
        "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\"}}]}\n\n",
    );
    for _ in 0..2 {
        envoy.advance(TICK);
        envoy.respond_chunk(
            id,
            "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n",
        );
    }
    envoy.close(id);
    envoy.advance(TICK);

    let micros = envoy.sidecar.records()[0].micros;
    assert_eq!(micros.callout, Some(100_000));
    assert_eq!(micros.first_token, Some(200_000));
    assert_eq!(micros.total, 300_000);
}

#[test]
fn only_a_tenant_with_a_token_limit_is_charged() {
    let mut envoy = single(&tenant_policy(None));
    envoy.complete(envoy.chat_as("acme", "hello"));
    envoy.advance(TICK);

    assert_eq!(envoy.sidecar.records()[0].usage.unwrap().output, 12);
    assert_eq!(envoy.sidecar.charged("acme"), 0);
}

#[test]
fn a_charge_goes_with_the_next_callout_and_only_once() {
    let mut envoy = single(&metered_policy());
    envoy.complete(admitted_chat(&envoy));
    envoy.chat_as("acme", "hello");

    let callout = envoy.decide(Verdict::Proceed(None));
    assert_eq!(callout.settlement.tokens["acme"], 42);
    envoy.advance(TICK);
    assert_eq!(envoy.sidecar.charged("acme"), 0);
}

#[test]
fn a_charge_survives_a_callout_that_fails() {
    let mut envoy = single(&metered_policy());
    envoy.complete(admitted_chat(&envoy));
    envoy.chat_as("acme", "hello");
    envoy.answer(&envoy.callout().unwrap(), Some(Message::new(503, "")));

    envoy.advance(TICK);
    assert_eq!(envoy.sidecar.charged("acme"), 42);
}

#[test]
fn a_client_that_leaves_before_the_response_is_charged_for_its_prompt() {
    let mut envoy = single(&metered_policy());
    envoy.close(admitted_chat(&envoy));
    envoy.advance(TICK);

    let usage = envoy.sidecar.records()[0].usage.unwrap();
    assert!(usage.estimated && usage.input > 0);
    assert_eq!(envoy.sidecar.charged("acme"), usage.input);
}

#[test]
fn an_upstreams_error_is_not_charged() {
    let mut envoy = single(&metered_policy());
    let id = admitted_chat(&envoy);
    envoy.respond(id, 500, COMPLETION);
    envoy.close(id);
    envoy.advance(TICK);

    assert_eq!(envoy.sidecar.records()[0].status, 500);
    assert_eq!(envoy.sidecar.charged("acme"), 0);
}

#[test]
fn shadow_mode_makes_no_callout_and_charges_nothing() {
    let mut envoy = single(&Policy {
        mode: Mode::Shadow,
        ..metered_policy()
    });
    envoy.complete(envoy.chat_as("acme", "hello"));
    envoy.advance(TICK);

    assert!(envoy.callout().is_none());
    assert_eq!(envoy.sidecar.records()[0].usage.unwrap().input, 30);
    assert_eq!(envoy.sidecar.charged("acme"), 0);
}

#[test]
fn a_lease_is_renewed_every_second_and_given_back_with_the_agents_outcome() {
    let mut envoy = single(&policy_with(Action::Forward(Target {
        carrier: Carrier::Agent { wait_ms: 0 },
        ..Target::default()
    })));
    let id = envoy.chat("refund");
    let assignment = Assignment {
        agent: "clerk".into(),
        upstream: BILLING,
        window: None,
    };
    let callout = envoy.decide(Verdict::Assign(assignment, None));
    envoy.advance(2 * SECOND);
    assert_eq!(envoy.sidecar.batches.len(), 2);
    let lease = envoy.sidecar.batches[1].held[0].clone();
    assert_eq!(Some(lease.id), callout.lease);

    envoy.respond(id, 503, "");
    envoy.close(id);
    envoy.advance(2 * SECOND);
    assert_eq!(envoy.sidecar.batches.len(), 3);
    let service = Service::Failed;
    let releases = &envoy.sidecar.batches[2].settlement.releases;
    assert_eq!(releases, &[Release { lease, service }]);
}
