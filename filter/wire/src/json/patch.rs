//! Edits to a JSON text that leave every other byte as it was.

use std::ops::Range;

use super::{Node, quote};

/// Edits that do not overlap, in any order.
#[derive(Debug, Default)]
pub struct Patch {
    edits: Vec<(Range<usize>, String)>,
}

impl Patch {
    /// Writes `json` over `span`.
    pub fn replace(&mut self, span: Range<usize>, json: String) {
        self.edits.push((span, json));
    }

    /// Writes `json` before the byte at `position`.
    pub fn insert(&mut self, position: usize, json: String) {
        self.replace(position..position, json);
    }

    /// Adds an item to the end of an array, or a member to the end of an object.
    pub fn append(&mut self, container: Node<'_>, json: &str) {
        let end = container.inside().end;
        let has_sibling = container.children().next().is_some()
            || self.edits.iter().any(|(span, _)| span.start == end);
        let separator = if has_sibling { "," } else { "" };
        self.insert(end, [separator, json].concat());
    }

    /// Sets `object`'s member `key`, whose present value is `current`, to the string `text`.
    pub fn set_string(
        &mut self,
        object: Node<'_>,
        key: &str,
        current: Option<Node<'_>>,
        text: &str,
    ) {
        match current {
            Some(value) if value.string().is_some_and(|present| present == text) => {}
            Some(value) => self.replace(value.span(), quote(text)),
            None => self.append(object, &format!("{}:{}", quote(key), quote(text))),
        }
    }

    /// The edited text, or `None` when there are no edits.
    pub fn apply(mut self, original: &str) -> Option<String> {
        if self.edits.is_empty() {
            return None;
        }
        self.edits.sort_by_key(|(span, _)| (span.start, span.end));
        let length = self.edits.iter().fold(original.len(), |sum, (span, json)| {
            sum.saturating_add(json.len()).saturating_sub(span.len())
        });
        let mut edited = String::with_capacity(length);
        let mut copied = 0;
        for (span, json) in &self.edits {
            edited.push_str(original.get(copied..span.start).unwrap_or_default());
            edited.push_str(json);
            copied = copied.max(span.end);
        }
        edited.push_str(original.get(copied..).unwrap_or_default());
        Some(edited)
    }
}
