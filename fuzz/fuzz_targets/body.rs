//! The body patcher: any request that can be read is masked, grounded and trimmed into valid JSON
//! that fits.
#![no_main]

use std::sync::LazyLock;

use serde::de::IgnoredAny;
use signalbox_core::mask::Masker;
use signalbox_core::prepare::Recipe;
use signalbox_core::tokens::Counter;
use signalbox_protocol::callout::{Grounding, Passage};
use signalbox_protocol::policy::{Api, Overflow, Personal, Window};
use signalbox_wire::conversation::Conversation;
use signalbox_wire::json::{Document, JsonError};

static COUNTER: LazyLock<Counter> = LazyLock::new(Counter::estimator);

fn is_json(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| {
        serde_json::from_str::<IgnoredAny>(text.strip_prefix('\u{feff}').unwrap_or(text)).is_ok()
    })
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [options, size, body @ ..] = input else {
        return;
    };
    let document = match Document::parse(body, 64) {
        Ok(document) => document,
        Err(error) => return assert!(matches!(error, JsonError::Depth(_)) || !is_json(body)),
    };
    assert!(is_json(body));
    let api = [Api::Chat, Api::Responses, Api::Messages][usize::from(options % 3)];
    let Ok(conversation) = Conversation::read(&document, api) else {
        return;
    };

    let has = |bit: u8| options >> bit & 1 == 1;
    let passage = Passage {
        chunk_id: "c".into(),
        source: "s".into(),
        text: "\"kim@example.org\"\n".into(),
    };
    let grounding = Grounding {
        version: "v".into(),
        passages: vec![passage; 2],
    };
    let window = Window {
        size: usize::from(*size) * 2,
        reply_reserve: 8,
        media_tokens: 10,
    };
    let recipe = Recipe {
        counter: &COUNTER,
        window: Some(window),
        overflow: if has(2) {
            Overflow::Reject
        } else {
            Overflow::Trim
        },
        model: has(3).then_some("m"),
        prompt: has(4).then_some("Be \"brief\"."),
        grounding: has(5).then_some(&grounding),
    };
    let mut masker = Masker::new(
        &[
            Personal::Email,
            Personal::Phone,
            Personal::Card,
            Personal::Id,
        ],
        "",
        None,
    )
    .filter(|_| has(6));
    let Ok(prepared) = recipe.apply(&conversation, masker.as_mut()) else {
        return;
    };

    let sent = prepared.body.as_deref().unwrap_or(document.text());
    assert!(is_json(sent.as_bytes()), "{sent}");
    let document = Document::parse(sent.as_bytes(), 68).unwrap();
    let patched = Conversation::read(&document, api).unwrap();
    let total = COUNTER
        .conversation(&patched, Some(window))
        .tokens
        .saturating_add(patched.max_reply_tokens.unwrap_or(1));
    assert!(
        total <= window.size,
        "{total} tokens in {}: {sent}",
        window.size
    );
});
