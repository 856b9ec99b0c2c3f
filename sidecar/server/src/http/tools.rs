//! Lists, selects and calls tools.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::routing::{get, post};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use signalbox_tools::{Call, Outcome, Tool};
use tokio::time::Instant;

use super::{Json, Principal, Shared};
use crate::sidecar::Sidecar;

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new()
        .route("/v1/tools", get(list))
        .route("/v1/tools/select", post(select))
        .route("/v1/tools/{name}/call", post(call))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SelectRequest {
    query: String,
    k: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallRequest {
    arguments: Option<Value>,
    idempotency_key: Option<String>,
    timeout_ms: Option<u32>,
}

#[derive(Serialize)]
struct Listing {
    tools: Vec<Value>,
}

fn definitions<'a>(tools: impl IntoIterator<Item = &'a Arc<Tool>>) -> Json<Listing> {
    Json(Listing {
        tools: tools.into_iter().map(|tool| tool.definition()).collect(),
    })
}

async fn list(State(sidecar): Shared, principal: Principal) -> Json<Listing> {
    let caller = principal.tool_caller();
    definitions(
        sidecar
            .executor
            .registry()
            .tools()
            .filter(|tool| tool.is_usable_by(&caller)),
    )
}

async fn select(
    State(sidecar): Shared,
    principal: Principal,
    Json(request): Json<SelectRequest>,
) -> Json<Listing> {
    definitions(
        &sidecar
            .executor
            .select(&request.query, request.k, &principal.tool_caller())
            .await,
    )
}

/// Every outcome is a 200, so that no proxy or client library retries a write by itself.
async fn call(
    State(sidecar): Shared,
    principal: Principal,
    Path(tool): Path<String>,
    headers: HeaderMap,
    Json(request): Json<CallRequest>,
) -> Json<Outcome> {
    let in_header = || {
        headers
            .get("idempotency-key")
            .map(|key| key.as_bytes().escape_ascii().to_string())
    };
    let call = Call {
        tool,
        arguments: request.arguments.unwrap_or_else(|| json!({})),
        idempotency_key: request.idempotency_key.or_else(in_header),
        deadline: request
            .timeout_ms
            .map(|ms| Instant::now() + Duration::from_millis(ms.into())),
    };
    Json(sidecar.executor.call(call, &principal.tool_caller()).await)
}
