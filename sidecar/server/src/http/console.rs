//! The console: a static page, and the one request that it needs beside the rest of the API.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::{MethodRouter, get, post};
use serde::Deserialize;
use serde_json::{Value, json};
use signalbox_knowledge::{Hit, Query};

use super::error::ApiError;
use super::extract::{Json, SidecarState};
use super::principal::Principal;
use crate::callout::Effects;
use crate::explain::{Explanation, Probe, explain};
use crate::sidecar::Sidecar;

const PAGE: &str = include_str!("../../console/index.html");
const STYLES: &str = include_str!("../../console/console.css");
const SCRIPT: &str = include_str!("../../console/console.js");
/// The page holds the administrator's token, and shows text from documents.
const SECURITY_POLICY: &str =
    "default-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'";
/// Deep enough to find again every passage that a route chose.
const SCORED_HITS: usize = 100;

pub fn assets() -> Router<Arc<Sidecar>> {
    Router::new()
        .route("/", asset("text/html; charset=utf-8", PAGE))
        .route("/console.css", asset("text/css; charset=utf-8", STYLES))
        .route(
            "/console.js",
            asset("text/javascript; charset=utf-8", SCRIPT),
        )
}

fn asset(content_type: &'static str, text: &'static str) -> MethodRouter<Arc<Sidecar>> {
    get(async move || {
        let headers = [
            (CONTENT_TYPE, content_type),
            (CONTENT_SECURITY_POLICY, SECURITY_POLICY),
        ];
        (headers, text)
    })
}

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new().route("/v1/explain", post(explain_text))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Question {
    text: String,
    /// Earlier turns, oldest first, alternating from the user to the assistant.
    #[serde(default)]
    history: Vec<String>,
    model: Option<String>,
    /// Really call tools, the LLM judge and the LLM rewrite.
    #[serde(default)]
    call: bool,
}

async fn explain_text(
    State(sidecar): SidecarState,
    principal: Principal,
    Json(question): Json<Question>,
) -> Result<Json<Value>, ApiError> {
    let mut probe = Probe::chat(&question.history, &question.text, question.model.as_deref());
    probe.caller = principal.caller.clone();
    let effects = if question.call {
        Effects::Calls
    } else {
        Effects::None
    };
    let explanation = explain(&sidecar, probe, effects).await;

    let generation = &principal.generation;
    let position = generation
        .bundle
        .policy
        .routes
        .iter()
        .position(|route| Some(&route.name) == explanation.route.as_ref());
    // A config with no `routes:` has one that is only implied.
    let route = position.and_then(|position| generation.project.config.routes.get(position));

    let mut report = json!(explanation);
    if let Some(position) = position
        && !explanation.passages.is_empty()
    {
        let hits = search_again(&sidecar, &principal, position, &explanation).await?;
        add_scores(&mut report["passages"], &hits);
    }
    report["tool"] = json!(route.and_then(|route| route.tool.as_ref()));
    report["tools"] = json!(route.map(|route| &route.tools.0));
    Ok(Json(report))
}

/// Repeats the search of the route at `position`, for the scores that a callout does not carry.
async fn search_again(
    sidecar: &Sidecar,
    principal: &Principal,
    position: usize,
    explanation: &Explanation,
) -> Result<Vec<Hit>, ApiError> {
    let generation = &principal.generation;
    let route = &generation.project.config.routes[position];
    let Some(base) = route
        .knowledge
        .as_ref()
        .and_then(|name| generation.knowledge.get(name))
    else {
        return Ok(Vec::new());
    };
    let snapshot = base.current();
    let mut options = route.retrieval.clone().unwrap_or_default();
    options.k = options.k.max(SCORED_HITS);
    let text = explanation.query.clone().unwrap_or_default();
    let tenant = principal.caller.tenant.clone();
    let search = sidecar.compute(move || {
        let query = Query {
            tenant: tenant.as_deref(),
            ..Query::new(&text, &options)
        };
        snapshot.search(&query)
    });
    Ok(search.await?.unwrap_or_default())
}

fn add_scores(passages: &mut Value, hits: &[Hit]) {
    for passage in passages.as_array_mut().into_iter().flatten() {
        if let Some(hit) = hits.iter().find(|hit| passage["chunk_id"] == hit.chunk_id) {
            passage["bm25"] = hit.bm25.into();
            passage["cosine"] = hit.cosine.into();
        }
    }
}
