//! The audit log, advice, golden cases and drift.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use parking_lot::Mutex;
use serde_json::{Value, json};
use signalbox_tools::Caller;
use signalbox_tools::operate::{Verdict, advise};

use crate::import::{imported, shop_document};
use crate::support::{Backend, caller, eventually, start};

#[tokio::test]
async fn every_call_leaves_one_record_without_its_arguments() {
    let backend = Backend::start(async |request| {
        if request.uri.contains("hang") {
            tokio::time::sleep(Duration::from_secs(60)).await;
        }
        "[1,2]"
    })
    .await;
    let rest = "idempotent: true\n\
                cache: {ttl_s: 60}\n\
                parameters: {type: object, properties: {q: {type: string}}}";
    let tools = start(&[format!("name: t\n{rest}\nhttp: {{url: '{}'}}", backend.url)]);
    let who = Caller {
        trace_id: Some("abc".into()),
        ..caller("acme", "ann")
    };
    for (tool, q) in [
        ("t", json!("private")),
        ("t", json!("private")),
        ("t", json!(["private"])),
        ("absent", json!(1)),
    ] {
        tools.call_as(&who, tool, json!({"q": q})).await;
    }
    tokio::select! {
        _ = tools.call_as(&who, "t", json!({"q": "hang"})) => panic!("the back end hangs"),
        () = eventually("the call arrives", || backend.count() == 2) => {}
    }
    let log = std::fs::read_to_string(tools.stop().path().join("audit.jsonl")).unwrap();
    assert!(!log.contains("private"));
    let records: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let column = |name: &str| {
        records
            .iter()
            .map(|record| record[name].clone())
            .collect::<Value>()
    };
    assert_eq!(
        column("status"),
        json!(["ok", "ok", "invalid_arguments", "unknown_tool", "cancelled"])
    );
    assert_eq!(
        column("cache_hit"),
        json!([false, true, false, false, false])
    );
    let fingerprints = column("arguments_fingerprint");
    assert!(fingerprints[0] == fingerprints[1] && fingerprints[1] != fingerprints[2]);
    let expected = json!({
        "tenant": "acme",
        "tool": "t",
        "timeout_ms": 10_000,
        "retries": 0,
        "breaker": "closed",
        "size_bytes": 5,
        "trace_id": "abc",
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(records[0][name], *value, "{name}");
    }
    assert!(records[0]["time"].is_string() && records[0]["duration_ms"].as_f64() > Some(0.0));
}

fn audit_line(second: u32, duration_ms: u32, sent: bool) -> String {
    let time = jiff::Timestamp::from_second(second.into()).unwrap();
    json!({
        "version": 1,
        "time": time,
        "tool": "t",
        "arguments_fingerprint": "",
        "duration_ms": duration_ms,
        "retries": 0,
        "breaker": "closed",
        "cache_hit": !sent,
        "sent": sent,
        "size_bytes": 0,
        "status": "ok",
    })
    .to_string()
}

#[test]
fn advice_follows_the_percentiles_of_calls_that_reached_the_tool() {
    let calls = (1..=100).flat_map(|i| {
        [
            audit_line((i - 1) / 4, i, true),
            audit_line(0, 0, false),
            "another log line".into(),
        ]
    });
    let log = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&log, calls.collect::<Vec<_>>().join("\r\n")).unwrap();
    let [advice] = &advise(log.path()).unwrap()[..] else {
        panic!("one tool")
    };
    assert_eq!(advice.calls, 100);
    assert_eq!(advice.p95_ms, 95.0);
    assert_eq!(advice.p99_ms, 99.0);
    assert_eq!(advice.timeout_ms, 190);
    assert_eq!(advice.peak_concurrency, 4);
    assert_eq!(advice.max_concurrency, 6);
}

