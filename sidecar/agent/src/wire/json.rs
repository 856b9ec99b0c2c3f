//! Reads and edits JSON from a server, which may have any shape, without panicking.

use serde_json::{Map, Value};

pub fn str_or_empty(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn array_or_empty(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The member `key`. If `object` is any other kind of value, it becomes an object first.
pub fn member_mut<'v>(object: &'v mut Value, key: &str) -> &'v mut Value {
    if !object.is_object() {
        *object = Value::Object(Map::new());
    }
    &mut object[key]
}

/// As [`member_mut`], for a member that is an array.
pub fn array_mut<'v>(object: &'v mut Value, key: &str) -> &'v mut Vec<Value> {
    let value = member_mut(object, key);
    if !value.is_array() {
        *value = Value::Array(Vec::new());
    }
    value.as_array_mut().expect("it was just made an array")
}

/// Adds a fragment to a string. Any other value but null replaces what is there.
pub fn append_fragment(target: &mut Value, fragment: &Value) {
    match (target, fragment) {
        (Value::String(text), Value::String(fragment)) => text.push_str(fragment),
        (_, Value::Null) => {}
        (target, other) => *target = other.clone(),
    }
}

/// Copies the members of `source` that are not null.
pub fn overlay(target: &mut Value, source: &Value) {
    let Some(members) = source.as_object() else {
        return;
    };
    for (key, value) in members {
        if !value.is_null() {
            *member_mut(target, key) = value.clone();
        }
    }
}

/// Returns the text of a call's arguments. Servers refuse a history that holds broken ones, so
/// those become `{}` in `arguments`.
pub fn normalize_arguments(arguments: &mut Value) -> String {
    let text = match &*arguments {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    };
    let is_object = serde_json::from_str::<Value>(&text).is_ok_and(|parsed| parsed.is_object());
    let valid = if is_object { text.as_str() } else { "{}" };
    *arguments = valid.into();
    text
}
