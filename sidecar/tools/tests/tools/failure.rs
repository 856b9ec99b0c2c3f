//! Idempotency, breakers, fallbacks, quotas and caps, through the whole executor.

use std::time::Duration;

use axum::http::StatusCode;
use futures::future::join_all;
use serde_json::json;
use signalbox_tools::{Call, Caller, Status};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{Backend, Project, Redis, caller, closed_port, eventually, keyed, start};

const ANY_ARGUMENTS: &str = "parameters: {type: object, additionalProperties: true}";

fn read_tool(name: &str, url: &str, more: &str) -> String {
    format!(
        "name: {name}\n\
         {ANY_ARGUMENTS}\n\
         idempotent: true\n\
         retries: 0\n\
         http: {{url: '{url}'}}\n\
         {more}"
    )
}

fn write_tool(name: &str, url: &str, more: &str) -> String {
    format!(
        "name: {name}\n\
         {ANY_ARGUMENTS}\n\
         retries: 0\n\
         http: {{method: POST, url: '{url}'}}\n\
         {more}"
    )
}

/// Answers with the status that `?code=` names.
async fn status_echo() -> Backend {
    let code = |uri: &str| {
        uri.split_once("code=")
            .map_or(200, |(_, code)| code.parse().unwrap())
    };
    Backend::start(move |request| {
        std::future::ready(StatusCode::from_u16(code(&request.uri)).unwrap())
    })
    .await
}

async fn slow(delay: Duration) -> Backend {
    Backend::start(move |request| async move {
        sleep(delay).await;
        axum::Json(request.number)
    })
    .await
}

#[tokio::test]
async fn a_repeated_key_returns_the_first_outcome_to_the_same_caller_only() {
    let backend = slow(Duration::from_millis(50)).await;
    let tools = start(&[write_tool("refund", &backend.url, "")]);
    let ann = caller("acme", "ann");
    let refund = || keyed("refund", json!({"a": 1, "b": 2}), "k");
    let outcomes = join_all((0..8).map(|_| tools.executor.call(refund(), &ann))).await;
    assert!(outcomes.iter().all(|outcome| outcome.data == 0));
    assert_eq!(
        outcomes
            .iter()
            .filter(|outcome| outcome.meta.replayed)
            .count(),
        7
    );
    let outcome = tools
        .executor
        .call(keyed("refund", json!({"b": 2, "a": 1}), "k"), &ann)
        .await;
    assert!(outcome.meta.replayed);
    let outcome = tools
        .executor
        .call(keyed("refund", json!({"a": 9}), "k"), &ann)
        .await;
    assert_eq!(outcome.status, Status::KeyConflict);
    let outcome = tools.executor.call(refund(), &caller("acme", "bob")).await;
    assert_eq!(outcome.data, 1);
    let outcome = tools
        .executor
        .call(refund(), &caller("globex", "ann"))
        .await;
    assert_eq!(outcome.data, 2);
}

#[tokio::test]
async fn a_write_whose_caller_leaves_is_finished_and_kept() {
    let backend = slow(Duration::from_millis(200)).await;
    let tools = start(&[write_tool("refund", &backend.url, "")]);
    let anyone = Caller::default();
    let refund = || {
        tools
            .executor
            .call(keyed("refund", json!({}), "k"), &anyone)
    };
    tokio::select! {
        _ = refund() => panic!("the back end is slower than this"),
        () = eventually("the write arrives", || backend.count() == 1) => {}
    }
    assert_eq!(refund().await.data, json!(0));
    assert_eq!(backend.count(), 1);
}

#[tokio::test]
async fn a_key_is_free_again_if_nothing_was_sent() {
    let (_socket, closed) = closed_port();
    let backend = Backend::counting().await;
    let tools = start(&[write_tool("refund", &format!("http://{closed}"), "")]);
    let anyone = Caller::default();
    let refund = || {
        tools
            .executor
            .call(keyed("refund", json!({}), "k"), &anyone)
    };
    assert_eq!(refund().await.status, Status::Unavailable);
    tools
        .project
        .write(0, &write_tool("refund", &backend.url, ""));
    tools.reload();
    assert!(refund().await.is_ok());
}

