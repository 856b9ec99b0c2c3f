//! OpenAI Chat Completions.

use serde_json::{Value, json};

use super::{
    Dialect, Relay, Spoken, ToolCall, Turn, extend, items, list, member, take_arguments, text,
};

pub struct Chat;

/// The only choice, since the loop refuses `n` above 1.
fn choice(reply: &mut Value) -> &mut Value {
    let choices = items(reply, "choices");
    choices.resize_with(1, || json!({"index": 0}));
    &mut choices[0]
}

fn merge(whole: &mut Value, delta: &Value) {
    for (key, fragment) in delta.as_object().into_iter().flatten() {
        match key.as_str() {
            "tool_calls" => list(fragment)
                .iter()
                .for_each(|call| merge_call(items(whole, key), call)),
            "function" => merge(member(whole, key), fragment),
            // Some servers repeat these in every chunk.
            "role" | "id" | "type" | "name" if !text(&whole[key]).is_empty() => {}
            _ => extend(member(whole, key), fragment),
        }
    }
}

/// Some servers give every call the same index, or none, so a new id also starts a new call.
fn merge_call(calls: &mut Vec<Value>, delta: &Value) {
    let id = text(&delta["id"]);
    match calls
        .iter_mut()
        .rfind(|call| call["index"] == delta["index"] && (id.is_empty() || call["id"] == id))
    {
        Some(call) => merge(call, delta),
        None => calls.push(delta.clone()),
    }
}

impl Dialect for Chat {
    fn id_keys(&self) -> (&'static str, &'static str) {
        ("id", "tool_call_id")
    }

    fn definition(&self, function: Value) -> Value {
        json!({"type": "function", "function": function})
    }

    fn call(&self, id: &str, name: &str, arguments: &Value) -> Value {
        json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments.to_string()}})
    }

    fn result(&self, id: &str, content: String, _: bool) -> Value {
        json!({"role": "tool", "tool_call_id": id, "content": content})
    }

    fn assemble(&self, whole: &mut Value, event: &Value) -> bool {
        for key in ["id", "created", "model", "usage"] {
            if !event[key].is_null() && (key == "usage" || whole[key].is_null() || whole[key] == "")
            {
                *member(whole, key) = event[key].clone();
            }
        }
        let (own, theirs) = (choice(whole), &event["choices"][0]);
        merge(member(own, "message"), &theirs["delta"]);
        let has_ended = !text(&theirs["finish_reason"]).is_empty();
        if has_ended {
            own["finish_reason"] = theirs["finish_reason"].clone();
        }
        has_ended
    }

    fn read(&self, whole: Value) -> Option<Turn> {
        let choice = &whole["choices"][0];
        let mut message = choice["message"].as_object()?.clone();
        message.retain(|_, value| {
            !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty())
        });
        message.insert("role".into(), "assistant".into());
        let mut message = Value::Object(message);
        let mut calls = Vec::new();
        for item in message
            .get_mut("tool_calls")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            item.as_object_mut()?.shift_remove("index");
            if text(&item["id"]).is_empty() {
                item["id"] = format!("call_{:016x}", fastrand::u64(..)).into();
            }
            let kind = if item["custom"].is_object() {
                "custom"
            } else {
                "function"
            };
            item["type"] = kind.into();
            let (id, name, original) = (
                text(&item["id"]).into(),
                text(&item[kind]["name"]).into(),
                item.clone(),
            );
            let arguments =
                (kind == "function").then(|| take_arguments(member(&mut item[kind], "arguments")));
            calls.push(ToolCall {
                id,
                name,
                arguments,
                item: original,
            });
        }
        let content = &message["content"];
        Some(Turn {
            text: list(content)
                .iter()
                .map(|part| text(&part["text"]))
                .chain([text(content)])
                .collect(),
            thoughts: ["reasoning_content", "reasoning", "refusal"]
                .map(|key| text(&message[key]))
                .join("\n"),
            is_finished: calls.is_empty() && choice["finish_reason"] == "stop",
            calls,
            items: vec![message],
            whole,
        })
    }

    fn leave_calls(&self, whole: &mut Value, calls: &[Value]) {
        if !calls.is_empty() {
            *member(member(choice(whole), "message"), "tool_calls") = calls.into();
            choice(whole)["finish_reason"] = "tool_calls".into();
        }
    }

    fn relay(&self, relay: &mut Relay, mut event: Value) {
        let Some(delta) = event
            .pointer_mut("/choices/0/delta")
            .and_then(Value::as_object_mut)
        else {
            return;
        };
        delta.retain(|key, value| {
            !matches!(key.as_str(), "tool_calls" | "role") && !value.is_null() && *value != ""
        });
        if delta.is_empty() {
            return;
        }
        if let Some(Value::String(content)) = delta.get_mut("content")
            && relay.text.replace(Spoken::ThisTurn) == Some(Spoken::Earlier)
        {
            content.insert_str(0, "\n\n");
        }
        choice(&mut event)["finish_reason"] = Value::Null;
        event
            .as_object_mut()
            .map(|event| event.shift_remove("usage"));
        relay.is_mid_turn = true;
        send(relay, event);
    }

    fn finish(&self, relay: &mut Relay, whole: Value, mut calls: Vec<Value>) {
        let chunk = |choices: Value| {
            json!({
                "id": whole["id"], "object": "chat.completion.chunk", "created": whole["created"],
                "model": whole["model"], "choices": choices,
            })
        };
        if !calls.is_empty() {
            calls
                .iter_mut()
                .enumerate()
                .for_each(|(index, call)| call["index"] = index.into());
            send(
                relay,
                chunk(json!([{"index": 0, "delta": {"tool_calls": calls}, "finish_reason": null}])),
            );
        }
        let mut last = chunk(
            json!([{"index": 0, "delta": {}, "finish_reason": whole["choices"][0]["finish_reason"]}]),
        );
        if relay.wants_usage_chunk {
            send(relay, std::mem::replace(&mut last, chunk(json!([]))));
        }
        // The filter charges what this says, so it is sent even to a client that did not ask.
        last["usage"] = whole["usage"].clone();
        send(relay, last);
        relay.done();
    }
}

/// Every chunk has the first one's id, and only the first has a role.
fn send(relay: &mut Relay, mut chunk: Value) {
    if relay.id.is_none() {
        *member(member(choice(&mut chunk), "delta"), "role") = "assistant".into();
    }
    chunk["id"] = relay.id.get_or_insert_with(|| chunk["id"].clone()).clone();
    relay.send(&chunk);
}
