//! The HTTP adapter.

use axum::Json;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Redirect};
use serde_json::json;
use signalbox_tools::Status;

use crate::support::{Backend, Project, caller, start};

const OPEN: &str =
    "parameters: {type: object, properties: {id: {}, note: {}, tags: {}}, required: [id]}";

#[tokio::test]
async fn arguments_stay_data_in_path_query_and_headers() {
    let backend = Backend::counting().await;
    let url = &backend.url;
    let tools = start(&[format!(
        "name: t\n{OPEN}\nhttp: {{url: '{url}/a/{{id}}/z', headers: {{X-Note: '{{note}}'}}}}"
    )]);
    let outcome = tools
        .call(
            "t",
            json!({"id": "a/b?c#d 好", "tags": ["x&y=1", 2], "note": "hi"}),
        )
        .await;
    assert!(outcome.is_ok());
    assert_eq!(
        backend.last().uri,
        "/a/a%2Fb%3Fc%23d%20%E5%A5%BD/z?tags=x%26y%3D1&tags=2"
    );
    assert_eq!(backend.last().header("x-note"), "hi");

    for id in [
        json!(".."),
        json!("."),
        json!(""),
        json!("../b"),
        json!("b\\..\\c"),
        json!("%2e%2E"),
        json!("..;"),
        json!(null),
    ] {
        let outcome = tools.call("t", json!({"id": id})).await;
        assert_eq!(outcome.status, Status::InvalidArguments, "{id}");
    }
    let outcome = tools
        .call("t", json!({"id": 1, "note": "a\r\nX-Other: 1"}))
        .await;
    assert_eq!(outcome.status, Status::InvalidArguments);
    assert_eq!(outcome.data["details"][0]["argument"], json!("note"));
    let outcome = tools.call("t", json!({"id": "x".repeat(100_000)})).await;
    assert_eq!(outcome.status, Status::InvalidArguments);
    assert_eq!(backend.count(), 1);
}

#[tokio::test]
async fn an_exploded_object_cannot_repeat_a_parameter_that_the_descriptor_sets() {
    let backend = Backend::counting().await;
    let url = &backend.url;
    let tools = start(&[format!(
        "name: t\n{OPEN}\nhttp: {{url: '{url}/?owner={{$user}}', styles: {{id: explode}}}}"
    )]);
    let ann = caller("acme", "ann");
    let outcome = tools
        .call_as(&ann, "t", json!({"id": {"Owner": "bob"}}))
        .await;
    assert_eq!(outcome.status, Status::InvalidArguments);
    let outcome = tools.call_as(&ann, "t", json!({"id": {"size": 2}})).await;
    assert!(outcome.is_ok());
    assert_eq!(backend.last().uri, "/?owner=ann&size=2");
}

#[tokio::test]
async fn redirects_stay_on_the_host_and_never_resend_a_write() {
    let elsewhere = Backend::counting().await;
    let away = elsewhere.url.clone();
    let backend = Backend::start(move |request| {
        std::future::ready(match &*request.uri {
            "/away" => Redirect::temporary(&away).into_response(),
            "/moved" => Redirect::temporary("/here").into_response(),
            "/created" => Redirect::to("/here").into_response(),
            _ => request.method.to_string().into_response(),
        })
    })
    .await;
    let tool = |name, method, safe| {
        format!(
            "name: {name}\n\
             {OPEN}\n\
             idempotent: {safe}\n\
             http: {{method: {method}, url: '{}/{{id}}'}}",
            backend.url
        )
    };
    let tools = start(&[tool("read", "GET", true), tool("write", "POST", false)]);
    assert_eq!(tools.call("read", json!({"id": "moved"})).await.data, "GET");
    let outcome = tools.call("read", json!({"id": "away"})).await;
    assert_eq!(outcome.status, Status::BadReply);
    let outcome = tools.call("write", json!({"id": "created"})).await;
    assert_eq!(outcome.data, "GET");
    let outcome = tools.call("write", json!({"id": "moved"})).await;
    assert_eq!(outcome.status, Status::OutcomeUnknown);
    assert_eq!(backend.count_of(Method::POST), 2);
    assert_eq!(elsewhere.count(), 0);
}

