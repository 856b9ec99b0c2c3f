//! The result cache. The semantic tests use the default embedder, which is downloaded once.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use futures::future::join_all;
use serde_json::json;
use signalbox_tools::CacheUse::{Miss, Similar};
use signalbox_tools::Status;
use tokio::sync::Semaphore;
use tokio::time::{advance, pause, resume};

use crate::support::{Backend, Project, Running, caller, start};

fn cached(url: &str, cache: &str) -> String {
    let parameters = "parameters: {type: object, properties: {q: {}, page: {}}}";
    format!(
        "name: t\n\
         {parameters}\n\
         idempotent: true\n\
         retries: 0\n\
         http: {{url: '{url}'}}\n\
         cache: {{ttl_s: 60, {cache}}}"
    )
}

async fn advance_clock(seconds: u64) {
    pause();
    advance(Duration::from_secs(seconds)).await;
    resume();
}

#[tokio::test]
async fn results_are_kept_by_tenant_and_arguments_until_they_expire() {
    let backend = Backend::counting().await;
    let tools = start(&[cached(&backend.url, "")]);
    let ask = async |tenant, user, arguments| {
        tools
            .call_as(&caller(tenant, user), "t", arguments)
            .await
            .data
    };
    assert_eq!(ask("acme", "ann", json!({"q": 1, "page": 2})).await, 0);
    assert_eq!(ask("acme", "bob", json!({"page": 2, "q": 1})).await, 0);
    assert_eq!(ask("acme", "ann", json!({"q": "1", "page": 2})).await, 1);
    assert_eq!(ask("globex", "ann", json!({"q": 1, "page": 2})).await, 2);
    tools.reload();
    assert_eq!(ask("acme", "ann", json!({"q": 1, "page": 2})).await, 0);
    advance_clock(61).await;
    assert_eq!(ask("acme", "ann", json!({"q": 1, "page": 2})).await, 3);
    tools
        .project
        .write(0, &cached(&format!("{}/v2", backend.url), ""));
    tools.reload();
    assert_eq!(
        ask("acme", "ann", json!({"q": 1, "page": 2})).await,
        4,
        "an edited tool starts afresh"
    );
}

#[tokio::test]
async fn users_are_kept_apart_when_the_tool_knows_them() {
    let backend = Backend::counting().await;
    for descriptor in [
        cached(&format!("{}/{{$user}}", backend.url), ""),
        cached(&backend.url, "per_user: true"),
    ] {
        let tools = start(&[descriptor]);
        let ann = tools.call_as(&caller("acme", "ann"), "t", json!({})).await;
        let outcome = tools.call_as(&caller("acme", "bob"), "t", json!({})).await;
        assert_ne!(outcome.data, ann.data);
    }
}

#[tokio::test]
async fn concurrent_misses_share_one_request() {
    let backend = Backend::counting().await;
    let tools = start(&[cached(&backend.url, "")]);
    let outcomes = join_all((0..50).map(|_| tools.call("t", json!({})))).await;
    assert!(outcomes.iter().all(|outcome| outcome.data == 0));
    assert_eq!(backend.count(), 1);
}

#[tokio::test]
async fn an_expired_result_is_served_marked_stale_only_while_the_tool_is_down() {
    let codes = [200, 503, 404, 503];
    let backend = Backend::start(move |request| {
        std::future::ready((
            StatusCode::from_u16(codes[request.number]).unwrap(),
            axum::Json(7),
        ))
    })
    .await;
    let tools = start(&[cached(&backend.url, "stale_s: 100")]);
    assert!(!tools.call("t", json!({})).await.meta.stale);
    advance_clock(90).await;
    let stale = tools.call("t", json!({})).await.for_model();
    assert_eq!(stale["data"], json!(7));
    assert_eq!(stale["meta"]["stale"], json!(true));
    assert!(stale["meta"]["age_s"].as_u64() >= Some(90));
    assert_eq!(tools.call("t", json!({})).await.status, Status::NotFound);
    advance_clock(90).await;
    assert_eq!(tools.call("t", json!({})).await.status, Status::Unavailable);
}

async fn semantic_tool(backend: &Backend, verify: u8) -> Running {
    let tools = start(&[cached(
        &backend.url,
        &format!("semantic: {{argument: q, verify: {verify}}}"),
    )]);
    tools.executor.warm_up().await.unwrap();
    tools
}

#[tokio::test]
async fn a_rewording_matches_but_another_number_tenant_or_argument_does_not() {
    let backend = Backend::counting().await;
    let tools = semantic_tool(&backend, 0).await;
    let cases = [
        ("acme", "How do I cancel order 12345678?", 1, Miss),
        ("acme", "how can I cancel order 12345678", 1, Similar),
        ("acme", "How do I cancel order 12345679?", 1, Miss),
        ("acme", "Who packed order 12345678?", 1, Miss),
        ("acme", "how can I cancel order 12345678", 2, Miss),
        ("globex", "how can I cancel order 12345678", 1, Miss),
        // The default embedder reads no Chinese, so to it these are the same.
        ("acme", "退款", 1, Miss),
        ("acme", "换货", 1, Miss),
    ];
    for (tenant, q, page, expected) in cases {
        let arguments = json!({"q": q, "page": page});
        let outcome = tools.call_as(&caller(tenant, "u"), "t", arguments).await;
        assert_eq!(outcome.meta.cache, Some(expected), "{tenant}: {q}");
    }
}

#[tokio::test]
async fn a_match_that_a_real_call_contradicts_tightens_the_threshold() {
    let backend = Backend::counting().await;
    let tools = semantic_tool(&backend, 1).await;
    for page in 0..3 {
        for q in ["How do I reset my password?", "how can I reset my password"] {
            let outcome = tools.call("t", json!({"q": q, "page": page})).await;
            assert!(!outcome.meta.cached);
        }
        assert_eq!(
            semantic_checks(),
            1.0,
            "after the first disagreement, this pair no longer matches"
        );
    }
}

/// How many semantic matches have been checked against a real call.
fn semantic_checks() -> f64 {
    let families = prometheus::gather();
    let checks = families
        .iter()
        .filter(|family| family.name() == "signalbox_tool_semantic_checks_total");
    checks
        .flat_map(|family| family.get_metric())
        .map(|metric| metric.get_counter().get_value())
        .sum::<f64>()
}

#[tokio::test]
async fn an_embedder_that_hangs_costs_misses_and_a_bounded_number_of_threads() {
    let gate = Arc::new(Semaphore::new(0));
    let held = gate.clone();
    let embedder = Backend::start(move |request| {
        let held = held.clone();
        async move {
            let _ = held.acquire().await;
            request.embeddings()
        }
    })
    .await;
    let backend = Backend::counting().await;
    let config = format!(
        "embedder: {{url: '{}', model: m, dimensions: 2, timeout_ms: 60000}}",
        embedder.url
    );
    let tools = Project::new(&config, &[cached(&backend.url, "semantic: {argument: q}")]).start();
    tools.executor.warm_up().await.unwrap();
    let outcomes =
        join_all((0..40).map(|page| tools.call("t", json!({"q": "hello", "page": page})))).await;
    let asked = embedder.count();
    gate.close();
    assert!(
        outcomes
            .iter()
            .all(|outcome| outcome.is_ok() && outcome.meta.cache == Some(Miss))
    );
    assert!((1..=16).contains(&asked), "{asked}");
}
