//! Counts what a model will count.

mod cache;
mod text;
mod words;

use signalbox_protocol::policy::Window;
use signalbox_protocol::tokens::{Frame, Template, Vocabulary};
use signalbox_wire::conversation::{Conversation, Message, Piece, Results, Role, write_structure};

use self::cache::Cache;
use self::text::TextCounter;

/// The estimate for one image, audio clip or file, unless an upstream sets its own.
pub const DEFAULT_MEDIA_TOKENS: usize = 1_000;
/// Tokens can fall differently at the two ends of spliced text, so each end gets one more.
const SPLICE_SLACK_TOKENS: usize = 2;

/// Why a tokenizer cannot be loaded.
#[derive(Debug, thiserror::Error)]
#[error("the tokenizer cannot be loaded: {0}")]
pub struct TokenizerError(String);

/// A number of tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub struct Count {
    /// The number. Any estimated share of it includes a 10% margin.
    pub tokens: usize,
    /// Whether no share of it is estimated.
    pub exact: bool,
}

impl Count {
    fn new(tokens: usize, exact: bool) -> Self {
        let margin = if exact { 0 } else { tokens.div_ceil(10) };
        Self {
            tokens: tokens.saturating_add(margin),
            exact,
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_add(other.tokens),
            exact: self.exact && other.exact,
        }
    }
}

/// One model's tokenizer and chat template, and the counts of messages that it has seen.
pub struct Counter {
    tokenizer: Option<TextCounter>,
    template: Template,
    never_expands: bool,
    cache: Cache,
}

impl Counter {
    /// Loads a bundle's tokenizer part.
    pub fn load(part: &[u8]) -> Result<Self, TokenizerError> {
        Self::new(postcard::from_bytes(part).map_err(|error| TokenizerError(error.to_string()))?)
    }

    /// A counter for `vocabulary`.
    pub fn new(vocabulary: Vocabulary<'_>) -> Result<Self, TokenizerError> {
        let tokenizer = tokenizers::from_json(vocabulary.tokenizer)
            .map_err(|error| TokenizerError(error.to_string()))?;
        Ok(Self {
            tokenizer: Some(TextCounter::new(tokenizer)),
            template: vocabulary.template,
            never_expands: vocabulary.never_expands,
            cache: Cache::new(),
        })
    }

    /// A counter for a model whose tokenizer is not known.
    pub fn estimator() -> Self {
        Self {
            tokenizer: None,
            template: Template::unknown(),
            never_expands: true,
            cache: Cache::new(),
        }
    }

    /// What the chat template adds.
    pub fn template(&self) -> &Template {
        &self.template
    }

    /// Counts with another chat template from now on.
    pub fn set_template(&mut self, template: Template) {
        self.template = template;
        self.cache = Cache::new();
    }

    /// The tokens of plain text, with no framing and no margin.
    pub fn text(&self, text: &str) -> usize {
        self.tokenizer
            .as_ref()
            .map_or_else(|| text::estimate(text), |tokenizer| tokenizer.count(text))
    }

    /// All that a model with this `window` will read of `conversation`.
    pub fn conversation(&self, conversation: &Conversation<'_>, window: Option<Window>) -> Count {
        let meter = Meter::new(self, conversation, window);
        let messages = conversation
            .messages
            .iter()
            .map(|message| meter.read(message, Reading::Message));
        messages.fold(meter.overhead(None), Count::plus)
    }

    fn frame(&self, role: Role) -> &Frame {
        match role {
            Role::System => &self.template.system,
            Role::User => &self.template.user,
            Role::Assistant | Role::Tool => &self.template.assistant,
        }
    }

    /// The tokens of one message whose content is `text`.
    fn framed(&self, role: Role, text: &str) -> usize {
        let frame = self.frame(role);
        let text = if self.template.trims {
            text.trim()
        } else {
            text
        };
        self.text(&[&frame.before, text, &frame.after].concat())
            .saturating_add(frame.tokens as usize)
    }
}

/// A [`Counter`] applied to the parts of one conversation.
#[derive(Clone, Copy)]
pub(crate) struct Meter<'c, 'a> {
    counter: &'c Counter,
    pub conversation: &'c Conversation<'a>,
    media_tokens: usize,
}

/// Keeps the cached counts of one JSON text apart when it is counted in different ways.
#[derive(Clone, Copy)]
pub(crate) enum Reading {
    Message,
    ShortenedMessage,
    Instructions,
    Schema,
    Addition,
    Spliced,
}

impl<'c, 'a> Meter<'c, 'a> {
    pub fn new(
        counter: &'c Counter,
        conversation: &'c Conversation<'a>,
        window: Option<Window>,
    ) -> Self {
        Self {
            counter,
            conversation,
            media_tokens: window.map_or(DEFAULT_MEDIA_TOKENS, |window| window.media_tokens),
        }
    }

