//! The client's request, and the turns that the loop adds to it. The client's own bytes are
//! patched, never rebuilt.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde_json::{Value, json};
use signalbox_protocol::policy::Api;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_wire::conversation::{Conversation, ReadError, Role};
use signalbox_wire::json::{Document, Kind, Node, Patch};

use super::pause::{CONFIRM_TOOL, ID_PREFIX};

const PREVIOUS: &str = "previous_response_id";

/// Reads `body`, whose depth the filter has checked, and hands it to `look`.
pub fn inspect<T>(
    body: &[u8],
    api: Api,
    look: impl FnOnce(&Conversation<'_>) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let document = Document::parse(body, usize::MAX).map_err(ReadError::from)?;
    look(&Conversation::read(&document, api)?)
}

fn field<'a>(object: Node<'a>, name: &'static str) -> Option<Node<'a>> {
    let [value] = object.fields([name]).ok()?;
    value
}

/// What the loop needs to know of the client's request.
pub struct Request {
    body: Bytes,
    api: Api,
    pub stream: bool,
    pub wants_usage_chunk: bool,
    pub model: String,
    pub question: String,
    /// The stored response that it continues.
    pub previous: Option<String>,
    /// The names of the client's tools.
    pub own_tools: BTreeSet<String>,
    /// The messages of tool results at its end, if any of them answers a pause.
    pub answers: Vec<Value>,
}

/// The end of a client's history that stands for a pause, and that the kept turns replace.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cut {
    from: usize,
    /// False when the provider has stored the calls, so that the client sent only their results.
    pub holds_calls: bool,
}

impl Request {
    pub fn read(body: Bytes, api: Api) -> Result<Self, Refusal> {
        inspect(&body, api, |conversation| {
            let root = conversation.document.root();
            let usual = [
                ("n", "1"),
                ("background", "false"),
                ("conversation", "null"),
            ];
            let is_unusual = |(key, usual): &(&'static str, &str)| {
                field(root, key)
                    .is_some_and(|value| value.kind() != Kind::Null && value.raw() != *usual)
            };
            if let Some((key, _)) = usual.into_iter().find(is_unusual) {
                let message =
                    format!("`{key}` cannot be used on a route that Signalbox's tool loop serves");
                return Err(Refusal::new(Cause::InvalidRequest, message));
            }
            let name = |tool| {
                field(
                    field(tool, "function")
                        .or(field(tool, "custom"))
                        .unwrap_or(tool),
                    "name",
                )?
                .string()
            };
            let names = field(root, "tools")
                .into_iter()
                .flat_map(Node::children)
                .filter_map(name);
            let results = conversation
                .messages
                .iter()
                .rev()
                .take_while(|message| message.role == Role::Tool);
            let answers = results
                .map(|message| message.node.raw())
                .filter(|raw| raw.contains(ID_PREFIX));
            let usage =
                field(root, "stream_options").and_then(|options| field(options, "include_usage"));
            Ok(Self {
                body: body.clone(),
                api,
                stream: conversation.stream,
                wants_usage_chunk: usage.is_some_and(|flag| flag.raw() == "true"),
                model: conversation
                    .model
                    .and_then(Node::string)
                    .unwrap_or("signalbox".into())
                    .into_owned(),
                question: conversation.question().0.into_owned(),
                previous: field(root, PREVIOUS).and_then(Node::string).map(Into::into),
                own_tools: names
                    .filter(|name| name != CONFIRM_TOOL)
                    .map(Into::into)
                    .collect(),
                answers: answers
                    .filter_map(|raw| serde_json::from_str(raw).ok())
                    .collect(),
            })
        })
    }

    /// What the user said before the newest message.
    pub fn said(&self) -> Vec<String> {
        let read = inspect(&self.body, self.api, |conversation| {
            let earlier = conversation
                .messages
                .iter()
                .take(conversation.newest_user().unwrap_or(0));
            Ok(earlier
                .filter(|it| it.role == Role::User)
                .map(|it| conversation.said(it).into_owned())
                .collect())
        });
        read.unwrap_or_default()
    }

    /// From the reply that first holds one of `ids`.
    pub fn cut(&self, ids: [&str; 2]) -> Cut {
        let read = inspect(&self.body, self.api, |Conversation { messages, .. }| {
            let first = messages
                .iter()
                .position(|it| ids.iter().any(|id| it.node.raw().contains(id)));
            let (before, rest) = messages.split_at(first.unwrap_or(messages.len()));
            // In Responses, one reply is several items.
            let same_reply = before
                .iter()
                .rev()
                .take_while(|it| self.api == Api::Responses && it.role == Role::Assistant);
            let holds_calls = rest.iter().any(|message| message.role == Role::Assistant);
            Ok(Cut {
                from: before.len() - same_reply.count(),
                holds_calls,
            })
        });
        read.unwrap_or_default()
    }
}

/// The request, split where the loop's own turns go.
#[derive(Default)]
pub struct Transcript {
    opening: String,
    closing: String,
    has_messages: bool,
    /// The loop's own turns, each item as JSON.
    pub turns: Vec<String>,
    /// The names of the client's tools.
    pub own_tools: BTreeSet<String>,
}

