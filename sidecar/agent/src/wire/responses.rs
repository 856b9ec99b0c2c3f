//! OpenAI Responses.

use serde_json::{Value, json};

use super::json::{array_mut, array_or_empty, normalize_arguments, overlay, str_or_empty};
use super::{Dialect, Relay, ToolCall, Turn};

/// The events that stream a call's arguments, each with the key that holds them.
const ARGUMENT_EVENTS: [(&str, &str); 2] = [
    ("response.function_call_arguments.delta", "delta"),
    ("response.function_call_arguments.done", "arguments"),
];

pub struct Responses;

impl Dialect for Responses {
    fn call_id_key(&self) -> &'static str {
        "call_id"
    }

    fn result_id_key(&self) -> &'static str {
        "call_id"
    }

    fn tool_definition(&self, mut function: Value) -> Value {
        // Strict mode, this API's default, would make every optional parameter required.
        overlay(&mut function, &json!({"type": "function", "strict": false}));
        function
    }

    fn tool_call(&self, id: &str, name: &str, arguments: &Value) -> Value {
        json!({
            "type": "function_call",
            "id": format!("fc_{id}"),
            "call_id": id,
            "name": name,
            "arguments": arguments.to_string(),
            "status": "completed",
        })
    }

    fn tool_result(&self, id: &str, content: String, _is_error: bool) -> Value {
        json!({"type": "function_call_output", "call_id": id, "output": content})
    }

    fn merge_event(&self, reply: &mut Value, event: &Value) -> bool {
        let kind = str_or_empty(&event["type"]);
        let is_last = matches!(kind, "response.completed" | "response.incomplete");
        // The last event repeats the whole reply.
        if is_last {
            *reply = event["response"].clone();
        }
        is_last
    }

    fn read_turn(&self, reply: Value) -> Option<Turn> {
        let mut items = reply["output"].as_array()?.clone();
        let mut calls = Vec::new();
        let mut text = String::new();
        let mut reasoning = String::new();
        for item in &mut items {
            if is_call(item) {
                calls.push(read_call(item));
            }
            if item["type"] == "message" {
                append_text(&mut text, item);
            } else {
                append_text(&mut reasoning, item);
            }
        }
        let is_finished = calls.is_empty() && reply["status"] == "completed";
        Some(Turn {
            reply,
            text,
            reasoning,
            calls,
            items,
            is_finished,
        })
    }

    fn replace_calls(&self, reply: &mut Value, calls: &[Value]) {
        let output = array_mut(reply, "output");
        output.retain(|item| !is_call(item));
        output.extend_from_slice(calls);
    }

    fn forward_event(&self, relay: &mut Relay, mut event: Value) {
        let kind = str_or_empty(&event["type"]);
        // Clients insist on one id throughout. The later the stream opens, the likelier that is the
        // last turn's.
        if kind == "response.created" {
            relay.created_event = relay.id.is_none().then_some(event);
            return;
        }
        if kind == "response.output_item.added" && !is_call(&event["item"]) {
            relay.show_block(&event["output_index"]);
        }
        let Some(index) = event
            .get("output_index")
            .and_then(|index| relay.client_index(index))
        else {
            return;
        };
        if kind == "response.output_item.done" {
            relay.output.push(event["item"].clone());
        }
        event["output_index"] = index.into();
        relay.is_mid_turn = true;
        if let Some(created) = relay.created_event.take() {
            relay.id = Some(created["response"]["id"].clone());
            send(relay, created);
        }
        send(relay, event);
    }

    fn finish_stream(&self, relay: &mut Relay, mut reply: Value, calls: Vec<Value>) {
        if let Some(id) = &relay.id {
            reply["id"] = id.clone();
        } else {
            let mut response = reply.clone();
            overlay(
                &mut response,
                &json!({"status": "in_progress", "output": []}),
            );
            let created = json!({"type": "response.created", "response": response});
            send(relay, created);
        }
        for (index, call) in (relay.earlier_blocks()..).zip(calls) {
            send_call(relay, index, &call);
            relay.output.push(call);
        }
        reply["output"] = std::mem::take(&mut relay.output).into();
        let kind = if reply["status"] == "incomplete" {
            "response.incomplete"
        } else {
            "response.completed"
        };
        send(relay, json!({"type": kind, "response": reply}));
    }
}

/// Whether someone outside the provider must answer `item`. The provider's own tools have no
/// `call_id`.
fn is_call(item: &Value) -> bool {
    item["call_id"].is_string()
}

/// Reads a call, and leaves `item` as a server will accept it in a history.
fn read_call(item: &mut Value) -> ToolCall {
    let mut call = ToolCall {
        id: str_or_empty(&item["call_id"]).to_owned(),
        name: str_or_empty(&item["name"]).to_owned(),
        arguments: None,
        item: item.clone(),
    };
    if item["type"] == "function_call" {
        call.arguments = Some(normalize_arguments(&mut item["arguments"]));
    }
    call
}

/// Appends all that a client can read in `item`.
fn append_text(text: &mut String, item: &Value) {
    for key in ["content", "summary"] {
        for part in array_or_empty(&item[key]) {
            text.push_str(str_or_empty(&part["text"]));
            text.push_str(str_or_empty(&part["refusal"]));
        }
    }
}

fn send_call(relay: &mut Relay, index: usize, call: &Value) {
    let mut item = call.clone();
    let arguments = item
        .get_mut("arguments")
        .map(|arguments| std::mem::replace(arguments, "".into()));
    let added = json!({"type": "response.output_item.added", "output_index": index, "item": item});
    send(relay, added);
    if let Some(arguments) = arguments {
        for (kind, key) in ARGUMENT_EVENTS {
            let event = json!({
                "type": kind,
                "output_index": index,
                "item_id": call["id"],
                "name": call["name"],
                key: arguments,
            });
            send(relay, event);
        }
    }
    let done = json!({"type": "response.output_item.done", "output_index": index, "item": call});
    send(relay, done);
}

fn send(relay: &mut Relay, mut event: Value) {
    event["sequence_number"] = relay.event_count().into();
    relay.send(&event);
}
