//! The client's request, and the turns that the loop adds to it. The client's own bytes are
//! patched, never rebuilt.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use signalbox_protocol::policy::Api;
use signalbox_protocol::refusal::Refusal;
use signalbox_wire::conversation::{Conversation, Role};
use signalbox_wire::json::{Kind, Node, Patch};

use super::inspect::{field, inspect};
use super::request::{PREVIOUS_RESPONSE_ID, PausedTail, Request, include_usage};

/// The request, split where the loop's own turns go.
#[derive(Default)]
pub struct Transcript {
    /// The body up to the end of the client's last message.
    prefix: String,
    /// The rest of the body, from the bracket that closes the messages.
    suffix: String,
    has_messages: bool,
    /// The loop's own turns, each item as JSON.
    pub turns: Vec<String>,
    /// The names of the client's tools.
    pub client_tools: BTreeSet<String>,
}

impl Transcript {
    /// Adds `tools` to the client's own, puts `recalled` before the newest user message, and takes
    /// `tail` away.
    pub fn new(
        request: &Request,
        tools: &[Value],
        recalled: Option<String>,
        tail: Option<PausedTail>,
    ) -> Result<Self, Refusal> {
        let mut prefix = inspect(&request.body, request.api, |conversation| {
            let mut patch = Patch::default();
            edit_options(&mut patch, conversation, request, tools);
            edit_messages(&mut patch, conversation, recalled, tail);
            let text = conversation.document.text();
            Ok(patch.apply(text).unwrap_or_else(|| text.to_owned()))
        })?;
        let (end_of_messages, has_messages) =
            inspect(prefix.as_bytes(), request.api, |conversation| {
                let end = conversation.list.map_or(0, |list| list.inside().end);
                Ok((end, !conversation.messages.is_empty()))
            })?;
        let suffix = prefix.split_off(end_of_messages);
        Ok(Self {
            prefix,
            suffix,
            has_messages,
            turns: Vec::new(),
            client_tools: request.client_tools.clone(),
        })
    }

    pub fn extend(&mut self, items: &[Value]) {
        let items = items
            .iter()
            .filter_map(|item| serde_json::to_string(item).ok());
        self.turns.extend(items);
    }

    /// The body of the next call of a model, before it is masked and trimmed.
    pub fn body(&self, api: Api) -> String {
        let has_turns = !self.turns.is_empty();
        let separator = if self.has_messages && has_turns {
            ","
        } else {
            ""
        };
        let body = [&self.prefix, separator, &self.turns.join(","), &self.suffix].concat();
        if has_turns && body.contains("tool_choice") {
            return self.relax_tool_choice(&body, api).unwrap_or(body);
        }
        body
    }

    /// `body` with a `tool_choice` of `auto`, if it forces a call of one of our tools. That call
    /// has been made, and forcing it again would keep the model from ever answering.
    fn relax_tool_choice(&self, body: &str, api: Api) -> Option<String> {
        let relaxed = inspect(body.as_bytes(), api, |conversation| {
            let mut patch = Patch::default();
            if let Some(choice) = field(conversation.document.root(), "tool_choice")
                && self.forces_our_tool(choice)
            {
                let auto = match api {
                    Api::Messages => json!({"type": "auto"}),
                    Api::Chat | Api::Responses => json!("auto"),
                };
                patch.replace(choice.span(), auto.to_string());
            }
            Ok(patch.apply(body))
        });
        relaxed.ok().flatten()
    }

    fn forces_our_tool(&self, choice: Node<'_>) -> bool {
        let function = field(choice, "function").unwrap_or(choice);
        if let Some(name) = field(function, "name").and_then(Node::string) {
            return !self.client_tools.contains(&*name);
        }
        let kind = field(choice, "type").unwrap_or(choice).escaped();
        matches!(kind, Some("required" | "any")) && self.client_tools.is_empty()
    }
}

/// The delimiters of a JSON array or object.
struct Container {
    open: &'static str,
    close: &'static str,
}

const ARRAY: Container = Container {
    open: "[",
    close: "]",
};
const OBJECT: Container = Container {
    open: "{",
    close: "}",
};

/// Appends `json` to the container under `key`. If there is none of that kind, it is made.
fn append_to(
    patch: &mut Patch,
    root: Node<'_>,
    key: &'static str,
    container: Container,
    json: &str,
) {
    let Container { open, close } = container;
    match field(root, key) {
        Some(existing) if existing.raw().starts_with(open) => patch.append(existing, json),
        Some(other) => patch.replace(other.span(), [open, json, close].concat()),
        None => patch.append(root, &format!(r#""{key}":{open}{json}{close}"#)),
    }
}

/// Makes the edits outside the client's messages.
fn edit_options(
    patch: &mut Patch,
    conversation: &Conversation<'_>,
    request: &Request,
    tools: &[Value],
) {
    let root = conversation.document.root();
    if !tools.is_empty() {
        let tools: Vec<_> = tools.iter().map(Value::to_string).collect();
        append_to(patch, root, "tools", ARRAY, &tools.join(","));
    }
    // The loop's turns need a list to go in.
    if conversation
        .list
        .is_none_or(|list| list.kind() == Kind::Null)
    {
        append_to(patch, root, "input", ARRAY, "");
    }
    // A Chat stream reports its usage only when it is asked to.
    if request.api == Api::Chat && request.stream && !request.wants_usage_chunk {
        match include_usage(root) {
            Some(flag) => patch.replace(flag.span(), "true".to_owned()),
            None => append_to(
                patch,
                root,
                "stream_options",
                OBJECT,
                r#""include_usage":true"#,
            ),
        }
    }
    if let Some(id) = &request.previous_response_id {
        let existing = field(root, PREVIOUS_RESPONSE_ID);
        patch.set_string(root, PREVIOUS_RESPONSE_ID, existing, id);
    }
}

fn edit_messages(
    patch: &mut Patch,
    conversation: &Conversation<'_>,
    recalled: Option<String>,
    tail: Option<PausedTail>,
) {
    let Some(list) = conversation.list else {
        return;
    };
    let notes = recalled.as_deref().map_or_default(memory_messages);
    if list.kind() == Kind::String {
        let messages = format!(r#"[{notes}{{"role":"user","content":{}}}]"#, list.raw());
        patch.replace(list.span(), messages);
        return;
    }
    let kept = match tail {
        Some(tail) => &conversation.messages[..tail.start],
        None => &conversation.messages[..],
    };
    if !notes.is_empty()
        && let Some(newest) = kept.iter().rfind(|message| message.role == Role::User)
    {
        patch.insert(newest.node.span().start, notes);
    }
    if tail.is_some() {
        let end_of_kept = kept
            .last()
            .map_or(list.inside().start, |message| message.node.span().end);
        patch.replace(end_of_kept..list.inside().end, String::new());
    }
}

/// The messages that carry what memory recalled, each followed by a comma. They are a pair, since
/// some chat templates insist that roles alternate.
fn memory_messages(recalled: &str) -> String {
    let notes = json!({"role": "user", "content": recalled});
    let acknowledgement = json!({"role": "assistant", "content": "Noted."});
    format!("{notes},{acknowledgement},")
}
