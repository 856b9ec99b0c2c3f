//! The edits to a request's JSON that add to its conversation or cut it.

use signalbox_protocol::policy::Api;
use signalbox_wire::conversation::{Conversation, Piece, Role, shortened};
use signalbox_wire::json::{Kind, Node, Patch, escape, quote};

use crate::passages::CLOSING;

/// Puts `passages` at the start of the string `question`.
pub(super) fn add_passages(patch: &mut Patch, question: Node<'_>, passages: &[String]) {
    let passages = passages.iter().map(|text| text.trim_suffix(CLOSING));
    let block: String = passages.chain([CLOSING]).collect();
    patch.insert(question.inside().start, escape(&block));
}

/// Removes the messages at `positions`, which ascend.
pub(super) fn drop_messages(
    patch: &mut Patch,
    conversation: &Conversation<'_>,
    positions: &[usize],
) {
    let messages = &conversation.messages;
    for run in positions.chunk_by(|a, b| a.saturating_add(1) == *b) {
        // The last message always stays, so a run goes with the commas up to the next one.
        if let Some(&start) = run.first()
            && let Some(first) = messages.get(start)
            && let Some(next) = messages.get(start.saturating_add(run.len()))
        {
            let span = first.node.span().start..next.node.span().start;
            patch.replace(span, String::new());
        }
    }
}

/// Shortens the long tool results of the messages at `positions`.
pub(super) fn shorten_results(
    patch: &mut Patch,
    conversation: &Conversation<'_>,
    positions: &[usize],
) {
    let messages = positions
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
pub(super) fn add_system_text(
    patch: &mut Patch,
    conversation: &Conversation<'_>,
    text: &str,
    one_system_message: bool,
) {
    match conversation.api {
        Api::Chat => add_system_message(patch, conversation, text, one_system_message),
        Api::Responses | Api::Messages => add_instructions(patch, conversation, text),
    }
}

fn add_system_message(
    patch: &mut Patch,
    conversation: &Conversation<'_>,
    text: &str,
    one_system_message: bool,
) {
    let leading = conversation
        .messages
        .iter()
        .take_while(|message| message.role == Role::System);
    if one_system_message {
        let texts = leading
            .clone()
            .flat_map(|message| conversation.texts(message));
        if let Some(string) = texts.last() {
            append_paragraph(patch, string, text);
            return;
        }
    }
    let message = format!(r#"{{"role":"system","content":{}}}"#, quote(text));
    if let Some(next) = conversation.messages.get(leading.count()) {
        patch.insert(next.node.span().start, message + ",");
    } else if let Some(list) = conversation.list {
        patch.append(list, &message);
    }
}

/// For the APIs that keep the system prompt in a field of its own.
fn add_instructions(patch: &mut Patch, conversation: &Conversation<'_>, text: &str) {
    let instructions = conversation.instructions.as_ref();
    match instructions.map(|message| message.node) {
        Some(string) if string.kind() == Kind::String => append_paragraph(patch, string, text),
        Some(blocks) if blocks.kind() == Kind::Array => {
            let block = format!(r#"{{"type":"text","text":{}}}"#, quote(text));
            patch.append(blocks, &block);
        }
        other => {
            let (_, key) = Conversation::keys(conversation.api);
            patch.set_string(conversation.document.root(), key, other, text);
        }
    }
}

fn append_paragraph(patch: &mut Patch, string: Node<'_>, text: &str) {
    patch.insert(string.inside().end, escape(&format!("\n\n{text}")));
}
