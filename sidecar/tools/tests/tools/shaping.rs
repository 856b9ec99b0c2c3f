//! Allowlists of fields, and token budgets.

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};
use signalbox_tools::{Outcome, Status};

use crate::support::{Backend, Running, start};

/// A tool that replies with the `reply` that it is sent.
async fn mirror(code: u16, result: &str) -> Running {
    let status = StatusCode::from_u16(code).unwrap();
    let backend = Backend::start(move |request| {
        std::future::ready((status, Json(request.json()["reply"].take())))
    })
    .await;
    let parameters = "parameters: {type: object, properties: {reply: {}}}";
    start(&[format!(
        "name: t\n{parameters}\nhttp: {{method: POST, url: '{}'}}\nresult: {result}",
        backend.url
    )])
}

/// What the outcome's data, and its notes on cuts, cost a model.
fn tokens(outcome: &Outcome) -> usize {
    let tokenizer = tiktoken_rs::o200k_base_singleton();
    let mut tokens = tokenizer.count_ordinary(&outcome.data.to_string());
    if !outcome.meta.cut.is_empty() {
        tokens += tokenizer.count_ordinary(&json!(outcome.meta.cut).to_string());
    }
    tokens
}

#[tokio::test]
async fn only_listed_fields_are_kept_and_renamed() {
    let result = "{fields: [id, lines.sku, owner.name, card.brand], rename: {lines.sku: product, \
                  id: order}}";
    let reply = json!({
        "id": 1,
        "cost": 2,
        "card": "4111",
        "lines": [{"sku": "a", "margin": 3}],
        "owner": {"name": "Ann", "phone": 4},
    });
    let kept =
        json!({"order": 1, "card": null, "lines": [{"product": "a"}], "owner": {"name": "Ann"}});
    let outcome = mirror(200, result)
        .await
        .call("t", json!({"reply": reply}))
        .await;
    assert_eq!(outcome.data, kept);
    let refusal = mirror(409, result)
        .await
        .call("t", json!({"reply": {"message": "shipped", "cost": 2}}))
        .await;
    assert_eq!(refusal.status, Status::Rejected);
    assert_eq!(refusal.data["details"], json!({"message": "shipped"}));
    let refusals = mirror(409, result)
        .await
        .call("t", json!({"reply": [{"message": "shipped", "cost": 2}]}))
        .await;
    assert_eq!(refusals.data["details"], json!([{"message": "shipped"}]));
}

#[tokio::test]
async fn a_cut_list_says_how_many_of_how_many_it_shows() {
    let orders: Vec<Value> = (0..5000)
        .map(|id| json!({"id": id, "status": "shipped"}))
        .collect();
    let outcome = mirror(200, "{max_tokens: 500}")
        .await
        .call("t", json!({"reply": {"orders": orders, "next": "abc"}}))
        .await;
    let shown = outcome.data["orders"].as_array().unwrap();
    assert_eq!(&shown[..], &orders[..shown.len()]);
    assert_eq!(outcome.data["next"], json!("abc"));
    let note =
        json!([{"path": "data.orders", "shown": shown.len(), "total": 5000, "unit": "items"}]);
    assert_eq!(outcome.for_model()["meta"]["cut"], note);
    assert!(
        (400..=500).contains(&tokens(&outcome)),
        "{}",
        tokens(&outcome)
    );
}

#[tokio::test]
async fn a_result_within_its_budget_is_whole() {
    let reply = json!({"text": "a fairly ordinary sentence. ".repeat(80)});
    let outcome = mirror(200, "{max_tokens: 500}")
        .await
        .call("t", json!({"reply": reply}))
        .await;
    assert_eq!(outcome.data, reply);
    assert_eq!(outcome.meta.cut, vec![]);
}

fn arbitrary_text(random: &mut fastrand::Rng) -> String {
    ["x", " ", "好", "😀", "\"\n", "word "][random.usize(..6)].repeat(1 << random.u8(..9))
}

fn arbitrary(random: &mut fastrand::Rng, depth: u32) -> Value {
    let width = 1 << random.u8(..4);
    match random.u8(..if depth == 0 { 2 } else { 5 }) {
        0 => random.i64(..).into(),
        1 => arbitrary_text(random).into(),
        2 => (0..width).map(|_| arbitrary(random, depth - 1)).collect(),
        _ => (0..width)
            .map(|i| {
                (
                    format!("{i}{}", arbitrary_text(random)),
                    arbitrary(random, depth - 1),
                )
            })
            .collect(),
    }
}

#[tokio::test]
async fn no_shape_of_reply_or_refusal_gets_past_the_budget() {
    let mut random = fastrand::Rng::with_seed(6);
    let deep = (0..100).fold(json!("x".repeat(9000)), |inner, _| json!([inner]));
    let wide: Value = (0..5000).map(|i| (i.to_string(), json!(i))).collect();
    let fixed = [
        deep,
        wide,
        json!(" ".repeat(900_000)),
        json!({"k".repeat(50_000): 1}),
    ];
    for (code, budget) in [(200, 50), (200, 300), (400, 100), (202, 100)] {
        let tools = mirror(code, &format!("{{max_tokens: {budget}}}")).await;
        for reply in fixed
            .iter()
            .cloned()
            .chain((0..40).map(|_| arbitrary(&mut random, 3)))
        {
            let outcome = tools.call("t", json!({"reply": reply})).await;
            assert!(tokens(&outcome) <= budget, "{outcome:?}");
            assert!(
                code != 200 || outcome.data == reply || !outcome.meta.cut.is_empty(),
                "cut in silence: {outcome:?}"
            );
        }
    }
}
