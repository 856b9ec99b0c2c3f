//! Polling for bundles, the module's seed, and the failure policy while there is neither.

use std::time::Duration;

use signalbox_protocol::bundle::MANIFEST_PATH;
use signalbox_protocol::headers::{DEGRADED, PROXY, UPSTREAM};
use signalbox_protocol::plugin::{FailurePolicy, PluginConfig, Role};
use signalbox_protocol::policy::Action;

use crate::fixtures::*;
use crate::mock::{Envoy, Package, TICK};

/// A bundle that shows itself by refusing refunds with `name`.
fn named(name: &str) -> Package {
    Package::new(&policy_with(Action::Refuse(name.into())))
}

fn running(package: Package) -> Envoy {
    let mut envoy = cold_envoy(&[config(Role::Single)]);
    envoy.sidecar.package = Some(package);
    envoy.advance(2 * TICK);
    envoy
}

fn bundle_name(envoy: &Envoy) -> String {
    envoy.expect_refusal(envoy.chat("refund"), 403)
}

#[test]
fn a_chat_waits_for_the_first_bundle_which_loads_in_one_tick() {
    let mut envoy = cold_envoy(&[config(Role::Single)]);
    let id = envoy.chat("refund");
    envoy.advance(SECOND);
    assert!(envoy.is_waiting(id));

    envoy.sidecar.package = Some(Package::new(&policy()));
    envoy.advance(2 * TICK);
    let sent = envoy.upstream_request(id).unwrap();
    assert_eq!(sent.header(UPSTREAM), Some("billing"));
}

#[test]
fn without_a_bundle_a_closed_filter_refuses_after_two_seconds() {
    let mut envoy = cold_envoy(&[config(Role::Single)]);
    let id = envoy.chat("refund");
    envoy.advance(2 * SECOND - TICK);
    assert!(envoy.is_waiting(id));

    envoy.advance(TICK);
    assert!(envoy.expect_refusal(id, 503).contains("no policy yet"));
    let counter = "signalbox_filter_requests_without_bundle_total";
    assert_eq!(envoy.state().counter(counter), 1);
}

#[test]
fn without_a_bundle_an_open_filter_passes_the_chat_on_as_degraded() {
    let mut envoy = cold_envoy(&[PluginConfig {
        on_failure: FailurePolicy::Open,
        ..config(Role::Single)
    }]);
    let id = envoy.chat("refund");
    envoy.advance(2 * SECOND);

    assert_eq!(
        envoy.upstream_request(id).unwrap().text(),
        chat_body("refund")
    );
    assert_eq!(envoy.complete(id).header(DEGRADED), Some("policy"));
}

#[test]
fn an_unchanged_bundle_is_polled_for_and_not_fetched_again() {
    let mut envoy = running(named("first"));
    envoy.sidecar.polls.clear();
    envoy.advance(7 * SECOND);

    assert_eq!(envoy.sidecar.polls.len(), 10);
    for poll in &envoy.sidecar.polls {
        assert_eq!(poll.path(), MANIFEST_PATH);
        assert_eq!(poll.request.header(PROXY), Some("gateway-1"));
    }
}

#[test]
fn a_new_bundle_costs_only_its_changed_part_and_spares_requests_in_flight() {
    let mut envoy = running(named("first"));
    let in_flight = envoy.send_headers(chat_headers(&[]));
    envoy.sidecar.polls.clear();
    envoy.sidecar.package = Some(named("second"));
    envoy.advance(SECOND);

    assert_eq!(bundle_name(&envoy), "second");
    let polls = envoy.sidecar.polls.iter();
    assert_eq!(polls.filter(|poll| poll.path() != MANIFEST_PATH).count(), 1);
    envoy.send_body(in_flight, chat_body("refund").as_bytes(), true);
    assert_eq!(envoy.expect_refusal(in_flight, 403), "first");
}

#[test]
fn a_damaged_bundle_leaves_the_last_good_one_and_is_not_tried_again_at_once() {
    let mut envoy = running(named("first"));
    let mut damaged = named("second");
    damaged.chunks.values_mut().for_each(Vec::clear);
    envoy.sidecar.package = Some(damaged);
    envoy.advance(5 * SECOND);

    assert_eq!(bundle_name(&envoy), "first");
    let counter = "signalbox_filter_bundle_failures_total";
    assert_eq!(envoy.state().counter(counter), 1);
    envoy.advance(2 * SECOND);
    assert_eq!(envoy.state().counter(counter), 2);
}

#[test]
fn an_older_bundle_is_taken_only_when_no_replica_serves_the_newer() {
    let mut newer = named("newer");
    newer.offer.since = 1;
    let mut envoy = running(newer);
    envoy.sidecar.package = Some(named("older"));

    envoy.advance(30 * SECOND);
    assert_eq!(bundle_name(&envoy), "newer");
    envoy.advance(30 * SECOND);
    assert_eq!(bundle_name(&envoy), "older");
}

#[test]
fn a_poll_whose_response_never_comes_is_given_up() {
    let mut envoy = running(named("first"));
    envoy.sidecar.is_hung = true;
    envoy.advance(SECOND);
    envoy.state().calls.clear();
    envoy.sidecar.is_hung = false;
    envoy.sidecar.package = Some(named("second"));

    envoy.advance(15 * SECOND);
    assert_eq!(bundle_name(&envoy), "first");
    envoy.advance(6 * SECOND);
    assert_eq!(bundle_name(&envoy), "second");
}

#[test]
fn a_listener_update_keeps_the_bundle() {
    let mut envoy = running(named("first"));
    envoy.sidecar.package = None;
    envoy.update_listener(&config(Role::Single));
    assert_eq!(bundle_name(&envoy), "first");
}

#[test]
fn the_seed_serves_after_a_short_wait_and_until_the_sidecar_answers() {
    let mut envoy = Envoy::default();
    envoy.state().seed = Some(named("seed").to_seed());
    envoy.add_filter(&config(Role::Single)).unwrap();
    let id = envoy.chat("refund");
    envoy.advance(Duration::from_millis(700));
    assert!(envoy.is_waiting(id));
    envoy.advance(TICK);
    assert_eq!(envoy.expect_refusal(id, 403), "seed");

    envoy.sidecar.package = Some(named("live"));
    envoy.advance(SECOND);
    assert_eq!(bundle_name(&envoy), "live");
}

#[test]
fn the_seed_is_not_used_when_the_sidecar_answers_in_time() {
    let mut envoy = Envoy::default();
    envoy.state().seed = Some(named("seed").to_seed());
    envoy.add_filter(&config(Role::Single)).unwrap();
    envoy.sidecar.package = Some(named("live"));
    for _ in 0..20 {
        envoy.advance(TICK);
        assert_eq!(bundle_name(&envoy), "live");
    }
}
