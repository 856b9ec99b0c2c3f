//! OpenAI Chat Completions.

use serde_json::{Value, json};

use super::json::{
    append_fragment, array_mut, array_or_empty, member_mut, normalize_arguments, str_or_empty,
};
use super::{Dialect, Relay, ToolCall, Turn};

/// Where servers put what a model writes beside its answer.
const REASONING_KEYS: [&str; 3] = ["reasoning_content", "reasoning", "refusal"];

pub struct Chat;

impl Dialect for Chat {
    fn call_id_key(&self) -> &'static str {
        "id"
    }

    fn result_id_key(&self) -> &'static str {
        "tool_call_id"
    }

    fn tool_definition(&self, function: Value) -> Value {
        json!({"type": "function", "function": function})
    }

    fn tool_call(&self, id: &str, name: &str, arguments: &Value) -> Value {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        json!({"id": id, "type": "function", "function": function})
    }

    fn tool_result(&self, id: &str, content: String, _is_error: bool) -> Value {
        json!({"role": "tool", "tool_call_id": id, "content": content})
    }

    fn merge_event(&self, reply: &mut Value, event: &Value) -> bool {
        for key in ["id", "created", "model"] {
            let is_unset = reply[key].is_null() || reply[key] == "";
            if is_unset && !event[key].is_null() {
                *member_mut(reply, key) = event[key].clone();
            }
        }
        if !event["usage"].is_null() {
            *member_mut(reply, "usage") = event["usage"].clone();
        }
        let choice = choice_mut(reply);
        let update = &event["choices"][0];
        merge_delta(member_mut(choice, "message"), &update["delta"]);
        let has_ended = !str_or_empty(&update["finish_reason"]).is_empty();
        if has_ended {
            choice["finish_reason"] = update["finish_reason"].clone();
        }
        has_ended
    }

    fn read_turn(&self, reply: Value) -> Option<Turn> {
        let choice = &reply["choices"][0];
        let mut message = choice["message"].as_object()?.clone();
        message.retain(|_, value| !value.is_null() && !value.as_array().is_some_and(Vec::is_empty));
        message.insert("role".into(), "assistant".into());
        let mut calls = Vec::new();
        if let Some(Value::Array(items)) = message.get_mut("tool_calls") {
            for item in items {
                calls.push(read_call(item)?);
            }
        }
        let message = Value::Object(message);
        Some(Turn {
            text: content_text(&message["content"]),
            reasoning: REASONING_KEYS
                .map(|key| str_or_empty(&message[key]))
                .join("\n"),
            is_finished: calls.is_empty() && choice["finish_reason"] == "stop",
            calls,
            items: vec![message],
            reply,
        })
    }

    fn replace_calls(&self, reply: &mut Value, calls: &[Value]) {
        if calls.is_empty() {
            return;
        }
        let choice = choice_mut(reply);
        let message = member_mut(choice, "message");
        *member_mut(message, "tool_calls") = calls.into();
        choice["finish_reason"] = "tool_calls".into();
    }

    fn forward_event(&self, relay: &mut Relay, mut event: Value) {
        let Some(Value::Object(delta)) = event.pointer_mut("/choices/0/delta") else {
            return;
        };
        delta.retain(|key, value| {
            let is_empty = value.is_null() || *value == "";
            !is_empty && key != "tool_calls" && key != "role"
        });
        if delta.is_empty() {
            return;
        }
        if let Some(Value::String(content)) = delta.get_mut("content") {
            let follows_earlier_turn = relay.record_text();
            if follows_earlier_turn {
                content.insert_str(0, "\n\n");
            }
        }
        choice_mut(&mut event)["finish_reason"] = Value::Null;
        if let Some(members) = event.as_object_mut() {
            members.shift_remove("usage");
        }
        relay.is_mid_turn = true;
        send(relay, event);
    }

    fn finish_stream(&self, relay: &mut Relay, reply: Value, mut calls: Vec<Value>) {
        if !calls.is_empty() {
            for (index, call) in calls.iter_mut().enumerate() {
                call["index"] = index.into();
            }
            let choices =
                json!([{"index": 0, "delta": {"tool_calls": calls}, "finish_reason": null}]);
            send(relay, chunk(&reply, choices));
        }
        let finish_reason = &reply["choices"][0]["finish_reason"];
        let choices = json!([{"index": 0, "delta": {}, "finish_reason": finish_reason}]);
        let mut last = chunk(&reply, choices);
        if relay.wants_usage_chunk {
            send(relay, last);
            last = chunk(&reply, json!([]));
        }
        // The filter charges what this says, so it is sent even to a client that did not ask.
        last["usage"] = reply["usage"].clone();
        send(relay, last);
        relay.send_done();
    }
}

