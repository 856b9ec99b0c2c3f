//! Digests of JSON that do not depend on the order of keys.

use blake3::{Hash, Hasher};
use serde_json::Value;

/// The digest of a list of values. Two lists share one only if they are equal.
pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a Value>) -> Hash {
    let mut hasher = Hasher::new();
    parts.into_iter().for_each(|part| absorb(&mut hasher, part));
    hasher.finalize()
}

fn absorb(hasher: &mut Hasher, value: &Value) {
    match value {
        Value::String(text) => absorb_text(hasher, b's', text),
        Value::Array(items) => {
            begin(hasher, b'a', items.len());
            items.iter().for_each(|item| absorb(hasher, item));
        }
        Value::Object(fields) => {
            begin(hasher, b'o', fields.len());
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_unstable_by_key(|(name, _)| *name);
            for (name, value) in fields {
                absorb_text(hasher, b's', name);
                absorb(hasher, value);
            }
        }
        scalar => absorb_text(hasher, b'v', &scalar.to_string()),
    }
}

fn absorb_text(hasher: &mut Hasher, kind: u8, text: &str) {
    begin(hasher, kind, text.len());
    hasher.update(text.as_bytes());
}

fn begin(hasher: &mut Hasher, kind: u8, length: usize) {
    hasher
        .update(&[kind])
        .update(&(length as u64).to_le_bytes());
}
