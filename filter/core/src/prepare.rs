//! Makes a request ready for one upstream: masks it, adds the route's prompt and passages, fits it
//! and patches it.

mod patches;

use signalbox_protocol::callout::Grounding;
use signalbox_protocol::policy::{Api, Overflow, Window};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::report::Trimmed;
use signalbox_wire::conversation::{Conversation, ReadError};
use signalbox_wire::json::{Document, Node, Patch};

use crate::mask::Masker;
use crate::passages;
use crate::tokens::{Counter, Meter};
use crate::trim::{TooLong, Trimmer};

/// What is done to a request on its way to a model.
#[derive(Clone, Copy)]
pub struct Recipe<'r> {
    /// Counts as the model does.
    pub counter: &'r Counter,
    /// Absent when nothing is trimmed.
    pub window: Option<Window>,
    /// What to do when the request is too long.
    pub overflow: Overflow,
    /// Replaces the requested model.
    pub model: Option<&'r str>,
    /// Added as a system message.
    pub prompt: Option<&'r str>,
    /// Put before the newest user message's words, so that the conversation's prefix stays cached.
    pub grounding: Option<&'r Grounding>,
}

/// A request that is ready to send.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Prepared {
    /// The new body, or `None` when the original goes as it is.
    pub body: Option<String>,
    /// Present when anything was cut.
    pub trimmed: Option<Trimmed>,
    /// How many of the best passages the body holds.
    pub passages: usize,
}

impl Recipe<'_> {
    /// Applies the recipe. Masking comes first, since it changes the count.
    pub fn apply(
        &self,
        conversation: &Conversation<'_>,
        mut masker: Option<&mut Masker>,
    ) -> Result<Prepared, Refusal> {
        let masked = masker
            .as_mut()
            .and_then(|masker| masker.request(conversation));
        let prompt = self.prompt.map(|text| mask(masker.as_deref_mut(), text));
        let passages = self.grounding.map_or_default(|grounding| {
            passages::render(grounding, |text| mask(masker.as_deref_mut(), text))
        });
        let Some(masked) = masked else {
            return self.fit(conversation, prompt.as_deref(), passages);
        };

        // The original was within the limit of depth, and masking adds none.
        let document = Document::parse(masked.as_bytes(), usize::MAX).map_err(ReadError::from)?;
        let conversation = Conversation::read(&document, conversation.api)?;
        let prepared = self.fit(&conversation, prompt.as_deref(), passages)?;
        Ok(Prepared {
            body: prepared.body.or(Some(masked)),
            ..prepared
        })
    }

    fn fit(
        &self,
        conversation: &Conversation<'_>,
        prompt: Option<&str>,
        mut passages: Vec<String>,
    ) -> Result<Prepared, Refusal> {
        let question = question(conversation);
        if question.is_none() {
            passages.clear();
        }
        // The closing tag is counted with the best passage, which is there whenever any is.
        if let Some(best) = passages.first_mut() {
            best.push_str(passages::CLOSING);
        }
        let meter = Meter::new(self.counter, conversation, self.window);
        let trimmer = Trimmer::new(meter, prompt, &passages);
        let cuts = match self.window {
            Some(window) => trimmer
                .fit(window, self.overflow)
                .map_err(|too_long| context_length_error(conversation.api, too_long))?,
            None => trimmer.untouched(),
        };

        let mut patch = Patch::default();
        if let Some(model) = self.model {
            let root = conversation.document.root();
            patch.set_string(root, "model", conversation.model, model);
        }
        if let Some(text) = &cuts.system_text {
            let one_system_message = self.counter.template().one_system_message;
            patches::add_system_text(&mut patch, conversation, text, one_system_message);
        }
        if let Some(question) = question
            && let Some(kept) = passages.get(..cuts.passages)
            && !kept.is_empty()
        {
            patches::add_passages(&mut patch, question, kept);
        }
        patches::drop_messages(&mut patch, conversation, &cuts.dropped);
        patches::shorten_results(&mut patch, conversation, &cuts.shortened);
        let trimmed = Trimmed {
            messages: cuts.dropped.len(),
            tool_results: cuts.shortened.len(),
            passages: passages.len().saturating_sub(cuts.passages),
            tokens: cuts.saved_tokens,
        };
        Ok(Prepared {
            body: patch.apply(conversation.document.text()),
            trimmed: (trimmed != Trimmed::default()).then_some(trimmed),
            passages: cuts.passages,
        })
    }
}

fn mask(masker: Option<&mut Masker>, text: &str) -> String {
    let masked = masker.and_then(|masker| masker.text(text));
    masked.unwrap_or_else(|| text.to_owned())
}

/// The first text of the newest user message.
fn question<'a>(conversation: &Conversation<'a>) -> Option<Node<'a>> {
    let message = conversation.messages.get(conversation.newest_user()?)?;
    conversation.texts(message).next()
}

/// Clients recognise these errors by their wording, so each follows its API's.
fn context_length_error(api: Api, too_long: TooLong) -> Refusal {
    let TooLong {
        input,
        reply,
        window,
    } = too_long;
    let total = input.saturating_add(reply);
    let message = match api {
        Api::Messages => format!(
            "prompt is too long: {total} tokens > {window} maximum \
             ({input} of input, {reply} for the reply)"
        ),
        Api::Chat | Api::Responses => format!(
            "This model's maximum context length is {window} tokens. However, you requested \
             {total} tokens ({input} in the messages, {reply} in the completion). Shorten the \
             messages or the completion."
        ),
    };
    Refusal::new(Cause::ContextLength, message)
}
