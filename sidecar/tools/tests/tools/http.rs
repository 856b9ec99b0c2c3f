//! The HTTP adapter.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Redirect},
};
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
    assert!(
        tools
            .call(
                "t",
                json!({"id": "a/b?c#d 好", "tags": ["x&y=1", 2], "note": "hi"})
            )
            .await
            .is_ok()
    );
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
        assert_eq!(
            tools.call("t", json!({"id": id})).await.status,
            Status::InvalidArguments,
            "{id}"
        );
    }
    let outcome = tools
        .call("t", json!({"id": 1, "note": "a\r\nX-Other: 1"}))
        .await;
    assert_eq!(
        (outcome.status, &outcome.data["details"][0]["argument"]),
        (Status::InvalidArguments, &json!("note"))
    );
    assert_eq!(
        tools
            .call("t", json!({"id": "x".repeat(100_000)}))
            .await
            .status,
        Status::InvalidArguments
    );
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
    assert_eq!(
        tools
            .call_as(&ann, "t", json!({"id": {"Owner": "bob"}}))
            .await
            .status,
        Status::InvalidArguments
    );
    assert!(
        tools
            .call_as(&ann, "t", json!({"id": {"size": 2}}))
            .await
            .is_ok()
    );
    assert_eq!(backend.last().uri, "/?owner=ann&size=2");
}

#[tokio::test]
async fn redirects_stay_on_the_host_and_never_resend_a_write() {
    let elsewhere = Backend::counting().await;
    let away = elsewhere.url.clone();
    let backend = Backend::start(move |seen| {
        std::future::ready(match &*seen.uri {
            "/away" => Redirect::temporary(&away).into_response(),
            "/moved" => Redirect::temporary("/here").into_response(),
            "/created" => Redirect::to("/here").into_response(),
            _ => seen.method.to_string().into_response(),
        })
    })
    .await;
    let tool = |name, method, safe| {
        format!(
            "name: {name}\n{OPEN}\nidempotent: {safe}\nhttp: {{method: {method}, url: '{}/{{id}}'}}",
            backend.url
        )
    };
    let tools = start(&[tool("read", "GET", true), tool("write", "POST", false)]);
    assert_eq!(tools.call("read", json!({"id": "moved"})).await.data, "GET");
    assert_eq!(
        tools.call("read", json!({"id": "away"})).await.status,
        Status::BadReply
    );
    assert_eq!(
        tools.call("write", json!({"id": "created"})).await.data,
        "GET"
    );
    assert_eq!(
        tools.call("write", json!({"id": "moved"})).await.status,
        Status::OutcomeUnknown
    );
    assert_eq!(
        backend
            .seen()
            .iter()
            .filter(|seen| seen.method == "POST")
            .count(),
        2
    );
    assert_eq!(elsewhere.count(), 0);
}

#[tokio::test]
async fn a_202_is_polled_to_its_end_or_pending_and_never_resubmitted() {
    let backend = Backend::start(async |seen| match (&*seen.uri, seen.number) {
        ("/quick" | "/slow", _) => (
            StatusCode::ACCEPTED,
            [("location", format!("{}/job", seen.uri))],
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
    assert_eq!(
        tools.call("quick", json!({})).await.data,
        json!({"state": "done"})
    );
    for name in ["slow", "bare"] {
        let outcome = tools.call(name, json!({})).await;
        assert_eq!(
            (outcome.status, &outcome.data["details"]),
            (Status::Pending, &json!({"job": 7}))
        );
    }
    assert_eq!(
        backend
            .seen()
            .iter()
            .filter(|seen| seen.method == "POST")
            .count(),
        3
    );
}

#[tokio::test]
async fn each_tenant_sends_its_own_credential_or_nothing_at_all() {
    let backend =
        Backend::start(async |seen| Json(json!({"echo": seen.header("authorization")}))).await;
    // Cargo sets these two for every test.
    let config = "credentials: {crm: {tenants: {acme: {env: CARGO_PKG_NAME}, globex: {env: CARGO_PKG_LICENSE}, hooli: {env: NOT_SET}}}}";
    let tool = format!(
        "name: t\ncredential: crm\nhttp: {{url: '{}', headers: {{Authorization: 'Bearer {{$credential}}'}}}}",
        backend.url
    );
    let tools = Project::new(config, &[tool]).start();
    for (tenant, secret) in [
        ("acme", env!("CARGO_PKG_NAME")),
        ("globex", env!("CARGO_PKG_LICENSE")),
    ] {
        assert_eq!(
            tools
                .call_as(&caller(tenant, "u"), "t", json!({}))
                .await
                .data,
            json!({"echo": "Bearer [redacted]"})
        );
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
        assert_eq!(
            tools.call_as(&without, "t", json!({})).await.status,
            Status::Unauthorized
        );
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
    let backend = Backend::start(move |seen| std::future::ready(reply(seen.number))).await;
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