#[tokio::test]
async fn golden_cases_never_write_unless_asked() {
    let backend = Backend::start(async |_| Json(json!({"status": "packed", "total": 2.0}))).await;
    let cases = "tests: [{data: {total: 2}}, {data: {status: shipped}}, {arguments: {x: 1}, \
                 status: invalid_arguments}]";
    let tool = |method| {
        format!(
            "name: {method}\nidempotent: true\n{cases}\nhttp: {{method: {method}, url: '{}'}}",
            backend.url
        )
    };
    let tools = start(&[tool("GET"), tool("PUT")]);
    let verdicts = async |name, allow_writes| {
        let results = tools
            .executor
            .test(tools.executor.registry().get(name).unwrap(), allow_writes)
            .await;
        results
            .into_iter()
            .map(|result| result.verdict)
            .collect::<Vec<_>>()
    };
    assert_eq!(verdicts("PUT", false).await, vec![Verdict::Skipped; 3]);
    assert_eq!(backend.count(), 0);
    for (name, allow_writes) in [("GET", false), ("PUT", true)] {
        assert_eq!(
            verdicts(name, allow_writes).await,
            [Verdict::Passed, Verdict::Failed, Verdict::Passed]
        );
    }
}

#[tokio::test]
async fn drift_names_each_change_that_can_break_a_call() {
    let live = Arc::new(Mutex::new(shop_document()));
    let served = live.clone();
    let backend = Backend::start(move |_| std::future::ready(Json(served.lock().clone()))).await;
    let tools = imported(&backend.url, Some(format!("{}/openapi.json", backend.url)));
    let by_hand = format!(
        "name: by_hand\n\
         bind: {{who: user}}\n\
         parameters: {{type: object, properties: {{n: {{type: integer}}}}}}\n\
         http: {{url: '{0}/v1/orders/{{who}}', query: {{id: '{{n}}'}}, \
         openapi: '{0}/openapi.json'}}",
        backend.url
    );
    tools.project.write(9, &by_hand);
    tools.reload();
    let changes = async || {
        let report = tools.executor.drift().await;
        assert!(
            report.len() == 7 && report.iter().all(|drift| drift.error.is_none()),
            "{report:?}"
        );
        report
            .iter()
            .flat_map(|drift| {
                drift
                    .changes
                    .iter()
                    .map(|change| format!("{}: {change}", drift.tool))
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(changes().await, [""; 0]);

    let edit = |pointer: &str, value| *live.lock().pointer_mut(pointer).unwrap() = value;
    edit("/components/schemas/Zip/type", json!("integer"));
    edit(
        "/components/schemas/Order/required",
        json!(["customer", "total"]),
    );
    edit(
        "/paths/~1orders~1{id}/get/parameters/0/name",
        json!("number"),
    );
    edit(
        "/paths/~1orders~1{id}/get/parameters/1/schema/items/enum",
        json!(["x", "z"]),
    );
    edit("/paths/~1scans", json!({}));
    let expected = [
        "by_hand: `query.id` is not known to the service",
        "createOrder: `body.total` is now required",
        "createOrder: `body.customer.address.zip` is now of type \"integer\", not \"string\"",
        "get_orders_id: `query.id` is not known to the service",
        "get_orders_id: `query.tags` no longer takes \"y\"",
        "upload: the service has no POST /v1/scans",
    ];
    assert_eq!(changes().await, expected);
    assert!(
        backend
            .requests()
            .iter()
            .all(|request| request.uri == "/openapi.json"),
        "no tool is called"
    );
}

#[tokio::test]
async fn drift_asks_an_mcp_server_once_for_all_of_its_tools() {
    let requests = async |paths: &[&str]| {
        let server = Backend::start(async |_| axum::http::StatusCode::INTERNAL_SERVER_ERROR).await;
        let tool =
            |(number, path)| format!("name: t{number}\nmcp: {{url: '{}/{path}'}}", server.url);
        let report = start(&paths.iter().enumerate().map(tool).collect::<Vec<_>>())
            .executor
            .drift()
            .await;
        assert_eq!(
            report.iter().filter(|drift| drift.error.is_some()).count(),
            paths.len()
        );
        server.count()
    };
    let for_one = requests(&["a"]).await;
    assert!(for_one > 0);
    assert_eq!(requests(&["a", "b", "a", "b", "a"]).await, 2 * for_one);
}
