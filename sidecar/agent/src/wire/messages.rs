//! Anthropic Messages.

use serde_json::{Value, json};

use super::{Dialect, Relay, ToolCall, Turn, extend, items, list, member, overlay, text};

pub struct Messages;

fn is_call(block: &Value) -> bool {
    block["type"] == "tool_use"
}

impl Dialect for Messages {
    fn id_keys(&self) -> (&'static str, &'static str) {
        ("id", "tool_use_id")
    }

    fn definition(&self, function: Value) -> Value {
        json!({"name": function["name"], "description": function["description"], "input_schema": function["parameters"]})
    }

    fn call(&self, id: &str, name: &str, arguments: &Value) -> Value {
        json!({"type": "tool_use", "id": id, "name": name, "input": arguments})
    }

    fn result(&self, id: &str, content: String, is_error: bool) -> Value {
        json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": is_error})
    }

    fn carry(&self, results: Vec<Value>) -> Vec<Value> {
        vec![json!({"role": "user", "content": results})]
    }

    fn assemble(&self, whole: &mut Value, event: &Value) -> bool {
        match text(&event["type"]) {
            "message_start" => *whole = event["message"].clone(),
            "content_block_start" => items(whole, "content").push(event["content_block"].clone()),
            "content_block_delta" => {
                let block = event["index"]
                    .as_u64()
                    .and_then(|index| items(whole, "content").get_mut(index as usize));
                let (Some(block), Some(delta)) = (block, event["delta"].as_object()) else {
                    return false;
                };
                for (key, fragment) in delta {
                    match key.as_str() {
                        "type" => {}
                        "citation" => items(block, "citations").push(fragment.clone()),
                        _ => extend(member(block, key), fragment),
                    }
                }
            }
            "message_delta" => {
                overlay(whole, &event["delta"]);
                overlay(member(whole, "usage"), &event["usage"]);
            }
            _ => {}
        }
        event["type"] == "message_stop"
    }

    fn read(&self, mut whole: Value) -> Option<Turn> {
        let mut calls = Vec::new();
        for block in whole.get_mut("content")?.as_array_mut()? {
            let streamed = block
                .as_object_mut()?
                .shift_remove("partial_json")
                .filter(|json| *json != "");
            let arguments = streamed
                .as_ref()
                .map_or_else(|| block["input"].to_string(), |json| text(json).to_owned());
            if streamed.is_some() || is_call(block) {
                block["input"] = serde_json::from_str(&arguments)
                    .ok()
                    .filter(Value::is_object)
                    .unwrap_or(json!({}));
            }
            if is_call(block) {
                let (id, name) = (text(&block["id"]).into(), text(&block["name"]).into());
                calls.push(ToolCall {
                    id,
                    name,
                    arguments: Some(arguments),
                    item: block.clone(),
                });
            }
        }
        let blocks = list(&whole["content"]);
        // The API refuses the empty text blocks that it sometimes writes.
        let content: Vec<_> = blocks.iter().filter(|block| block["text"] != "").collect();
        Some(Turn {
            text: blocks.iter().map(|block| text(&block["text"])).collect(),
            thoughts: blocks
                .iter()
                .map(|block| text(&block["thinking"]))
                .collect(),
            is_finished: calls.is_empty() && whole["stop_reason"] == "end_turn",
            calls,
            items: vec![json!({"role": "assistant", "content": content})],
            whole,
        })
    }

    fn leave_calls(&self, whole: &mut Value, calls: &[Value]) {
        if !calls.is_empty() {
            let blocks = items(whole, "content");
            blocks.retain(|block| !is_call(block));
            blocks.extend_from_slice(calls);
            whole["stop_reason"] = "tool_use".into();
        }
    }

    fn relay(&self, relay: &mut Relay, mut event: Value) {
        match text(&event["type"]) {
            "message_start" if relay.id.is_none() => {
                relay.id = Some(event["message"]["id"].clone())
            }
            "content_block_start" | "content_block_delta" | "content_block_stop" => {
                if event["content_block"].is_object() && !is_call(&event["content_block"]) {
                    relay.shown.push(event["index"].clone());
                }
                let Some(place) = relay.place(&event["index"]) else {
                    return;
                };
                event["index"] = place.into();
                relay.is_mid_turn = true;
            }
            _ => return,
        }
        relay.send(&event);
    }

    fn finish(&self, relay: &mut Relay, whole: Value, calls: Vec<Value>) {
        if relay.id.is_none() {
            let mut message = whole.clone();
            overlay(&mut message, &json!({"content": []}));
            relay.send(&json!({"type": "message_start", "message": message}));
        }
        for (index, mut call) in (relay.earlier..).zip(calls) {
            let input = std::mem::replace(&mut call["input"], json!({})).to_string();
            let delta = json!({"type": "input_json_delta", "partial_json": input});
            relay.send(
                &json!({"type": "content_block_start", "index": index, "content_block": call}),
            );
            relay.send(&json!({"type": "content_block_delta", "index": index, "delta": delta}));
            relay.send(&json!({"type": "content_block_stop", "index": index}));
        }
        let delta =
            json!({"stop_reason": whole["stop_reason"], "stop_sequence": whole["stop_sequence"]});
        relay.send(&json!({"type": "message_delta", "delta": delta, "usage": whole["usage"]}));
        relay.send(&json!({"type": "message_stop"}));
    }
}
