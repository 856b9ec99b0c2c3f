//! Cuts JSON to a token budget, keeping it valid and noting what is left out.

use std::io;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::Cut;

/// No result is given more bytes than this for each token, which bounds the text that is ever
/// tokenized.
const MAX_BYTES_PER_TOKEN: usize = 8;
/// The tokenizer's pattern slows down on very long runs, so text is counted in pieces. That only
/// ever counts a few more.
const PIECE_BYTES: usize = 4096;
/// A field that would get less room than this is left out instead.
const MIN_FIELD_BYTES: usize = 48;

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

/// The value's size as JSON, unless that is over `limit`. It takes no longer than `limit` allows.
pub(crate) fn size_within(value: &(impl Serialize + ?Sized), limit: usize) -> Option<usize> {
    struct Room(usize);
    impl io::Write for Room {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 = self
                .0
                .checked_sub(bytes.len())
                .ok_or(io::ErrorKind::StorageFull)?;
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut room = Room(limit);
    serde_json::to_writer(&mut room, value)
        .ok()
        .map(|()| limit - room.0)
}

/// As much of `value` as fits in `max_tokens`, together with the notes on what was cut.
pub(crate) fn fit(value: &Value, max_tokens: usize) -> (Value, Vec<Cut>) {
    let mut room = max_tokens * MAX_BYTES_PER_TOKEN;
    loop {
        let mut cuts = Vec::new();
        let kept = shorten(value, room, "data", &mut cuts);
        let text = kept.to_string();
        let notes = if cuts.is_empty() {
            0
        } else {
            count_tokens(&serde_json::json!(cuts).to_string())
        };
        let tokens = count_tokens(&text) + notes;
        if tokens <= max_tokens || room == 0 {
            return (kept, cuts);
        }
        // Aim a little short, so that two or three rounds are enough.
        room = room.min(text.len()) * max_tokens / tokens * 97 / 100;
    }
}

/// `value`, in about `room` bytes.
fn shorten(value: &Value, room: usize, path: &str, cuts: &mut Vec<Cut>) -> Value {
    if size_within(value, room).is_some() {
        return value.clone();
    }
    let (kept, shown, total, unit) = match value {
        Value::String(text) => {
            let start = &text[..text.floor_char_boundary(room)];
            let ellipsis = if start.len() < text.len() { "…" } else { "" };
            (
                format!("{start}{ellipsis}").into(),
                start.chars().count(),
                text.chars().count(),
                "characters",
            )
        }
        Value::Array(items) => {
            let kept = first_items(items, room, path, cuts);
            let shown = kept.len();
            (kept.into(), shown, items.len(), "items")
        }
        Value::Object(fields) => {
            let kept = share_among_fields(fields, room, path, cuts);
            let shown = kept.len();
            (kept.into(), shown, fields.len(), "fields")
        }
        scalar => return scalar.clone(),
    };
    if shown < total {
        cuts.push(Cut {
            path: path.to_owned(),
            shown,
            total,
            unit: unit.to_owned(),
        });
    }
    kept
}

/// Whole items from the start, or a part of the first if not even that fits.
fn first_items(items: &[Value], room: usize, path: &str, cuts: &mut Vec<Cut>) -> Vec<Value> {
    let mut left = room;
    let fitting = items.iter().map_while(|item| {
        left = left.saturating_sub(size_within(item, left)? + 1);
        Some(item.clone())
    });
    match (fitting.collect::<Vec<_>>(), items.first()) {
        (whole, Some(first)) if whole.is_empty() && room >= MIN_FIELD_BYTES => {
            vec![shorten(first, room - 2, &format!("{path}[0]"), cuts)]
        }
        (whole, _) => whole,
    }
}

/// Small fields stay whole, such as a total or a cursor after a long list, and large ones share
/// what room is left.
fn share_among_fields(
    fields: &Map<String, Value>,
    room: usize,
    path: &str,
    cuts: &mut Vec<Cut>,
) -> Map<String, Value> {
    let (mut reserved, mut left) = (0, room);
    let mut chosen = Vec::new();
    for (name, value) in fields {
        let (label, size) = (
            name.len() + r#""":,"#.len(),
            size_within(value, room).unwrap_or(room + 1),
        );
        reserved += label + size.min(MIN_FIELD_BYTES);
        if reserved > room {
            break;
        }
        left -= label;
        chosen.push((name, value, size));
    }
    let mut sizes: Vec<usize> = chosen.iter().map(|(.., size)| *size).collect();
    sizes.sort_unstable();
    let mut share = left;
    for (settled, size) in sizes.iter().enumerate() {
        share = left / (sizes.len() - settled);
        if *size > share {
            break;
        }
        left -= size;
    }
    let shortened = |(name, value, _): (&String, _, _)| {
        (
            name.clone(),
            shorten(value, share, &format!("{path}.{name}"), cuts),
        )
    };
    chosen.into_iter().map(shortened).collect()
}