#[tokio::test]
async fn one_tenants_bad_calls_open_no_breaker_for_another_and_a_reload_keeps_it() {
    let backend = status_echo().await;
    let tools = start(&[read_tool("t", &backend.url, "")]);
    let acme = caller("acme", "u");
    let globex = caller("globex", "u");
    for (code, status) in [
        (400, Status::Rejected),
        (401, Status::Unauthorized),
        (404, Status::NotFound),
        (500, Status::Failed),
    ] {
        for _ in 0..5 {
            let outcome = tools.call_as(&acme, "t", json!({"code": code})).await;
            assert_eq!(outcome.status, status);
        }
    }
    tools.reload();
    let refused = tools.call_as(&acme, "t", json!({})).await;
    assert_eq!(refused.status, Status::CircuitOpen);
    assert_eq!(backend.count(), 20);
    assert!(
        refused.data["advice"]
            .as_str()
            .unwrap()
            .starts_with("Do not call this tool again")
    );
    assert!(tools.call_as(&globex, "t", json!({})).await.is_ok());
    assert!(tools.executor.select("", None, &acme).await.is_empty());
    assert_eq!(tools.executor.select("", None, &globex).await.len(), 1);
}

#[tokio::test]
async fn a_callers_short_deadline_fires_first_and_is_not_held_against_the_tool() {
    let backend = slow(Duration::from_secs(60)).await;
    let tools = start(&[read_tool(
        "t",
        &backend.url,
        "timeout_ms: 30000\nbreaker: {failures: 1}",
    )]);
    for _ in 0..3 {
        let call = Call {
            deadline: Some(Instant::now() + Duration::from_millis(30)),
            ..Call::new("t", json!({}))
        };
        let outcome = timeout(
            Duration::from_secs(20),
            tools.executor.call(call, &Caller::default()),
        )
        .await
        .unwrap();
        assert_eq!(outcome.status, Status::Timeout);
    }
}

#[tokio::test]
async fn a_hung_attempt_leaves_time_for_another() {
    let backend = Backend::start(async |request| {
        if request.number == 0 {
            sleep(Duration::from_secs(60)).await;
        }
    })
    .await;
    let tools =
        start(&[read_tool("t", &backend.url, "attempt_timeout_ms: 500")
            .replace("retries: 0", "retries: 2")]);
    let outcome = tools.call("t", json!({})).await;
    assert_eq!(outcome.status, Status::Ok);
    assert_eq!(outcome.meta.retries, 1);
}

#[tokio::test]
async fn a_fallback_is_called_only_when_granted_and_safe() {
    let backend = status_echo().await;
    let spare = Backend::counting().await;
    let always =
        "maintenance: [{start: '2020-01-01T00:00:00+08:00', minutes: 1440, repeat: daily}]";
    let tools = start(&[
        read_tool("read", &backend.url, "fallback: spare"),
        write_tool(
            "write",
            &format!("{}?code=500", backend.url),
            "fallback: spare",
        ),
        write_tool(
            "closed",
            &backend.url,
            &format!("fallback: spare\n{always}"),
        ),
        read_tool(
            "spare",
            &spare.url,
            "maintenance: [{start: '2020-01-01T00:00:00Z', minutes: 60}]",
        ),
    ]);
    let outcome = tools.call("read", json!({"code": 503})).await;
    assert_eq!(outcome.meta.fallback.as_deref(), Some("spare"));
    assert!(tools.call("closed", json!({})).await.is_ok());
    let outcome = tools.call("read", json!({"code": 404})).await;
    assert_eq!(outcome.status, Status::NotFound);
    let outcome = tools.call("write", json!({})).await;
    assert_eq!(outcome.status, Status::OutcomeUnknown);
    let outcome = tools
        .call_as(
            &Caller::default().narrowed_to(["closed"]),
            "closed",
            json!({}),
        )
        .await;
    assert!(outcome.status == Status::Maintenance && outcome.meta.retry_after_ms.is_some());
    assert_eq!(spare.count(), 2);
}

