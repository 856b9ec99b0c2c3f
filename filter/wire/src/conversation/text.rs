//! A message as the text that the model reads.

use super::{Conversation, Message, Piece};
use crate::json::{Kind, Node};

/// Shorter runs of base64's alphabet are ids and words.
const MIN_OPAQUE_BYTES: usize = 256;
/// Shortening a smaller tool result would save next to nothing.
const MIN_SHORTENED_BYTES: usize = 512;
const KEPT_RESULT_BYTES: usize = 200;

/// How much of a message's tool results is sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Results {
    /// As they came.
    Whole,
    /// Long ones are cut short.
    Shortened,
}

/// Whether `node` is a string of encoded bytes, which no model reads as text.
pub fn is_opaque(node: Node<'_>) -> bool {
    // Some encoders escape a slash. Any other escape means text, such as Chinese written as
    // `\u4f60`.
    let is_base64 = |data: &str| {
        data.split("\\/")
            .flat_map(str::bytes)
            .all(|byte| byte.is_ascii_alphanumeric() || b"+/=-_".contains(&byte))
    };
    // A list of numbers can be written in base64's alphabet too.
    let is_mostly_letters = |start: &[u8]| {
        start
            .iter()
            .filter(|byte| byte.is_ascii_alphabetic())
            .count()
            > start.len() / 2
    };
    let Some(written) = node.escaped() else {
        return false;
    };
    match written
        .strip_prefix("data:")
        .and_then(|url| url.split_once(";base64,"))
    {
        Some((media_type, data)) => !media_type.contains([' ', '@']) && is_base64(data),
        None => {
            written
                .as_bytes()
                .get(..MIN_OPAQUE_BYTES)
                .is_some_and(is_mostly_letters)
                && is_base64(written)
        }
    }
}

/// The start of a long tool result, and a note that tells the model of the cut.
pub fn shortened(result: Node<'_>) -> Option<String> {
    let text = result
        .string()
        .filter(|text| text.len() >= MIN_SHORTENED_BYTES)?;
    let (kept, cut) = text.split_at_checked(text.floor_char_boundary(KEPT_RESULT_BYTES))?;
    Some(format!(
        "{kept}\n[{} more bytes of this result were cut to fit the context window]",
        cut.len()
    ))
}

/// Writes JSON as chat templates do, however the client spaced and escaped it, and leaves out
/// encoded bytes.
pub fn write_structure(node: Node<'_>, out: &mut String) {
    let (open, close) = match node.kind() {
        Kind::Object => ('{', '}'),
        Kind::Array => ('[', ']'),
        Kind::String if is_opaque(node) => return,
        Kind::String => return out.extend(["\"", &node.string().unwrap_or_default(), "\""]),
        _ => return out.push_str(node.raw()),
    };
    out.push(open);
    let separators = if open == '{' {
        [": ", ", "]
    } else {
        [", ", ", "]
    };
    for (separator, child) in std::iter::once("")
        .chain(separators.into_iter().cycle())
        .zip(node.children())
    {
        out.push_str(separator);
        write_structure(child, out);
    }
    out.push(close);
}

impl<'a> Conversation<'a> {
    /// Writes all the text of `message`, one piece a line.
    pub fn write_text(&self, message: &Message<'a>, results: Results, out: &mut String) {
        let start = out.len();
        for piece in self.pieces(message) {
            let (Piece::Text(node)
            | Piece::Result(node)
            | Piece::Thought(node)
            | Piece::Structure(node)) = *piece
            else {
                continue;
            };
            if out.len() > start {
                out.push('\n');
            }
            let is_shortened = results == Results::Shortened && matches!(piece, Piece::Result(_));
            match is_shortened
                .then(|| shortened(node))
                .flatten()
                .map(Into::into)
                .or_else(|| node.string())
            {
                Some(text) => out.push_str(&text),
                None => write_structure(node, out),
            }
        }
    }

    /// Whether shortening `message`'s tool results could save anything.
    pub fn has_long_result(&self, message: &Message<'a>) -> bool {
        self.pieces(message)
            .iter()
            .any(|piece| matches!(piece, Piece::Result(node) if node.span().len() >= MIN_SHORTENED_BYTES))
    }
}
