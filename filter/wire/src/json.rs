//! JSON that is read in place and patched, never rebuilt.
//!
//! `serde_json` cannot give the position of every value in one pass, and refuses the lone surrogate
//! escapes that real clients send. So a request is scanned once into a flat index of byte ranges,
//! and strings are decoded on demand.

mod patch;
mod scan;
mod string;

use std::borrow::Cow;
use std::ops::Range;

pub use patch::Patch;
pub use string::{escape, quote};

/// The most values that a document may hold. The index takes 12 bytes for each.
pub const MAX_VALUES: usize = 4_000_000;

/// Why a body cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    /// The body is not text.
    #[error("the body is not valid UTF-8")]
    Encoding,
    /// The body is not JSON, from this byte on.
    #[error("the body is not valid JSON at byte {0}")]
    Syntax(usize),
    /// The body nests deeper than this.
    #[error("the body nests deeper than {0} levels")]
    Depth(usize),
    /// The body has more than [`MAX_VALUES`] values.
    #[error("the body holds more than {MAX_VALUES} JSON values")]
    Size,
    /// Parsers disagree on which of two values wins.
    #[error("the key `{0}` appears twice in one object")]
    Duplicate(&'static str),
}

/// One value or key. Its children follow it directly.
#[derive(Debug, Clone, Copy, Default)]
struct Entry {
    start: u32,
    end: u32,
    /// The index of the first entry that is not inside this one.
    next: u32,
}

/// A valid JSON text and its index.
#[derive(Debug)]
pub struct Document<'a> {
    text: &'a str,
    entries: Vec<Entry>,
}

impl<'a> Document<'a> {
    /// Checks and indexes `bytes`.
    pub fn parse(bytes: &'a [u8], max_depth: usize) -> Result<Self, JsonError> {
        let text = simdutf8::basic::from_utf8(bytes).map_err(|_| JsonError::Encoding)?;
        Ok(Self {
            text,
            entries: scan::index(text, max_depth)?,
        })
    }

    /// The whole text.
    pub fn text(&self) -> &'a str {
        self.text
    }

    /// The outermost value.
    pub fn root(&self) -> Node<'_> {
        Node {
            document: self,
            index: 0,
        }
    }
}

/// What a [`Node`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Object,
    Array,
    String,
    Number,
    Boolean,
    Null,
}

/// A value in a [`Document`].
#[derive(Debug, Clone, Copy)]
pub struct Node<'a> {
    document: &'a Document<'a>,
    index: u32,
}

impl<'a> Node<'a> {
    fn entry(self) -> Entry {
        self.document
            .entries
            .get(self.index as usize)
            .copied()
            .unwrap_or_default()
    }

    /// Where the value stands in the document.
    pub fn span(self) -> Range<usize> {
        let entry = self.entry();
        entry.start as usize..entry.end as usize
    }

    /// Where its content stands: inside the quotes, brackets or braces.
    pub fn inside(self) -> Range<usize> {
        let span = self.span();
        span.start.saturating_add(1)..span.end.saturating_sub(1)
    }

    /// The value as it was written.
    pub fn raw(self) -> &'a str {
        self.document.text.get(self.span()).unwrap_or_default()
    }

    /// What the value is.
    pub fn kind(self) -> Kind {
        match self
            .document
            .text
            .as_bytes()
            .get(self.entry().start as usize)
        {
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b'"') => Kind::String,
            Some(b't' | b'f') => Kind::Boolean,
            Some(b'n') | None => Kind::Null,
            Some(_) => Kind::Number,
        }
    }

    /// A string's content as it was written, escapes included.
    pub fn escaped(self) -> Option<&'a str> {
        self.document
            .text
            .get(self.inside())
            .filter(|_| self.kind() == Kind::String)
    }

    /// A string's text. A lone surrogate reads as U+FFFD.
    pub fn string(self) -> Option<Cow<'a, str>> {
        self.escaped().map(string::unescape)
    }

    /// An array's items, or an object's keys and values in turn.
    pub fn children(self) -> impl Iterator<Item = Self> + use<'a> {
        let end = self.entry().next;
        let at = move |index: u32| (index < end).then_some(Self { index, ..self });
        std::iter::successors(at(self.index.saturating_add(1)), move |child| {
            at(child.entry().next)
        })
    }

    /// Every key and value inside this one, at any depth.
    pub fn descendants(self) -> impl Iterator<Item = Self> + use<'a> {
        (self.index..self.entry().next)
            .skip(1)
            .map(move |index| Self { index, ..self })
    }

    /// An object's keys with their values. Empty for anything else.
    pub fn members(self) -> impl Iterator<Item = (Self, Self)> + use<'a> {
        let mut children = self.children();
        let is_object = self.kind() == Kind::Object;
        std::iter::from_fn(move || {
            if is_object {
                children.next().zip(children.next())
            } else {
                None
            }
        })
    }

    /// The values of the given lower-case keys, including nulls.
    ///
    /// Go servers match keys whatever their case, so this does too. A second match is an error,
    /// because the model might be shown a value that the filter never saw.
    pub fn fields<const N: usize>(
        self,
        names: [&'static str; N],
    ) -> Result<[Option<Self>; N], JsonError> {
        let mut found = [None; N];
        for (key, value) in self.members() {
            let key = key.folded();
            if let Some((name, slot)) = names.iter().zip(&mut found).find(|(name, _)| **name == key)
                && slot.replace(value).is_some()
            {
                return Err(JsonError::Duplicate(name));
            }
        }
        Ok(found)
    }

    fn folded(self) -> Cow<'a, str> {
        let written = self.escaped().unwrap_or_default();
        if written
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        {
            return Cow::Borrowed(written);
        }
        // Through upper case, so that the long s and the Kelvin sign fold as they do in Go.
        Cow::Owned(string::unescape(written).to_uppercase().to_lowercase())
    }
}

#[cfg(test)]
mod tests;