    pub fn read(&self, message: &Message<'a>, reading: Reading) -> Count {
        let tokens = self.cached(message.node.raw(), reading, || {
            let results = match reading {
                Reading::ShortenedMessage => Results::Shortened,
                _ => Results::Whole,
            };
            let mut text = String::with_capacity(message.node.span().len());
            self.conversation.write_text(message, results, &mut text);
            self.counter.framed(message.role, &text)
        });
        let pieces = self.conversation.pieces(message);
        // Each server has its own way of showing calls and results to the model.
        let is_plain = pieces
            .iter()
            .all(|piece| matches!(piece, Piece::Text(_) | Piece::Media));
        let mut count = Count::new(tokens, self.counter.template.exact && is_plain);
        for piece in pieces {
            if matches!(piece, Piece::Media) {
                count = count.plus(Count::new(self.media_tokens, false));
            }
        }
        count
    }

    /// Everything outside the list of messages, with `addition` as one more system message.
    pub fn overhead(&self, addition: Option<&str>) -> Count {
        let conversation = self.conversation;
        let instructions = conversation
            .instructions
            .as_ref()
            .filter(|message| !conversation.pieces(message).is_empty());
        let opens_with_system = addition.is_some()
            || instructions.is_some()
            || conversation
                .messages
                .first()
                .is_some_and(|first| first.role == Role::System);
        let template = &self.counter.template;
        let opening = if opens_with_system {
            template.opening_with_system
        } else {
            template.opening_without_system
        };
        let mut count = Count::new(opening as usize, template.exact);
        for schema in &conversation.schemas {
            let tokens = self.cached(schema.raw(), Reading::Schema, || {
                let mut text = String::new();
                write_structure(*schema, &mut text);
                self.counter.text(&text)
            });
            let tokens = tokens.saturating_add(template.tools_preamble as usize);
            count = count.plus(Count::new(tokens, false));
        }
        if let Some(message) = instructions {
            count = count.plus(self.read(message, Reading::Instructions));
        }
        if let Some(text) = addition {
            let tokens = self.cached(text, Reading::Addition, || {
                self.counter.framed(Role::System, text)
            });
            count = count.plus(Count::new(tokens, template.exact));
        }
        count
    }

    /// The tokens of text that is spliced into a message.
    pub fn spliced(&self, text: &str) -> usize {
        let tokens = self.cached(text, Reading::Spliced, || self.counter.text(text));
        let tokens = tokens.saturating_add(SPLICE_SLACK_TOKENS);
        Count::new(tokens, self.counter.template.exact).tokens
    }

    fn cached(&self, text: &str, reading: Reading, count: impl FnOnce() -> usize) -> usize {
        self.counter.cache.get_or_count(text, reading as u64, count)
    }

    /// A number that the count cannot exceed with `added_bytes` more of text, found without
    /// tokenizing.
    pub fn upper_bound(&self, added_bytes: usize) -> Option<usize> {
        let conversation = self.conversation;
        let template = &self.counter.template;
        let body = conversation.document.text();
        if !self.counter.never_expands
            && (!body.is_ascii() || body.contains("\\u") || added_bytes > 0)
        {
            return None;
        }
        let widest_frame = frame_bound(&template.system)
            .max(frame_bound(&template.user))
            .max(frame_bound(&template.assistant));
        let pieces = conversation
            .instructions
            .iter()
            .chain(&conversation.messages)
            .flat_map(|message| conversation.pieces(message));
        let content = pieces.map(|piece| match piece {
            Piece::Text(node) | Piece::Result(node) | Piece::Thought(node) => node.span().len(),
            // Writing it out adds a space after every comma and colon.
            Piece::Structure(node) => node.span().len().saturating_mul(2),
            Piece::Media => self.media_tokens,
            Piece::Calls(_) | Piece::Answers(_) => 0,
        });
        let schemas = conversation
            .schemas
            .iter()
            .map(|schema| schema.span().len().saturating_mul(2));
        let fixed = [
            added_bytes,
            // One more for each message's margin, which rounds up.
            widest_frame
                .saturating_add(1)
                .saturating_mul(conversation.messages.len().saturating_add(2)),
            (template.tools_preamble as usize).saturating_mul(conversation.schemas.len()),
            template
                .opening_with_system
                .max(template.opening_without_system) as usize,
        ];
        Some(Count::new(sum(content.chain(schemas).chain(fixed)), false).tokens)
    }
}

/// The most tokens that `frame` can add.
fn frame_bound(frame: &Frame) -> usize {
    sum([frame.tokens as usize, frame.before.len(), frame.after.len()])
}

/// Adds without overflowing.
pub(crate) fn sum(counts: impl IntoIterator<Item = usize>) -> usize {
    counts.into_iter().fold(0, usize::saturating_add)
}