/// The only choice, since the loop refuses `n` above 1.
fn choice_mut(reply: &mut Value) -> &mut Value {
    let choices = array_mut(reply, "choices");
    choices.resize_with(1, || json!({"index": 0}));
    &mut choices[0]
}

fn merge_delta(target: &mut Value, delta: &Value) {
    let Some(members) = delta.as_object() else {
        return;
    };
    for (key, fragment) in members {
        match key.as_str() {
            "tool_calls" => {
                for call in array_or_empty(fragment) {
                    merge_call(array_mut(target, key), call);
                }
            }
            "function" => merge_delta(member_mut(target, key), fragment),
            // Some servers repeat these in every chunk.
            "role" | "id" | "type" | "name" if !str_or_empty(&target[key]).is_empty() => {}
            _ => append_fragment(member_mut(target, key), fragment),
        }
    }
}

/// Some servers give every call the same index, or none, so a new id also starts a new call.
fn merge_call(calls: &mut Vec<Value>, delta: &Value) {
    let id = str_or_empty(&delta["id"]);
    let continued = calls
        .iter_mut()
        .rfind(|call| call["index"] == delta["index"] && (id.is_empty() || call["id"] == id));
    match continued {
        Some(call) => merge_delta(call, delta),
        None => calls.push(delta.clone()),
    }
}

/// Reads a call, and leaves `item` as a server will accept it in a history.
fn read_call(item: &mut Value) -> Option<ToolCall> {
    item.as_object_mut()?.shift_remove("index");
    if str_or_empty(&item["id"]).is_empty() {
        item["id"] = format!("call_{:016x}", fastrand::u64(..)).into();
    }
    let is_custom = item["custom"].is_object();
    let kind = if is_custom { "custom" } else { "function" };
    item["type"] = kind.into();
    let mut call = ToolCall {
        id: str_or_empty(&item["id"]).to_owned(),
        name: str_or_empty(&item[kind]["name"]).to_owned(),
        arguments: None,
        item: item.clone(),
    };
    if !is_custom {
        let arguments = member_mut(&mut item[kind], "arguments");
        call.arguments = Some(normalize_arguments(arguments));
    }
    Some(call)
}

fn content_text(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts
            .iter()
            .map(|part| str_or_empty(&part["text"]))
            .collect(),
        other => str_or_empty(other).to_owned(),
    }
}

fn chunk(reply: &Value, choices: Value) -> Value {
    json!({
        "id": reply["id"],
        "object": "chat.completion.chunk",
        "created": reply["created"],
        "model": reply["model"],
        "choices": choices,
    })
}

/// Every chunk has the first one's id, and only the first has a role.
fn send(relay: &mut Relay, mut chunk: Value) {
    if relay.id.is_none() {
        let delta = member_mut(choice_mut(&mut chunk), "delta");
        *member_mut(delta, "role") = "assistant".into();
    }
    let id = relay.id.get_or_insert_with(|| chunk["id"].clone());
    chunk["id"] = id.clone();
    relay.send(&chunk);
}
