//! The upstream behind `url: builtin`, with which Signalbox can be tried without a model or a key.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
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

use super::ApiError;
use crate::sidecar::Sidecar;

const INTRODUCTION: &str = "This is Signalbox's built-in responder, not a model.";

pub fn routes() -> Router<Arc<Sidecar>> {
    let route = |router: Router<_>, api: Api| {
        router.route(
            &[BUILTIN_PATH, api.endpoint()].concat(),
            post(async move |body| respond(api, body)),
        )
    };
    [Api::Chat, Api::Responses, Api::Messages]
        .into_iter()
        .fold(Router::new(), route)
        .layer(DefaultBodyLimit::max(2 * Limits::default().max_body_bytes))
}

fn respond(api: Api, body: Bytes) -> Result<impl IntoResponse, ApiError> {
    let document =
        Document::parse(&body, Limits::default().max_json_depth).map_err(ApiError::invalid)?;
    let conversation = Conversation::read(&document, api).map_err(ApiError::invalid)?;
    let (question, _) = conversation.question();
    let quotes: String = (1..)
        .zip(passages::read(&question))
        .map(|(number, (source, text))| format!("\n\n[{number}] {source}\n{text}"))
        .collect();
    let text = match quotes.as_str() {
        "" => format!("{INTRODUCTION} No passages were retrieved for this question."),
        quotes => format!("{INTRODUCTION} A model would answer from these passages:{quotes}"),
    };
    let created = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs();
    let reply = Answer {
        api,
        stream: conversation.stream,
        model: "signalbox-responder",
        text: &text,
        created,
    }
    .reply();
    Ok((
        AppendHeaders(reply.headers),
        axum::body::Body::from(reply.body),
    ))
}
