//! OpenAI Responses.

use serde_json::{Value, json};

use super::{Dialect, Relay, ToolCall, Turn, items, list, overlay, take_arguments, text};

pub struct Responses;

/// Whether someone outside the provider must answer `item`. The provider's own tools have no
/// `call_id`.
fn is_call(item: &Value) -> bool {
    item["call_id"].is_string()
}

fn is_last(event: &Value) -> bool {
    matches!(
        text(&event["type"]),
        "response.completed" | "response.incomplete"
    )
}

fn send(relay: &mut Relay, mut event: Value) {
    event["sequence_number"] = relay.events.into();
    relay.send(&event);
}

impl Dialect for Responses {
    fn id_keys(&self) -> (&'static str, &'static str) {
        ("call_id", "call_id")
    }

    fn definition(&self, mut function: Value) -> Value {
        // Strict mode, this API's default, would make every optional parameter required.
        overlay(&mut function, &json!({"type": "function", "strict": false}));
        function
    }

    fn call(&self, id: &str, name: &str, arguments: &Value) -> Value {
        json!({
            "type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": name,
            "arguments": arguments.to_string(), "status": "completed",
        })
    }

    fn result(&self, id: &str, content: String, _: bool) -> Value {
        json!({"type": "function_call_output", "call_id": id, "output": content})
    }

    fn assemble(&self, whole: &mut Value, event: &Value) -> bool {
        if is_last(event) {
            *whole = event["response"].clone();
        }
        is_last(event)
    }

    fn read(&self, whole: Value) -> Option<Turn> {
        let mut items = whole["output"].as_array()?.clone();
        let mut calls = Vec::new();
        for item in items.iter_mut().filter(|item| is_call(item)) {
            let (id, name, original) = (
                text(&item["call_id"]).into(),
                text(&item["name"]).into(),
                item.clone(),
            );
            let arguments =
                (item["type"] == "function_call").then(|| take_arguments(&mut item["arguments"]));
            calls.push(ToolCall {
                id,
                name,
                arguments,
                item: original,
            });
        }
        let texts = |of_messages: bool| {
            let items = items
                .iter()
                .filter(|item| (item["type"] == "message") == of_messages);
            let parts =
                items.flat_map(|item| list(&item["content"]).iter().chain(list(&item["summary"])));
            parts
                .flat_map(|part| [text(&part["text"]), text(&part["refusal"])])
                .collect()
        };
        let is_finished = calls.is_empty() && whole["status"] == "completed";
        Some(Turn {
            text: texts(true),
            thoughts: texts(false),
            is_finished,
            calls,
            items,
            whole,
        })
    }

    fn leave_calls(&self, whole: &mut Value, calls: &[Value]) {
        let output = items(whole, "output");
        output.retain(|item| !is_call(item));
        output.extend_from_slice(calls);
    }

    fn relay(&self, relay: &mut Relay, mut event: Value) {
        let kind = text(&event["type"]);
        // Clients insist on one id throughout. The later the stream opens, the likelier that is the
        // last turn's.
        if kind == "response.created" {
            relay.opening = relay.id.is_none().then_some(event);
            return;
        }
        if kind == "response.output_item.added" && !is_call(&event["item"]) {
            relay.shown.push(event["output_index"].clone());
        }
        let Some(place) = event
            .get("output_index")
            .and_then(|index| relay.place(index))
        else {
            return;
        };
        if kind == "response.output_item.done" {
            relay.output.push(event["item"].clone());
        }
        event["output_index"] = place.into();
        relay.is_mid_turn = true;
        if let Some(opening) = relay.opening.take() {
            relay.id = Some(opening["response"]["id"].clone());
            send(relay, opening);
        }
        send(relay, event);
    }

    fn finish(&self, relay: &mut Relay, mut whole: Value, calls: Vec<Value>) {
        if let Some(id) = &relay.id {
            whole["id"] = id.clone();
        } else {
            let mut response = whole.clone();
            overlay(
                &mut response,
                &json!({"status": "in_progress", "output": []}),
            );
            send(
                relay,
                json!({"type": "response.created", "response": response}),
            );
        }
        for (index, call) in (relay.earlier..).zip(calls) {
            let mut opening = call.clone();
            let arguments = opening
                .get_mut("arguments")
                .map(|arguments| std::mem::replace(arguments, "".into()));
            send(
                relay,
                json!({"type": "response.output_item.added", "output_index": index, "item": opening}),
            );
            for (step, key) in [("delta", "delta"), ("done", "arguments")]
                .into_iter()
                .filter(|_| arguments.is_some())
            {
                let kind = format!("response.function_call_arguments.{step}");
                let (id, name) = (&call["id"], &call["name"]);
                send(
                    relay,
                    json!({"type": kind, "output_index": index, "item_id": id, "name": name, key: arguments}),
                );
            }
            send(
                relay,
                json!({"type": "response.output_item.done", "output_index": index, "item": call}),
            );
            relay.output.push(call);
        }
        whole["output"] = std::mem::take(&mut relay.output).into();
        let kind = if whole["status"] == "incomplete" {
            "response.incomplete"
        } else {
            "response.completed"
        };
        send(relay, json!({"type": kind, "response": whole}));
    }
}
