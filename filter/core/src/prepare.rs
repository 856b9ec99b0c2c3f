//! Makes a request ready for one upstream: masks it, adds the route's prompt and passages, fits it
//! and patches it.

use signalbox_protocol::callout::Grounding;
use signalbox_protocol::policy::{Api, Overflow, Window};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::report::Trimmed;

use crate::fit::{Cuts, Fitter, TooLong};
use crate::mask::Masker;
use crate::passages;
use crate::tokens::{Counter, Meter};
use signalbox_wire::conversation::{Conversation, Piece, ReadError, Role, shortened};
use signalbox_wire::json::{Document, Kind, Node, Patch, escape, quote};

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
        let mut clean = |text: &str| {
            masker
                .as_mut()
                .and_then(|masker| masker.text(text))
                .unwrap_or_else(|| text.to_owned())
        };
        let prompt = self.prompt.map(&mut clean);
        let passages = self
            .grounding
            .map(|grounding| passages::render(grounding, clean))
            .unwrap_or_default();
        let Some(masked) = masked else {
            return self.fit(conversation, prompt.as_deref(), passages);
        };

        // The original was within the limit of depth, and masking adds none.
        let document = Document::parse(masked.as_bytes(), usize::MAX).map_err(ReadError::from)?;
        let prepared = self.fit(
            &Conversation::read(&document, conversation.api)?,
            prompt.as_deref(),
            passages,
        )?;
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
        let question = conversation.newest_user().and_then(|newest| {
            conversation
                .texts(conversation.messages.get(newest)?)
                .next()
        });
        passages.truncate(if question.is_some() { usize::MAX } else { 0 });
        // The closing tag is counted with the best passage, which is there whenever any is.
        if let Some(best) = passages.first_mut() {
            best.push_str(passages::CLOSING);
        }
        let fitter = Fitter::new(
            Meter::new(self.counter, conversation, self.window),
            prompt,
            &passages,
        );
        let cuts = match self.window {
            Some(window) => fitter
                .fit(window, self.overflow)
                .map_err(|too_long| refuse(conversation.api, too_long))?,
            None => fitter.untouched(),
        };

        let mut patch = Patch::default();
        if let Some(model) = self.model {
            patch.set_string(
                conversation.document.root(),
                "model",
                conversation.model,
                model,
            );
        }
        if let Some(text) = &cuts.system_text {
            add_system_text(
                &mut patch,
                conversation,
                text,
                self.counter.template().one_system_message,
            );
        }
        if let Some(question) = question.filter(|_| cuts.passages > 0) {
            let kept = passages
                .iter()
                .take(cuts.passages)
                .map(|text| text.trim_suffix(passages::CLOSING));
            patch.insert(
                question.inside().start,
                escape(&kept.chain([passages::CLOSING]).collect::<String>()),
            );
        }
        cut(&mut patch, conversation, &cuts);
        let trimmed = Trimmed {
            messages: cuts.dropped.len(),
            tool_results: cuts.shortened.len(),
            passages: passages.len().saturating_sub(cuts.passages),
            tokens: cuts.saved_tokens,
        };
        Ok(Prepared {
            body: patch.apply(conversation.document.text()),
            trimmed: Some(trimmed).filter(|trimmed| *trimmed != Trimmed::default()),
            passages: cuts.passages,
        })
    }
}

/// Clients recognise these errors by their wording, so each follows its API's.
fn refuse(
    api: Api,
    TooLong {
        input,
        reply,
        window,
    }: TooLong,
) -> Refusal {
    let total = input.saturating_add(reply);
    let message = match api {
        Api::Messages => {
            format!(
                "prompt is too long: {total} tokens > {window} maximum ({input} of input, {reply} for the reply)"
            )
        }
        Api::Chat | Api::Responses => format!(
            "This model's maximum context length is {window} tokens. However, you requested {total} tokens \
             ({input} in the messages, {reply} in the completion). Shorten the messages or the completion."
        ),
    };
    Refusal::new(Cause::ContextLength, message)
}

fn cut(patch: &mut Patch, conversation: &Conversation<'_>, cuts: &Cuts) {
    let start = |position: usize| {
        conversation
            .messages
            .get(position)
            .map(|message| message.node.span().start)
    };
    for run in cuts.dropped.chunk_by(|a, b| a.saturating_add(1) == *b) {
        // The last message always stays, so a run goes with the commas up to the next one.
        let next = run.last().and_then(|last| start(last.saturating_add(1)));
        if let Some((from, to)) = run.first().and_then(|&first| start(first)).zip(next) {
            patch.replace(from..to, String::new());
        }
    }
    let messages = cuts
        .shortened
        .iter()
        .filter_map(|&position| conversation.messages.get(position));
    for piece in messages.flat_map(|message| conversation.pieces(message)) {
        if let Piece::Result(result) = piece
            && let Some(text) = shortened(*result)
        {
            patch.replace(result.span(), quote(&text));
        }
    }
}

/// Puts `text` after the client's own system prompt.
fn add_system_text(
    patch: &mut Patch,
    conversation: &Conversation<'_>,
    text: &str,
    one_system_message: bool,
) {
    let extend = |patch: &mut Patch, string: Node<'_>| {
        patch.insert(string.inside().end, escape(&format!("\n\n{text}")))
    };
    if conversation.api != Api::Chat {
        return match conversation
            .instructions
            .as_ref()
            .map(|message| (message.node, message.node.kind()))
        {
            Some((string, Kind::String)) => extend(patch, string),
            Some((blocks, Kind::Array)) => patch.append(
                blocks,
                &format!(r#"{{"type":"text","text":{}}}"#, quote(text)),
            ),
            other => {
                let (_, key) = Conversation::keys(conversation.api);
                patch.set_string(
                    conversation.document.root(),
                    key,
                    other.map(|(node, _)| node),
                    text,
                );
            }
        };
    }
    let leading = conversation
        .messages
        .iter()
        .take_while(|message| message.role == Role::System);
    if one_system_message
        && let Some(string) = leading
            .clone()
            .flat_map(|message| conversation.texts(message))
            .last()
    {
        return extend(patch, string);
    }
    let message = format!(r#"{{"role":"system","content":{}}}"#, quote(text));
    match (
        conversation.messages.get(leading.count()),
        conversation.list,
    ) {
        (Some(next), _) => patch.insert(next.node.span().start, message + ","),
        (None, Some(list)) => patch.append(list, &message),
        (None, None) => {}
    }
}
