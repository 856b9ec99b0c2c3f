//! Cuts JSON to a token budget, keeping it valid and noting what is left out.

use serde_json::{Map, Value, json};

use crate::json::size_within;
use crate::outcome::Cut;

/// No result is given more bytes than this for each token, which bounds the text that is ever
/// tokenized.
const MAX_BYTES_PER_TOKEN: usize = 8;
/// The tokenizer's pattern slows down on very long runs, so text is counted in pieces. That only
/// ever counts a few more.
const PIECE_BYTES: usize = 4096;
/// A field that would get less room than this is left out instead.
const MIN_FIELD_BYTES: usize = 48;
/// Each round aims a little short of the budget, so that two or three rounds are enough.
const TARGET_PERCENT: usize = 97;

/// The number of `o200k_base` tokens. The first call loads the vocabulary.
pub(crate) fn count_tokens(mut text: &str) -> usize {
    let tokenizer = tiktoken_rs::o200k_base_singleton();
    let mut tokens = 0;
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
        tokens += tokenizer.count_ordinary(piece);
        text = rest;
    }
    tokens
}

/// As much of `value` as fits in `max_tokens`, together with the notes on what was cut.
pub(crate) fn fit(value: &Value, max_tokens: usize) -> (Value, Vec<Cut>) {
    let mut room = max_tokens * MAX_BYTES_PER_TOKEN;
    loop {
        let mut cuts = Vec::new();
        let kept = shorten(value, room, "data", &mut cuts);
        let text = kept.to_string();
        let mut tokens = count_tokens(&text);
        if !cuts.is_empty() {
            tokens += count_tokens(&json!(cuts).to_string());
        }
        if tokens <= max_tokens || room == 0 {
            return (kept, cuts);
        }
        room = room.min(text.len()) * max_tokens / tokens * TARGET_PERCENT / 100;
    }
}

/// `value`, in about `room` bytes.
fn shorten(value: &Value, room: usize, path: &str, cuts: &mut Vec<Cut>) -> Value {
    if size_within(value, room).is_some() {
        return value.clone();
    }
    match value {
        Value::String(text) => {
            let start = &text[..text.floor_char_boundary(room)];
            let shown = start.chars().count();
            cuts.extend(cut(path, shown, text.chars().count(), "characters"));
            let ellipsis = if start.len() < text.len() { "…" } else { "" };
            format!("{start}{ellipsis}").into()
        }
        Value::Array(items) => {
            let kept = shorten_array(items, room, path, cuts);
            cuts.extend(cut(path, kept.len(), items.len(), "items"));
            kept.into()
        }
        Value::Object(fields) => {
            let kept = shorten_object(fields, room, path, cuts);
            cuts.extend(cut(path, kept.len(), fields.len(), "fields"));
            kept.into()
        }
        scalar => scalar.clone(),
    }
}

/// A note, if anything is left out.
fn cut(path: &str, shown: usize, total: usize, unit: &str) -> Option<Cut> {
    (shown < total).then(|| Cut {
        path: path.to_owned(),
        shown,
        total,
        unit: unit.to_owned(),
    })
}

/// Whole items from the start, or a part of the first if not even that fits.
fn shorten_array(items: &[Value], room: usize, path: &str, cuts: &mut Vec<Cut>) -> Vec<Value> {
    let mut kept = Vec::new();
    let mut left = room;
    for item in items {
        let Some(size) = size_within(item, left) else {
            break;
        };
        left = left.saturating_sub(size + ",".len());
        kept.push(item.clone());
    }
    if kept.is_empty()
        && room >= MIN_FIELD_BYTES
        && let Some(first) = items.first()
    {
        kept.push(shorten(
            first,
            room - "[]".len(),
            &format!("{path}[0]"),
            cuts,
        ));
    }
    kept
}

/// Small fields stay whole, such as a total or a cursor after a long list, and large ones share
/// what room is left.
fn shorten_object(
    fields: &Map<String, Value>,
    room: usize,
    path: &str,
    cuts: &mut Vec<Cut>,
) -> Map<String, Value> {
    let mut reserved = 0;
    let mut room_for_values = room;
    let mut sizes = Vec::new();
    for (name, value) in fields {
        let name_bytes = name.len() + r#""":,"#.len();
        let size = size_within(value, room).unwrap_or(room + 1);
        reserved += name_bytes + size.min(MIN_FIELD_BYTES);
        if reserved > room {
            break;
        }
        room_for_values -= name_bytes;
        sizes.push(size);
    }
    let count = sizes.len();
    let share = fair_share(sizes, room_for_values);
    let mut kept = Map::new();
    for (name, value) in fields.iter().take(count) {
        let value = shorten(value, share, &format!("{path}.{name}"), cuts);
        kept.insert(name.clone(), value);
    }
    kept
}

/// The room for each large value, once the values that are smaller than that have had theirs.
fn fair_share(mut sizes: Vec<usize>, mut room: usize) -> usize {
    sizes.sort_unstable();
    let mut share = room;
    for (index, size) in sizes.iter().enumerate() {
        share = room / (sizes.len() - index);
        if *size > share {
            break;
        }
        room -= size;
    }
    share
}
