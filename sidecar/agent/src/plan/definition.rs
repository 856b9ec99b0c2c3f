//! The tool with which a model writes a plan.

use serde_json::{Value, json};

pub const TOOL_NAME: &str = "run_plan";
const DESCRIPTION: &str = "Run several calls of the other tools at once, when some need the \
    results of others. In `arguments`, the string \"${id.field}\" stands for that field of the \
    data of the step `id`. `needs` lists other steps to wait for. `on_failure` is a call to make \
    if the step's own fails.";

/// The tool's `{name, description, parameters}`.
pub fn tool_definition() -> Value {
    let string = json!({"type": "string"});
    let object = json!({"type": "object"});
    let branch = json!({
        "type": "object",
        "properties": {"tool": string, "arguments": object},
        "required": ["tool"],
    });
    let step = json!({
        "type": "object",
        "properties": {
            "id": string,
            "tool": string,
            "arguments": object,
            "needs": {"type": "array", "items": string},
            "on_failure": branch,
            "optional": {"type": "boolean"},
        },
        "required": ["id", "tool"],
    });
    json!({
        "name": TOOL_NAME,
        "description": DESCRIPTION,
        "parameters": {
            "type": "object",
            "properties": {"steps": {"type": "array", "items": step}},
            "required": ["steps"],
        },
    })
}
