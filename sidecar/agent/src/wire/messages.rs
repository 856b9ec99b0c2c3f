//! Anthropic Messages.

use serde_json::{Value, json};

use super::json::{append_fragment, array_mut, array_or_empty, member_mut, overlay, str_or_empty};
use super::{Dialect, Relay, ToolCall, Turn};

pub struct Messages;

impl Dialect for Messages {
    fn call_id_key(&self) -> &'static str {
        "id"
    }

    fn result_id_key(&self) -> &'static str {
        "tool_use_id"
    }

    fn tool_definition(&self, function: Value) -> Value {
        json!({
            "name": function["name"],
            "description": function["description"],
            "input_schema": function["parameters"],
        })
    }

    fn tool_call(&self, id: &str, name: &str, arguments: &Value) -> Value {
        json!({"type": "tool_use", "id": id, "name": name, "input": arguments})
    }

    fn tool_result(&self, id: &str, content: String, is_error: bool) -> Value {
        json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": is_error})
    }

    fn result_items(&self, results: Vec<Value>) -> Vec<Value> {
        vec![json!({"role": "user", "content": results})]
    }

    fn merge_event(&self, reply: &mut Value, event: &Value) -> bool {
        match str_or_empty(&event["type"]) {
            "message_start" => *reply = event["message"].clone(),
            "content_block_start" => {
                array_mut(reply, "content").push(event["content_block"].clone())
            }
            "content_block_delta" => {
                if let Some(index) = event["index"].as_u64()
                    && let Some(block) = array_mut(reply, "content").get_mut(index as usize)
                {
                    merge_delta(block, &event["delta"]);
                }
            }
            "message_delta" => {
                overlay(reply, &event["delta"]);
                overlay(member_mut(reply, "usage"), &event["usage"]);
            }
            _ => {}
        }
        event["type"] == "message_stop"
    }

    fn read_turn(&self, mut reply: Value) -> Option<Turn> {
        let mut calls = Vec::new();
        for block in reply.get_mut("content")?.as_array_mut()? {
            let streamed_input = block.as_object_mut()?.shift_remove("partial_json");
            let arguments = match streamed_input {
                Some(input) if input != "" => str_or_empty(&input).to_owned(),
                _ if is_call(block) => block["input"].to_string(),
                _ => continue,
            };
            block["input"] = parse_input(&arguments);
            if is_call(block) {
                calls.push(ToolCall {
                    id: str_or_empty(&block["id"]).to_owned(),
                    name: str_or_empty(&block["name"]).to_owned(),
                    arguments: Some(arguments),
                    item: block.clone(),
                });
            }
        }
        let blocks = array_or_empty(&reply["content"]);
        // The API refuses the empty text blocks that it sometimes writes.
        let content: Vec<_> = blocks.iter().filter(|block| block["text"] != "").collect();
        Some(Turn {
            text: concatenate(blocks, "text"),
            reasoning: concatenate(blocks, "thinking"),
            is_finished: calls.is_empty() && reply["stop_reason"] == "end_turn",
            calls,
            items: vec![json!({"role": "assistant", "content": content})],
            reply,
        })
    }

    fn replace_calls(&self, reply: &mut Value, calls: &[Value]) {
        if calls.is_empty() {
            return;
        }
        let blocks = array_mut(reply, "content");
        blocks.retain(|block| !is_call(block));
        blocks.extend_from_slice(calls);
        reply["stop_reason"] = "tool_use".into();
    }

    fn forward_event(&self, relay: &mut Relay, mut event: Value) {
        match str_or_empty(&event["type"]) {
            "message_start" if relay.id.is_none() => {
                relay.id = Some(event["message"]["id"].clone());
            }
            "content_block_start" | "content_block_delta" | "content_block_stop" => {
                let block = &event["content_block"];
                if block.is_object() && !is_call(block) {
                    relay.show_block(&event["index"]);
                }
                let Some(index) = relay.client_index(&event["index"]) else {
                    return;
                };
                event["index"] = index.into();
                relay.is_mid_turn = true;
            }
            _ => return,
        }
        relay.send(&event);
    }

    fn finish_stream(&self, relay: &mut Relay, reply: Value, calls: Vec<Value>) {
        if relay.id.is_none() {
            let mut message = reply.clone();
            overlay(&mut message, &json!({"content": []}));
            relay.send(&json!({"type": "message_start", "message": message}));
        }
        for (index, call) in (relay.earlier_blocks()..).zip(calls) {
            send_call(relay, index, call);
        }
        let delta = json!({
            "stop_reason": reply["stop_reason"],
            "stop_sequence": reply["stop_sequence"],
        });
        relay.send(&json!({"type": "message_delta", "delta": delta, "usage": reply["usage"]}));
        relay.send(&json!({"type": "message_stop"}));
    }
}

fn is_call(block: &Value) -> bool {
    block["type"] == "tool_use"
}

fn merge_delta(block: &mut Value, delta: &Value) {
    let Some(members) = delta.as_object() else {
        return;
    };
    for (key, fragment) in members {
        match key.as_str() {
            "type" => {}
            "citation" => array_mut(block, "citations").push(fragment.clone()),
            _ => append_fragment(member_mut(block, key), fragment),
        }
    }
}

/// The API refuses a history in which a call's input is not an object.
fn parse_input(arguments: &str) -> Value {
    match serde_json::from_str(arguments) {
        Ok(input @ Value::Object(_)) => input,
        _ => json!({}),
    }
}

/// The text under `key`, over all `blocks`.
fn concatenate(blocks: &[Value], key: &str) -> String {
    blocks
        .iter()
        .map(|block| str_or_empty(&block[key]))
        .collect()
}

fn send_call(relay: &mut Relay, index: usize, mut call: Value) {
    let input = std::mem::replace(&mut call["input"], json!({})).to_string();
    let delta = json!({"type": "input_json_delta", "partial_json": input});
    relay.send(&json!({"type": "content_block_start", "index": index, "content_block": call}));
    relay.send(&json!({"type": "content_block_delta", "index": index, "delta": delta}));
    relay.send(&json!({"type": "content_block_stop", "index": index}));
}
