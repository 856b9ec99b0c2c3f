//! Reads the three APIs' bodies. Their part and item types do not collide, so one reader serves
//! all.

use signalbox_protocol::policy::Api;
use signalbox_protocol::refusal::{Cause, Refusal};

use super::{Conversation, Message, Piece, Role, is_opaque};
use crate::json::{Document, JsonError, Kind, Node};

/// Room for the pieces of a short chat.
const USUAL_PIECES: usize = 16;

/// Why a JSON body is not a chat request.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// The body is not JSON that every parser reads alike.
    #[error(transparent)]
    Json(#[from] JsonError),
    /// Something is missing or of the wrong type.
    #[error("{0}")]
    Shape(&'static str),
}

impl From<ReadError> for Refusal {
    fn from(error: ReadError) -> Self {
        let cause = if error == ReadError::Json(JsonError::Size) {
            Cause::TooLarge
        } else {
            Cause::InvalidRequest
        };
        Self::new(cause, error.to_string())
    }
}

fn present(node: Option<Node<'_>>) -> Option<Node<'_>> {
    node.filter(|node| node.kind() != Kind::Null)
}

/// Whether a part of this `type` is an image, audio clip, video or file.
fn is_media(kind: &str) -> bool {
    ["image", "audio", "video", "file"]
        .iter()
        .any(|medium| kind.contains(medium))
}

/// Servers that validate with pydantic take `256.0` and `"256"` for 256.
fn whole_number(node: Node<'_>) -> Option<usize> {
    node.escaped()
        .unwrap_or(node.raw())
        .parse::<f64>()
        .ok()
        .filter(|number| *number >= 0.0)
        .map(|number| number as usize)
}

impl<'a> Conversation<'a> {
    /// Reads `document` as a request of `api`.
    pub fn read(document: &'a Document<'a>, api: Api) -> Result<Self, ReadError> {
        let root = document.root();
        if root.kind() != Kind::Object {
            return Err(ReadError::Shape("the body must be a JSON object"));
        }
        let (list_key, instructions_key) = Self::keys(api);
        let [list, instructions, model, stream, previous, stored] = root.fields([
            list_key,
            instructions_key,
            "model",
            "stream",
            "previous_response_id",
            "conversation",
        ])?;
        let limits = root.fields(["max_completion_tokens", "max_output_tokens", "max_tokens"])?;
        let schemas = root.fields(["tools", "functions", "response_format"])?;
        let mut conversation = Self {
            document,
            api,
            model,
            stream: stream.is_some_and(|stream| stream.raw() == "true"),
            max_reply_tokens: limits.into_iter().flatten().find_map(whole_number),
            stateful: api == Api::Responses && present(previous).or(present(stored)).is_some(),
            schemas: schemas
                .into_iter()
                .flatten()
                .filter(|schema| schema.children().next().is_some())
                .collect(),
            instructions: None,
            messages: Vec::new(),
            list,
            pieces: Vec::with_capacity(USUAL_PIECES),
        };
        if let Some(instructions) = instructions.filter(|_| api != Api::Chat) {
            conversation.instructions =
                Some(conversation.bare_message(instructions, Role::System)?);
        }
        match (present(list).map(|list| (list, list.kind())), api) {
            (Some((list, Kind::Array)), _) => {
                conversation.messages = list
                    .children()
                    .map(|item| conversation.item(item))
                    .collect::<Result<_, _>>()?;
            }
            (Some((text, Kind::String)), Api::Responses) => {
                conversation.messages = vec![conversation.bare_message(text, Role::User)?];
            }
            (None, Api::Responses) => {}
            (_, Api::Responses) => {
                return Err(ReadError::Shape("`input` must be a string or an array"));
            }
            _ => return Err(ReadError::Shape("`messages` must be an array")),
        }
        Ok(conversation)
    }

    /// The keys of an API's list of messages and of its separate system prompt.
    pub fn keys(api: Api) -> (&'static str, &'static str) {
        if api == Api::Responses {
            ("input", "instructions")
        } else {
            ("messages", "system")
        }
    }

    fn bare_message(&mut self, content: Node<'a>, role: Role) -> Result<Message<'a>, ReadError> {
        let first = self.pieces.len();
        self.content(content, Piece::Text)?;
        Ok(Message {
            node: content,
            role,
            pieces: first..self.pieces.len(),
        })
    }

    fn item(&mut self, node: Node<'a>) -> Result<Message<'a>, ReadError> {
        if node.kind() != Kind::Object {
            return Err(ReadError::Shape("each message must be a JSON object"));
        }
        let first = self.pieces.len();
        let [
            role,
            content,
            name,
            calls,
            call,
            answers,
            refusal,
            reasoning,
        ] = node
            .fields([
                "role",
                "content",
                "name",
                "tool_calls",
                "function_call",
                "tool_call_id",
                "refusal",
                "reasoning_content",
            ])?
            .map(present);
        let mut role = match role.and_then(Node::string).as_deref() {
            Some("system" | "developer") => Role::System,
            Some("assistant") => Role::Assistant,
            Some("tool" | "function") => Role::Tool,
            Some(_) => Role::User,
            None if self.api == Api::Responses => {
                let role = self.typed_item(node)?;
                return Ok(Message {
                    node,
                    role,
                    pieces: first..self.pieces.len(),
                });
            }
            None => return Err(ReadError::Shape("each message must have a `role`")),
        };
        self.pieces.extend(reasoning.map(Piece::Thought));
        if let Some(content) = content {
            let text = match role {
                Role::Tool => Piece::Result,
                _ => Piece::Text,
            };
            self.content(content, text)?;
        }
        self.pieces.extend(
            [name, call, refusal]
                .into_iter()
                .flatten()
                .map(Piece::Structure),
        );
        self.pieces.extend(answers.map(Piece::Answers));
        for call in calls.into_iter().flat_map(Node::children) {
            let [id] = call.fields(["id"])?;
            self.pieces.extend(id.map(Piece::Calls));
            self.pieces.push(Piece::Structure(call));
        }
        // Messages files a tool's results under the user's role.
        let mut pieces = self.pieces.iter().skip(first);
        if role == Role::User && pieces.any(|piece| matches!(piece, Piece::Answers(_))) {
            role = Role::Tool;
        }
        Ok(Message {
            node,
            role,
            pieces: first..self.pieces.len(),
        })
    }

    /// A Responses item that has no role: a call, a call's output, reasoning or a reference.
    fn typed_item(&mut self, node: Node<'a>) -> Result<Role, ReadError> {
        let [kind, id, call_id, approves, output] =
            node.fields(["type", "id", "call_id", "approval_request_id", "output"])?;
        let kind = kind.and_then(Node::string).unwrap_or_default();
        let is_answer = kind.ends_with("_output") || kind.ends_with("_response");
        if !is_answer {
            self.pieces.extend(call_id.or(id).map(Piece::Calls));
            self.structure(node);
            return Ok(Role::Assistant);
        }
        self.pieces
            .extend(call_id.or(approves).or(id).map(Piece::Answers));
        self.content(output.unwrap_or(node), Piece::Result)?;
        Ok(Role::Tool)
    }

    fn content(
        &mut self,
        content: Node<'a>,
        text: fn(Node<'a>) -> Piece<'a>,
    ) -> Result<(), ReadError> {
        match content.kind() {
            Kind::Null => {}
            Kind::String => self.pieces.push(text(content)),
            Kind::Array => {
                for part in content.children() {
                    self.content(part, text)?;
                }
            }
            Kind::Object => self.part(content, text)?,
            Kind::Number | Kind::Boolean => self.structure(content),
        }
        Ok(())
    }

    fn part(&mut self, part: Node<'a>, text: fn(Node<'a>) -> Piece<'a>) -> Result<(), ReadError> {
        let [kind, words, id, answers, content, thinking] =
            part.fields(["type", "text", "id", "tool_use_id", "content", "thinking"])?;
        match (&*kind.and_then(Node::string).unwrap_or_default(), words) {
            ("text" | "input_text" | "output_text" | "", Some(words)) => {
                self.content(words, text)?
            }
            ("thinking", _) => self.pieces.extend(thinking.map(Piece::Thought)),
            ("tool_result", _) => {
                self.pieces.extend(answers.map(Piece::Answers));
                if let Some(content) = content {
                    self.content(content, Piece::Result)?;
                }
            }
            ("tool_use", _) => {
                self.pieces.extend(id.map(Piece::Calls));
                self.structure(part);
            }
            (kind, None) if is_media(kind) => self.pieces.push(Piece::Media),
            _ => self.structure(part),
        }
        Ok(())
    }

    fn structure(&mut self, node: Node<'a>) {
        self.pieces.push(Piece::Structure(node));
        self.pieces.extend(
            node.descendants()
                .filter(|value| is_opaque(*value))
                .map(|_| Piece::Media),
        );
    }
}
