//! How a model's input is counted.

use serde::{Deserialize, Serialize};

/// A tokenizer and what its chat template adds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Vocabulary<'a> {
    /// What the chat template puts around messages.
    pub template: Template,
    /// Whether no text can have more tokens than bytes. Some normalisers expand text.
    pub never_expands: bool,
    /// The tokenizer, in the `tokenizers` crate's 2.0 format.
    pub tokenizer: &'a str,
}

/// What a chat template adds to a conversation, in a form that can be summed message by message.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    /// Around a system or developer message.
    pub system: Frame,
    /// Around a user message.
    pub user: Frame,
    /// Around an assistant message or a tool's result.
    pub assistant: Frame,
    /// Added once to a conversation that opens with a system message.
    pub opening_with_system: u32,
    /// Added once to any other conversation. It includes the template's default system prompt.
    pub opening_without_system: u32,
    /// Added once when tools are offered.
    pub tools_preamble: u32,
    /// Whether whitespace around content is dropped.
    pub trims: bool,
    /// Whether a system message is accepted only as the first message.
    pub one_system_message: bool,
    /// Whether these sums equalled the real template on every probe. If not, counts carry a margin.
    pub exact: bool,
}

/// What a chat template puts around one message's content.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// Tokens that no content can merge with.
    pub tokens: u32,
    /// Plain text just before the content, which is tokenized with it.
    pub before: String,
    /// Plain text just after the content, which is tokenized with it.
    pub after: String,
}

impl Template {
    /// OpenAI's documented framing: four tokens a message, and three that prime the reply.
    pub fn openai() -> Self {
        let frame = Frame {
            tokens: 4,
            ..Frame::default()
        };
        Self {
            system: frame.clone(),
            user: frame.clone(),
            assistant: frame,
            opening_with_system: 3,
            opening_without_system: 3,
            tools_preamble: 16,
            exact: true,
            ..Self::default()
        }
    }

    /// The framing assumed for a model whose own is unknown.
    pub fn unknown() -> Self {
        Self {
            exact: false,
            ..Self::openai()
        }
    }
}
