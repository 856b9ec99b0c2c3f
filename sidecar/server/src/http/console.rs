//! The console: a static page, and the one request that it needs beside the rest of the API.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::{Value, json};
use signalbox_knowledge::{Hit, Query};

use super::{ApiError, Json, Principal, Shared};
use crate::callout::Effects;
use crate::explain::{Explanation, Probe, explain};
use crate::sidecar::Sidecar;

const FILES: [(&str, &str, &str); 3] = [
    (
        "/",
        "text/html; charset=utf-8",
        include_str!("../../console/index.html"),
    ),
    (
        "/console.css",
        "text/css; charset=utf-8",
        include_str!("../../console/console.css"),
    ),
    (
        "/console.js",
        "text/javascript; charset=utf-8",
        include_str!("../../console/console.js"),
    ),
];
/// The page holds the administrator's token, and shows text from documents.
const POLICY: &str =
    "default-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'";
/// Deep enough to find again every passage that a route chose.
const SCORED_HITS: usize = 100;

pub fn files() -> Router<Arc<Sidecar>> {
    FILES
        .into_iter()
        .fold(Router::new(), |router, (path, kind, text)| {
            router.route(
                path,
                get(async move || {
                    (
                        [(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY)],
                        text,
                    )
                }),
            )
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
    State(sidecar): Shared,
    principal: Principal,
    Json(question): Json<Question>,
) -> Result<Json<Value>, ApiError> {
    let probe = Probe::chat(&question.history, &question.text, question.model.as_deref());
    let effects = if question.call {
        Effects::Calls
    } else {
        Effects::None
    };
    let explanation = explain(
        &sidecar,
        Probe {
            caller: principal.caller.clone(),
            ..probe
        },
        effects,
    )
    .await;
    let routes = &principal.generation.bundle.policy.routes;
    let position = routes
        .iter()
        .position(|route| Some(&route.name) == explanation.route.as_ref());
    // A config with no `routes:` has one that is only implied.
    let route =
        position.and_then(|position| principal.generation.project.config.routes.get(position));

    let mut report = json!(explanation);
    let hits = scored(&sidecar, &principal, position, &explanation).await?;
    for passage in report["passages"].as_array_mut().into_iter().flatten() {
        if let Some(hit) = hits.iter().find(|hit| passage["chunk_id"] == hit.chunk_id) {
            (passage["bm25"], passage["cosine"]) = (hit.bm25.into(), hit.cosine.into());
        }
    }
    report["tool"] = json!(route.and_then(|route| route.tool.as_ref()));
    report["tools"] = json!(route.map(|route| &route.tools.0));
    Ok(Json(report))
}

/// The route's search once more, for the scores that a callout does not carry.
async fn scored(
    sidecar: &Sidecar,
    Principal {
        generation, caller, ..
    }: &Principal,
    route: Option<usize>,
    explanation: &Explanation,
) -> Result<Vec<Hit>, ApiError> {
    let route = route
        .filter(|_| !explanation.passages.is_empty())
        .map(|it| &generation.project.config.routes[it]);
    let Some((route, base)) =
        route.and_then(|it| Some((it, generation.knowledge.get(it.knowledge.as_ref()?)?)))
    else {
        return Ok(Vec::new());
    };
    let (snapshot, mut options) = (base.current(), route.retrieval.clone().unwrap_or_default());
    options.k = options.k.max(SCORED_HITS);
    let (text, tenant) = (
        explanation.query.clone().unwrap_or_default(),
        caller.tenant.clone(),
    );
    let search = move || {
        snapshot.search(&Query {
            tenant: tenant.as_deref(),
            ..Query::new(&text, &options)
        })
    };
    Ok(sidecar.compute(search).await?.unwrap_or_default())
}