#[tokio::test]
async fn a_202_is_polled_to_its_end_or_pending_and_never_resubmitted() {
    let backend = Backend::start(async |request| match (&*request.uri, request.number) {
        ("/quick" | "/slow", _) => (
            StatusCode::ACCEPTED,
            [("location", format!("{}/job", request.uri))],
            "{\"job\":7}",
        )
            .into_response(),
        ("/quick/job", 1) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        ("/quick/job", 2) => Json(json!({"state": "running"})).into_response(),
        ("/quick/job", _) => Json(json!({"state": "done"})).into_response(),
        _ => (StatusCode::ACCEPTED, "{\"job\":7}").into_response(),
    })
    .await;
    let tool = |name, timeout| {
        let poll = "poll: {interval_ms: 10, while: {state: [running]}}";
        format!(
            "name: {name}\ntimeout_ms: {timeout}\nhttp: {{method: POST, url: '{}/{name}', {poll}}}",
            backend.url
        )
    };
    let tools = start(&[
        tool("quick", 10_000),
        tool("slow", 1000),
        tool("bare", 10_000),
    ]);
    let outcome = tools.call("quick", json!({})).await;
    assert_eq!(outcome.data, json!({"state": "done"}));
    for name in ["slow", "bare"] {
        let outcome = tools.call(name, json!({})).await;
        assert_eq!(outcome.status, Status::Pending);
        assert_eq!(outcome.data["details"], json!({"job": 7}));
    }
    assert_eq!(backend.count_of(Method::POST), 3);
}

#[tokio::test]
async fn each_tenant_sends_its_own_credential_or_nothing_at_all() {
    let backend =
        Backend::start(async |request| Json(json!({"echo": request.header("authorization")})))
            .await;
    // Cargo sets these two for every test.
    let config = "credentials: {crm: {tenants: {acme: {env: CARGO_PKG_NAME}, \
                  globex: {env: CARGO_PKG_LICENSE}, hooli: {env: NOT_SET}}}}";
    let tool = format!(
        "name: t\n\
         credential: crm\n\
         http: {{url: '{}', headers: {{Authorization: 'Bearer {{$credential}}'}}}}",
        backend.url
    );
    let tools = Project::new(config, &[tool]).start();
    for (tenant, secret) in [
        ("acme", env!("CARGO_PKG_NAME")),
        ("globex", env!("CARGO_PKG_LICENSE")),
    ] {
        let outcome = tools.call_as(&caller(tenant, "u"), "t", json!({})).await;
        assert_eq!(outcome.data, json!({"echo": "Bearer [redacted]"}));
        assert_eq!(
            backend.last().header("authorization"),
            format!("Bearer {secret}")
        );
    }
    for without in [
        caller("initech", "u"),
        caller("hooli", "u"),
        Default::default(),
    ] {
        let outcome = tools.call_as(&without, "t", json!({})).await;
        assert_eq!(outcome.status, Status::Unauthorized);
    }
    assert!(
        tools
            .executor
            .select("", None, &caller("initech", "u"))
            .await
            .is_empty()
    );
    assert_eq!(backend.count(), 2);
}

#[tokio::test]
async fn a_reply_keeps_its_meaning() {
    const LONG: &str = "123456789012345678901234";
    const REPLIES: [(&str, &[u8]); 6] = [
        ("text/plain", b"1.10"),
        ("application/json", b""),
        (
            "application/json",
            b"\xef\xbb\xbf[123456789012345678901234, 18446744073709551615, 0.5]",
        ),
        (
            "application/json",
            br#"["cut \ud83d", "\ud83d\ude00", "\\ud83d 1234567890123456789012"]"#,
        ),
        ("application/json; charset=GBK", b"{\"a\": \"\xba\xc3\"}"),
        ("text/html", b"[1] is {not} JSON"),
    ];
    let reply = |number: usize| ([("content-type", REPLIES[number].0)], REPLIES[number].1);
    let backend = Backend::start(move |request| std::future::ready(reply(request.number))).await;
    let tools = start(&[format!("name: t\nhttp: {{url: '{}'}}", backend.url)]);
    let expected = [
        json!("1.10"),
        json!(null),
        json!([LONG, u64::MAX, 0.5]),
        json!(["cut \u{fffd}", "😀", "\\ud83d 1234567890123456789012"]),
        json!({"a": "好"}),
        json!("[1] is {not} JSON"),
    ];
    for data in expected {
        assert_eq!(tools.call("t", json!({})).await.data, data);
    }
}
