//! One view of a chat request in any of the three APIs, so that each decision is written once.

mod read;
mod text;

use std::borrow::Cow;
use std::ops::Range;

use signalbox_protocol::history::{History, Turn};
use signalbox_protocol::policy::Api;

pub use self::read::ReadError;
pub use self::text::{Results, is_opaque, shortened, write_structure};
use crate::json::{Document, Node};

/// Who a message is from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A system or developer message.
    System,
    /// The user.
    User,
    /// The model, including its calls and reasoning.
    Assistant,
    /// A tool's result, whichever role the API files it under.
    Tool,
}

/// Something in a message that the model reads, or that ties it to another message.
#[derive(Debug, Clone, Copy)]
pub enum Piece<'a> {
    /// A string that the speaker said.
    Text(Node<'a>),
    /// A string of a tool's output.
    Result(Node<'a>),
    /// The model's reasoning, which may be signed.
    Thought(Node<'a>),
    /// A tool call, a name or a part of an unknown type, which the model reads in some form of its
    /// JSON.
    Structure(Node<'a>),
    /// An image, audio clip or file.
    Media,
    /// The id of a call that the message makes.
    Calls(Node<'a>),
    /// The id of the call that the message answers.
    Answers(Node<'a>),
}

/// One item of the conversation.
#[derive(Debug, Clone)]
pub struct Message<'a> {
    /// The whole item.
    pub node: Node<'a>,
    /// Who it is from.
    pub role: Role,
    pieces: Range<usize>,
}

/// A chat request.
#[derive(Debug)]
pub struct Conversation<'a> {
    /// The body.
    pub document: &'a Document<'a>,
    /// The API that it is written in.
    pub api: Api,
    /// The value of `model`.
    pub model: Option<Node<'a>>,
    /// Whether the client asked for a stream.
    pub stream: bool,
    /// The client's limit on the reply, in tokens.
    pub max_reply_tokens: Option<usize>,
    /// Whether earlier turns are stored with the provider.
    pub stateful: bool,
    /// Tool and output schemas.
    pub schemas: Vec<Node<'a>>,
    /// The system prompt that Responses and Messages keep outside the list.
    pub instructions: Option<Message<'a>>,
    /// The list, oldest first.
    pub messages: Vec<Message<'a>>,
    /// The value that holds the list.
    pub list: Option<Node<'a>>,
    pieces: Vec<Piece<'a>>,
}

impl<'a> Conversation<'a> {
    /// The parts of `message`, in order.
    pub fn pieces(&self, message: &Message<'a>) -> &[Piece<'a>] {
        self.pieces.get(message.pieces.clone()).unwrap_or_default()
    }

    /// The strings that the speaker said.
    pub fn texts(&self, message: &Message<'a>) -> impl Iterator<Item = Node<'a>> {
        self.pieces(message).iter().filter_map(|piece| match piece {
            Piece::Text(node) => Some(*node),
            _ => None,
        })
    }

    /// What the speaker said, with parts joined by newlines.
    pub fn said(&self, message: &Message<'a>) -> Cow<'a, str> {
        let mut parts = self.texts(message).filter_map(Node::string);
        let mut said = parts.next().unwrap_or_default();
        for part in parts {
            said.to_mut().extend(["\n", &part]);
        }
        said
    }

    /// The position of the newest message from the user.
    pub fn newest_user(&self) -> Option<usize> {
        self.messages
            .iter()
            .rposition(|message| self.is_from_user(message))
    }

    /// Messages lets the user speak in the message that carries tool results.
    pub fn is_from_user(&self, message: &Message<'a>) -> bool {
        message.role == Role::User
            || (message.role == Role::Tool && self.texts(message).next().is_some())
    }

    /// The newest user message's text, and the turns before it.
    pub fn question(&self) -> (Cow<'a, str>, Earlier<'_, 'a>) {
        let newest = self.newest_user().unwrap_or(0);
        let (before, rest) = self.messages.split_at_checked(newest).unwrap_or_default();
        let text = rest
            .first()
            .filter(|message| self.is_from_user(message))
            .map(|message| self.said(message));
        let earlier = Earlier {
            conversation: self,
            messages: before,
        };
        (text.unwrap_or_default(), earlier)
    }
}

/// The turns before the newest user message.
#[derive(Debug, Clone, Copy)]
pub struct Earlier<'c, 'a> {
    conversation: &'c Conversation<'a>,
    messages: &'c [Message<'a>],
}

impl History for Earlier<'_, '_> {
    fn turn(&self, back: usize) -> Option<Turn<'_>> {
        let newest_first = self.messages.iter().rev();
        let message = newest_first
            .filter(|message| message.role != Role::System)
            .filter(|message| self.conversation.texts(message).next().is_some())
            .nth(back)?;
        Some(Turn {
            from_user: message.role != Role::Assistant,
            text: self.conversation.said(message),
        })
    }
}
