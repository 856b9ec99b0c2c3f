//! Replaces personal data with placeholders such as `[EMAIL_3fa2c1d90b7e]`.

mod find;

use std::collections::HashMap;

use signalbox_protocol::policy::Personal;
use signalbox_wire::conversation::{Conversation, is_opaque};
use signalbox_wire::json::{Document, Kind, Node, Patch, quote};

pub(crate) use self::find::narrow;

/// How many times JSON inside a string is opened. Tool arguments are one level, and a result that
/// quotes them two.
const NESTED_DOCUMENTS: u8 = 3;
const NESTED_DEPTH: usize = 32;
const DIGEST_CHARS: usize = 12;
/// No placeholder is longer than this.
const MAX_PLACEHOLDER_BYTES: usize = 2 * DIGEST_CHARS;

/// Masks what one caller sends to one upstream, and remembers what each placeholder stands for.
///
/// A placeholder is a keyed hash of its value, so it is the same in every turn and on every proxy,
/// differs between tenants, and cannot be reversed by trying every phone number.
#[derive(Debug, Clone)]
pub struct Masker {
    kinds: Vec<Personal>,
    key: [u8; 32],
    originals: HashMap<String, String>,
}

impl Masker {
    /// A masker of `kinds`, or `None` when there are none. `secret` is the filter's token.
    pub fn new(kinds: &[Personal], secret: &str, tenant: Option<&str>) -> Option<Self> {
        (!kinds.is_empty()).then(|| Self {
            kinds: kinds.to_vec(),
            key: blake3::derive_key(
                "signalbox placeholders",
                [secret, "\n", tenant.unwrap_or("")].concat().as_bytes(),
            ),
            originals: HashMap::new(),
        })
    }

    /// `text` with placeholders, or `None` when it holds nothing to mask.
    pub fn text(&mut self, text: &str) -> Option<String> {
        let mut patch = Patch::default();
        for (span, kind, canonical) in find::personal_data(text, &self.kinds) {
            let digest = blake3::keyed_hash(&self.key, canonical.as_bytes()).to_hex();
            let placeholder = format!(
                "[{}_{}]",
                find::label(kind),
                digest.get(..DIGEST_CHARS).unwrap_or_default()
            );
            self.originals.insert(
                placeholder.clone(),
                text.get(span.clone()).unwrap_or_default().to_owned(),
            );
            patch.replace(span, placeholder);
        }
        patch.apply(text)
    }

    /// `text` with the values back in place of the placeholders that this masker made.
    pub fn restore(&self, text: &str) -> String {
        let mut patch = Patch::default();
        for (start, _) in text.match_indices('[') {
            let nearby = text
                .bytes()
                .skip(start)
                .take(MAX_PLACEHOLDER_BYTES)
                .position(|byte| byte == b']');
            let span = start..start.saturating_add(nearby.unwrap_or(0)).saturating_add(1);
            if let Some(original) = text
                .get(span.clone())
                .and_then(|placeholder| self.originals.get(placeholder))
            {
                patch.replace(span, original.clone());
            }
        }
        patch.apply(text).unwrap_or_else(|| text.to_owned())
    }

    /// The body with every value masked, whichever field holds it, or `None` when it holds nothing
    /// to mask.
    pub fn request(&mut self, conversation: &Conversation<'_>) -> Option<String> {
        let mut patch = Patch::default();
        for (_, value) in conversation.document.root().members() {
            if is_same_node(value, conversation.model) {
                continue;
            }
            // Outside the messages a number is a setting, such as `seed`, and must stay a number.
            let walk = Walk {
                numbers: is_same_node(value, conversation.list),
                documents_left: NESTED_DOCUMENTS,
            };
            self.value(value, walk, &mut patch);
        }
        patch.apply(conversation.document.text())
    }

    fn value(&mut self, node: Node<'_>, walk: Walk, patch: &mut Patch) {
        let masked = match node.kind() {
            Kind::Object if walk.documents_left == NESTED_DOCUMENTS && is_signed(node) => None,
            Kind::Object | Kind::Array => {
                for child in node.children() {
                    self.value(child, walk, patch);
                }
                None
            }
            Kind::String
                if !is_opaque(node)
                    && let Some(text) = node.string() =>
            {
                self.string(&text, walk)
            }
            Kind::Number if walk.numbers => self.text(node.raw()),
            _ => None,
        };
        if let Some(masked) = masked {
            patch.replace(node.span(), quote(&masked));
        }
    }

    /// A string that holds JSON, as tool arguments do, must still hold JSON afterwards.
    fn string(&mut self, text: &str, walk: Walk) -> Option<String> {
        if let Some(documents_left) = walk.documents_left.checked_sub(1)
            && text.trim_start().starts_with(['{', '['])
            && let Ok(document) = Document::parse(text.as_bytes(), NESTED_DEPTH)
        {
            let nested = Walk {
                numbers: true,
                documents_left,
            };
            let mut patch = Patch::default();
            self.value(document.root(), nested, &mut patch);
            return patch.apply(text);
        }
        self.text(text)
    }
}

/// How the values under one node are masked.
#[derive(Clone, Copy)]
struct Walk {
    /// Whether numbers are masked too.
    numbers: bool,
    /// How many more times JSON inside a string is opened.
    documents_left: u8,
}

fn is_same_node(node: Node<'_>, other: Option<Node<'_>>) -> bool {
    other.is_some_and(|other| other.span() == node.span())
}

/// The provider wrote a signed thinking block itself, and refuses one that has been edited.
fn is_signed(object: Node<'_>) -> bool {
    let Ok([Some(kind), Some(_)]) = object.fields(["type", "signature"]) else {
        return false;
    };
    kind.escaped() == Some("thinking")
}

#[cfg(test)]
mod tests;