impl Transcript {
    /// Adds `tools` to the client's own, puts `recalled` before the newest user message, and takes
    /// `cut` away.
    pub fn open(
        request: &Request,
        tools: &[Value],
        recalled: Option<String>,
        cut: Option<Cut>,
    ) -> Result<Self, Refusal> {
        let text = inspect(&request.body, request.api, |conversation| {
            let (root, mut patch) = (conversation.document.root(), Patch::default());
            let mut add =
                |key: &'static str, (open, close): (&str, &str), json: &str| match field(root, key)
                {
                    Some(own) if own.raw().starts_with(open) => patch.append(own, json),
                    Some(other) => patch.replace(other.span(), [open, json, close].concat()),
                    None => patch.append(root, &format!(r#""{key}":{open}{json}{close}"#)),
                };
            if !tools.is_empty() {
                add(
                    "tools",
                    ("[", "]"),
                    &tools
                        .iter()
                        .map(Value::to_string)
                        .collect::<Vec<_>>()
                        .join(","),
                );
            }
            if conversation
                .list
                .is_none_or(|list| list.kind() == Kind::Null)
            {
                add("input", ("[", "]"), "");
            }
            if request.api == Api::Chat && request.stream && !request.wants_usage_chunk {
                match field(root, "stream_options")
                    .and_then(|options| field(options, "include_usage"))
                {
                    Some(flag) => patch.replace(flag.span(), "true".to_owned()),
                    None => add("stream_options", ("{", "}"), r#""include_usage":true"#),
                }
            }
            if let Some(id) = &request.previous {
                patch.set_string(root, PREVIOUS, field(root, PREVIOUS), id);
            }
            edit_messages(&mut patch, conversation, recalled, cut);
            let text = conversation.document.text();
            Ok(patch.apply(text).unwrap_or_else(|| text.to_owned()))
        })?;
        let (end, has_messages) = inspect(text.as_bytes(), request.api, |conversation| {
            Ok((
                conversation.list.map_or(0, |list| list.inside().end),
                !conversation.messages.is_empty(),
            ))
        })?;
        let mut opening = text;
        let closing = opening.split_off(end);
        Ok(Self {
            opening,
            closing,
            has_messages,
            turns: Vec::new(),
            own_tools: request.own_tools.clone(),
        })
    }

    pub fn extend(&mut self, items: Vec<Value>) {
        self.turns.extend(
            items
                .iter()
                .filter_map(|item| serde_json::to_string(item).ok()),
        );
    }

    /// The body of the next call of a model, before it is masked and trimmed.
    pub fn body(&self, api: Api) -> String {
        let separator = if self.has_messages && !self.turns.is_empty() {
            ","
        } else {
            ""
        };
        let body = [
            &self.opening,
            separator,
            &self.turns.join(","),
            &self.closing,
        ]
        .concat();
        if self.turns.is_empty() || !body.contains("tool_choice") {
            return body;
        }
        // A call that the client demanded has been made. Demanding it again would keep the model
        // from ever answering.
        let relaxed = inspect(body.as_bytes(), api, |conversation| {
            let mut patch = Patch::default();
            if let Some(choice) = field(conversation.document.root(), "tool_choice")
                .filter(|it| self.demands_ours(*it))
            {
                let auto = if api == Api::Messages {
                    json!({"type": "auto"})
                } else {
                    json!("auto")
                };
                patch.replace(choice.span(), auto.to_string());
            }
            Ok(patch.apply(&body))
        });
        relaxed.ok().flatten().unwrap_or(body)
    }

    fn demands_ours(&self, choice: Node<'_>) -> bool {
        match field(field(choice, "function").unwrap_or(choice), "name").and_then(Node::string) {
            Some(name) => !self.own_tools.contains(&*name),
            None => {
                let kind = field(choice, "type").unwrap_or(choice).escaped();
                matches!(kind, Some("required" | "any")) && self.own_tools.is_empty()
            }
        }
    }
}

fn edit_messages(
    patch: &mut Patch,
    conversation: &Conversation<'_>,
    recalled: Option<String>,
    cut: Option<Cut>,
) {
    // A pair of turns, since some chat templates insist that roles alternate.
    let notes = recalled.map_or_default(|text| {
        format!(
            "{},{},",
            json!({"role": "user", "content": text}),
            json!({"role": "assistant", "content": "Noted."})
        )
    });
    let Some(list) = conversation.list else {
        return;
    };
    if list.kind() == Kind::String {
        return patch.replace(
            list.span(),
            format!(r#"[{notes}{{"role":"user","content":{}}}]"#, list.raw()),
        );
    }
    let kept = &conversation.messages[..cut.map_or(conversation.messages.len(), |cut| cut.from)];
    if let Some(newest) = kept
        .iter()
        .rfind(|message| message.role == Role::User)
        .filter(|_| !notes.is_empty())
    {
        patch.insert(newest.node.span().start, notes);
    }
    if cut.is_some() {
        let end = kept
            .last()
            .map_or(list.inside().start, |message| message.node.span().end);
        patch.replace(end..list.inside().end, String::new());
    }
}
