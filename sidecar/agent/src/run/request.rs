//! What the loop needs to know of the client's request.

use std::borrow::Cow;
use std::collections::BTreeSet;

use bytes::Bytes;
use serde_json::Value;
use signalbox_protocol::policy::Api;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_wire::conversation::{Conversation, Role};
use signalbox_wire::json::{Kind, Node};

use super::calls::{CONFIRM_TOOL, PAUSE_ID_PREFIX};
use super::inspect::{field, inspect};

pub const PREVIOUS_RESPONSE_ID: &str = "previous_response_id";
/// Names the model in Signalbox's own answers, when the request names none.
const DEFAULT_MODEL: &str = "signalbox";
/// Keys that the loop supports only at their defaults, each with that default as JSON.
const UNSUPPORTED_KEYS: [(&str, &str); 3] = [
    ("n", "1"),
    ("background", "false"),
    ("conversation", "null"),
];

pub struct Request {
    pub body: Bytes,
    pub api: Api,
    pub stream: bool,
    /// Whether a Chat client asked for the usage in a chunk of its own.
    pub wants_usage_chunk: bool,
    pub model: String,
    /// The newest user message.
    pub question: String,
    /// The stored response that it continues.
    pub previous_response_id: Option<String>,
    /// The names of the client's tools.
    pub client_tools: BTreeSet<String>,
    /// The messages of tool results at its end that answer a pause, newest first.
    result_messages: Vec<Value>,
}

/// The end of a client's history that stands for a pause, and that the stored turns replace.
#[derive(Debug, Clone, Copy, Default)]
pub struct PausedTail {
    /// The position of its first message.
    pub start: usize,
    /// False when the provider has stored the calls, so that the client sent only their results.
    pub holds_calls: bool,
}

impl Request {
    pub fn read(body: Bytes, api: Api) -> Result<Self, Refusal> {
        inspect(&body, api, |conversation| {
            let root = conversation.document.root();
            refuse_unsupported_keys(root)?;
            let model = conversation.model.and_then(Node::string);
            let (question, ..) = conversation.question();
            let previous = field(root, PREVIOUS_RESPONSE_ID).and_then(Node::string);
            Ok(Self {
                body: body.clone(),
                api,
                stream: conversation.stream,
                wants_usage_chunk: include_usage(root).is_some_and(|flag| flag.raw() == "true"),
                model: model.unwrap_or(DEFAULT_MODEL.into()).into_owned(),
                question: question.into_owned(),
                previous_response_id: previous.map(Cow::into_owned),
                client_tools: client_tools(root),
                result_messages: result_messages(conversation),
            })
        })
    }

    /// The parts of the messages that answer a pause: a message itself, or in Messages its blocks.
    /// A part that is a tool's result has the call's id under `id_key`.
    pub fn result_parts(&self, id_key: &'static str) -> impl Iterator<Item = &Value> {
        self.result_messages
            .iter()
            .flat_map(move |message| match message["content"].as_array() {
                Some(blocks) if message[id_key].is_null() => blocks.as_slice(),
                _ => std::slice::from_ref(message),
            })
    }

    /// What the user said before the newest message.
    pub fn earlier_questions(&self) -> Vec<String> {
        let questions = inspect(&self.body, self.api, |conversation| {
            let newest = conversation.newest_user().unwrap_or(0);
            let earlier = conversation.messages.iter().take(newest);
            Ok(earlier
                .filter(|message| message.role == Role::User)
                .map(|message| conversation.said(message).into_owned())
                .collect())
        });
        questions.unwrap_or_default()
    }

    /// The history from the reply that first holds one of `pause_ids`.
    pub fn paused_tail(&self, pause_ids: [&str; 2]) -> PausedTail {
        let tail = inspect(&self.body, self.api, |conversation| {
            let messages = &conversation.messages;
            let first_mention = messages
                .iter()
                .position(|message| pause_ids.iter().any(|id| message.node.raw().contains(id)));
            let (before, rest) = messages.split_at(first_mention.unwrap_or(messages.len()));
            let mut start = before.len();
            // In Responses, one reply is several items.
            if self.api == Api::Responses {
                let same_reply = before
                    .iter()
                    .rev()
                    .take_while(|item| item.role == Role::Assistant);
                start -= same_reply.count();
            }
            let holds_calls = rest.iter().any(|message| message.role == Role::Assistant);
            Ok(PausedTail { start, holds_calls })
        });
        tail.unwrap_or_default()
    }
}

/// The value of `stream_options.include_usage`.
pub fn include_usage(root: Node<'_>) -> Option<Node<'_>> {
    field(field(root, "stream_options")?, "include_usage")
}

fn refuse_unsupported_keys(root: Node<'_>) -> Result<(), Refusal> {
    for (key, default) in UNSUPPORTED_KEYS {
        if let Some(value) = field(root, key)
            && value.kind() != Kind::Null
            && value.raw() != default
        {
            let message =
                format!("`{key}` cannot be used on a route that Signalbox's tool loop serves");
            return Err(Refusal::new(Cause::InvalidRequest, message));
        }
    }
    Ok(())
}

fn client_tools(root: Node<'_>) -> BTreeSet<String> {
    let Some(tools) = field(root, "tools") else {
        return BTreeSet::new();
    };
    tools
        .children()
        .filter_map(tool_name)
        .filter(|name| name != CONFIRM_TOOL)
        .map(Cow::into_owned)
        .collect()
}

fn tool_name(tool: Node<'_>) -> Option<Cow<'_, str>> {
    let definition = field(tool, "function")
        .or(field(tool, "custom"))
        .unwrap_or(tool);
    field(definition, "name")?.string()
}

fn result_messages(conversation: &Conversation<'_>) -> Vec<Value> {
    let newest_first = conversation.messages.iter().rev();
    newest_first
        .take_while(|message| message.role == Role::Tool)
        .map(|message| message.node.raw())
        .filter(|json| json.contains(PAUSE_ID_PREFIX))
        .filter_map(|json| serde_json::from_str(json).ok())
        .collect()
}
