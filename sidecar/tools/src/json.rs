//! Small helpers for JSON values.

use std::borrow::Cow;
use std::io;

use serde_json::Value;

/// A string as it is, and anything else as JSON.
pub(crate) fn as_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

/// The fields of an object. Any other value has none.
pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The items of an array. Any other value has none.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or_default(Vec::as_slice)
}

/// The dotted path of the field `name` under `parent`, which is empty at the root.
pub(crate) fn child_path(parent: &str, name: &str) -> String {
    if parent.is_empty() {
        name.to_owned()
    } else {
        format!("{parent}.{name}")
    }
}

/// The value's size as JSON, unless that is over `limit`. It takes no longer than `limit` allows.
pub(crate) fn size_within(value: &Value, limit: usize) -> Option<usize> {
    let mut sink = LimitedSink { remaining: limit };
    serde_json::to_writer(&mut sink, value).ok()?;
    Some(limit - sink.remaining)
}

/// Discards what is written, and fails once that is too much.
struct LimitedSink {
    remaining: usize,
}

impl io::Write for LimitedSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let remaining = self.remaining.checked_sub(bytes.len());
        self.remaining = remaining.ok_or(io::ErrorKind::StorageFull)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