#[tokio::test]
async fn a_slow_tool_reaches_only_its_own_concurrency_limit() {
    let stuck = slow(Duration::from_secs(60)).await;
    let quick = Backend::counting().await;
    let tools = start(&[
        read_tool("stuck", &stuck.url, "max_concurrency: 2\ntimeout_ms: 1000"),
        read_tool("quick", &quick.url, ""),
    ]);
    let (stuck_calls, quick_call) = tokio::join!(
        join_all((0..6).map(|_| tools.call("stuck", json!({})))),
        tools.call("quick", json!({}))
    );
    assert!(quick_call.is_ok());
    assert_eq!(
        stuck_calls
            .iter()
            .filter(|outcome| outcome.status == Status::Overloaded)
            .count(),
        4
    );
    assert_eq!(stuck.count(), 2);
}

#[tokio::test]
async fn quotas_count_by_tenant_and_by_tool() {
    let backend = Backend::counting().await;
    let config = "tenant_quota: {calls: 3, window_s: 600}\n\
                  tenant_quotas: {globex: {calls: 50, window_s: 600}}";
    let limited = read_tool(
        "a",
        &backend.url,
        "quota: {calls: 3, window_s: 600}\ntenant_quota: {calls: 2, window_s: 600}",
    );
    let tools = Project::new(config, &[limited, read_tool("b", &backend.url, "")]).start();
    for (tenant, tool, admitted) in [
        ("acme", "a", 2),
        ("globex", "a", 1),
        ("acme", "b", 1),
        ("globex", "b", 5),
    ] {
        let who = caller(tenant, "u");
        let outcomes = join_all((0..5).map(|_| tools.call_as(&who, tool, json!({})))).await;
        let refused: Vec<_> = outcomes.iter().filter(|outcome| !outcome.is_ok()).collect();
        assert_eq!(refused.len(), 5 - admitted, "{tenant} {tool}");
        assert!(
            refused
                .iter()
                .all(|outcome| outcome.status == Status::QuotaExceeded
                    && outcome.meta.retry_after_ms > Some(0))
        );
    }
}

#[tokio::test]
async fn replicas_share_quotas_breakers_keys_and_results_and_stay_safe_without_redis() {
    let backend = Backend::counting().await;
    let redis = Redis::start().await;
    let (_socket, closed) = closed_port();
    let tools = [
        read_tool(
            "limited",
            &backend.url,
            "quota: {calls: 100, window_s: 600}",
        ),
        read_tool("down", &format!("http://{closed}"), ""),
        read_tool("cached", &backend.url, "cache: {ttl_s: 600}"),
        write_tool("refund", &backend.url, ""),
    ];
    let project = Project::new("", &tools);
    let who = caller("acme", "ann");
    let replicas = [
        project.replica(redis.state()),
        project.replica(redis.state()),
    ];
    let call_on =
        |replica: usize, tool| replicas[replica % 2].call(Call::new(tool, json!({})), &who);
    let refund =
        |replica: usize, key| replicas[replica % 2].call(keyed("refund", json!({}), key), &who);

    assert_eq!(
        join_all((0..150).map(|i| call_on(i, "limited")))
            .await
            .iter()
            .filter(|outcome| outcome.is_ok())
            .count(),
        100
    );
    for i in 0..5 {
        assert_eq!(
            call_on(0, "down").await.status,
            Status::Unavailable,
            "call {i}"
        );
    }
    assert_eq!(call_on(1, "down").await.status, Status::CircuitOpen);
    assert_eq!(
        call_on(0, "cached").await.data,
        call_on(1, "cached").await.data
    );
    assert!(
        join_all((0..10).map(|i| refund(i, "k")))
            .await
            .iter()
            .all(|outcome| outcome.data == 101)
    );

    drop(redis);
    assert_eq!(refund(0, "k").await.status, Status::Unavailable);
    assert_eq!(backend.count(), 102);
    assert!(call_on(0, "cached").await.is_ok() && call_on(0, "cached").await.meta.cached);
}
