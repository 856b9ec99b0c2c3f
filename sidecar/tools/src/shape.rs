//! Turns a reply into what a model may see: chosen fields, no secrets, within a token budget.

mod budget;
mod fields;

use serde_json::Value;

pub(crate) use self::budget::{count_tokens, fit};
pub(crate) use self::fields::FieldFilter;

/// Anything shorter is too likely to occur by chance.
const MIN_SECRET_BYTES: usize = 8;

/// Blanks a credential that a tool has echoed.
pub(crate) fn redact(value: &mut Value, secret: &str) {
    match value {
        Value::String(text) if secret.len() >= MIN_SECRET_BYTES && text.contains(secret) => {
            *text = text.replace(secret, "[redacted]");
        }
        Value::Array(items) => items.iter_mut().for_each(|item| redact(item, secret)),
        Value::Object(fields) => fields.values_mut().for_each(|field| redact(field, secret)),
        _ => {}
    }
}
