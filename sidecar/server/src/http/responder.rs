//! The upstream behind `url: builtin`, with which Signalbox can be tried without a model or a key.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::body::Body;
use axum::extract::DefaultBodyLimit;
use axum::response::{AppendHeaders, IntoResponse};
use axum::routing::post;
use bytes::Bytes;
use signalbox_compiler::BUILTIN_PATH;
use signalbox_core::passages;
use signalbox_protocol::policy::{Api, Limits};
use signalbox_wire::conversation::Conversation;
use signalbox_wire::json::Document;
use signalbox_wire::reply::Answer;

use super::error::ApiError;
use crate::sidecar::Sidecar;

const INTRODUCTION: &str = "This is Signalbox's built-in responder, not a model.";
const MODEL_NAME: &str = "signalbox-responder";

pub fn routes() -> Router<Arc<Sidecar>> {
    let mut router = Router::new();
    for api in [Api::Chat, Api::Responses, Api::Messages] {
        let path = [BUILTIN_PATH, api.endpoint()].concat();
        router = router.route(&path, post(async move |body| respond(api, body)));
    }
    // The filter adds passages to a body that may already be at its limit.
    router.layer(DefaultBodyLimit::max(2 * Limits::default().max_body_bytes))
}

fn respond(api: Api, body: Bytes) -> Result<impl IntoResponse, ApiError> {
    let max_depth = Limits::default().max_json_depth;
    let document = Document::parse(&body, max_depth).map_err(ApiError::invalid)?;
    let conversation = Conversation::read(&document, api).map_err(ApiError::invalid)?;
    let (question, _) = conversation.question();
    let text = quote_passages(&question);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let answer = Answer {
        api,
        stream: conversation.stream,
        model: MODEL_NAME,
        text: &text,
        created: now.as_secs(),
    };
    let reply = answer.reply();
    Ok((AppendHeaders(reply.headers), Body::from(reply.body)))
}

/// An answer that lists the passages that were injected into `question`.
fn quote_passages(question: &str) -> String {
    let mut quotes = String::new();
    for (number, (source, text)) in (1..).zip(passages::read(question)) {
        quotes += &format!("\n\n[{number}] {source}\n{text}");
    }
    if quotes.is_empty() {
        format!("{INTRODUCTION} No passages were retrieved for this question.")
    } else {
        format!("{INTRODUCTION} A model would answer from these passages:{quotes}")
    }
}
