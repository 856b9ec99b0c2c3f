//! Random requests in each API, and each API's rules of validity.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};
use signalbox_protocol::policy::Api;

const WORDS: [&str; 10] = [
    "the",
    "order",
    "退款",
    "到哪了",
    "😀",
    "fn main() {}",
    "\"quoted\"",
    "\n",
    "12345",
    "a\\b",
];
pub const SYSTEM: &str = "You are the system.";

pub fn text(random: &mut Rng, most_words: usize) -> String {
    (0..random.usize(1..=most_words))
        .map(|_| *random.choice(&WORDS).unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn list_key(api: Api) -> &'static str {
    if api == Api::Responses {
        "input"
    } else {
        "messages"
    }
}

/// One step in which the model makes calls and gets their results.
fn tool_step(random: &mut Rng, api: Api) -> Vec<Value> {
    let ids: Vec<String> = (0..random.usize(1..=3))
        .map(|_| format!("call_{}", random.u64(..)))
        .collect();
    let outputs: Vec<(&String, String)> = ids.iter().map(|id| (id, text(random, 300))).collect();
    match api {
        Api::Chat => {
            let calls: Vec<_> = ids
                .iter()
                .map(|id| json!({"id": id, "function": {"name": "f", "arguments": "{}"}}))
                .collect();
            let results = outputs
                .iter()
                .map(|(id, output)| json!({"role": "tool", "tool_call_id": id, "content": output}));
            [json!({"role": "assistant", "content": null, "tool_calls": calls})]
                .into_iter()
                .chain(results)
                .collect()
        }
        Api::Responses => {
            let calls =
                ids.iter().map(|id| json!({"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"}));
            let results = outputs
                .iter()
                .map(|(id, output)| json!({"type": "function_call_output", "call_id": id, "output": output}));
            [json!({"type": "reasoning", "id": format!("rs_{}", ids[0]), "summary": []})]
                .into_iter()
                .chain(calls)
                .chain(results)
                .collect()
        }
        Api::Messages => {
            let thinking =
                json!({"type": "thinking", "thinking": text(random, 200), "signature": "signed"});
            let calls = ids
                .iter()
                .map(|id| json!({"type": "tool_use", "id": id, "name": "f", "input": {}}));
            let results = outputs.iter().map(
                |(id, output)| json!({"type": "tool_result", "tool_use_id": id, "content": output}),
            );
            vec![
                json!({"role": "assistant", "content": std::iter::once(thinking).chain(calls).collect::<Vec<_>>()}),
                json!({"role": "user", "content": results.collect::<Vec<_>>()}),
            ]
        }
    }
}

/// A valid request. Every message has its own `n`, which no API knows.
pub fn request(random: &mut Rng, api: Api) -> Value {
    let mut body = json!({"model": "m", "seed": 12345678901234567890_u64, "tools": [], "max_tokens": random.usize(1..100)});
    let mut messages = Vec::new();
    match (api, random.usize(..3)) {
        (_, 0) => {}
        (Api::Chat, _) => messages.push(json!({"role": "system", "content": SYSTEM})),
        (Api::Responses, _) => body["instructions"] = SYSTEM.into(),
        (Api::Messages, 1) => body["system"] = SYSTEM.into(),
        (Api::Messages, _) => body["system"] = json!([{"type": "text", "text": SYSTEM}]),
    }
    for turns_left in (0..random.usize(1..12)).rev() {
        if api != Api::Messages && random.usize(..8) == 0 {
            messages.push(json!({"role": "developer", "content": text(random, 5)}));
        }
        let (said, part) = (
            text(random, 40),
            if api == Api::Responses {
                "input_text"
            } else {
                "text"
            },
        );
        let content = if random.bool() {
            json!(said)
        } else {
            json!([{"type": part, "text": said, "extra": [1.0]}])
        };
        messages.push(json!({"role": "user", "content": content, "asks": true}));
        for _ in 0..random.usize(..6).saturating_sub(2) {
            messages.extend(tool_step(random, api));
        }
        if turns_left > 0 {
            messages.push(json!({"role": "assistant", "content": text(random, 60)}));
        }
    }
    messages
        .iter_mut()
        .enumerate()
        .for_each(|(n, message)| message["n"] = n.into());
    body[list_key(api)] = messages.into();
    body
}

pub fn is_system(message: &Value) -> bool {
    message["role"] == "system" || message["role"] == "developer"
}

/// Panics where a provider would answer 400.
pub fn assert_valid(api: Api, messages: &[Value]) {
    let spoken: Vec<&Value> = messages
        .iter()
        .filter(|message| !is_system(message))
        .collect();
    assert_eq!(
        spoken[0]["asks"], true,
        "the conversation must start with the user"
    );
    if api == Api::Messages {
        assert_eq!(spoken.len(), messages.len(), "Messages has no system role");
        assert!(
            spoken
                .array_windows()
                .all(|[first, second]| first["role"] != second["role"]),
            "roles must alternate"
        );
    }
    let mut open = BTreeSet::new();
    for (position, message) in spoken.iter().enumerate() {
        assert!(
            open.is_empty() || message["asks"] != true,
            "a call has no result"
        );
        if message["type"] == "function_call" && open.is_empty() {
            assert_eq!(
                spoken[position - 1]["id"],
                format!("rs_{}", message["call_id"].as_str().unwrap()),
                "a call lost its reasoning"
            );
        }
        let parts = ["content", "tool_calls"]
            .into_iter()
            .filter_map(|key| message[key].as_array())
            .flatten();
        for item in parts.chain([*message]) {
            let result = item["tool_call_id"]
                .as_str()
                .or(item["tool_use_id"].as_str());
            match (
                result.or(item["call_id"]
                    .as_str()
                    .filter(|_| item["output"].is_string())),
                item["call_id"].as_str().or(item["id"].as_str()),
            ) {
                (Some(answered), _) => assert!(open.remove(answered), "a result has no call"),
                (None, Some(call)) if call.starts_with("call_") => drop(open.insert(call)),
                _ => {}
            }
        }
    }
    assert!(open.is_empty(), "a call has no result");
}
