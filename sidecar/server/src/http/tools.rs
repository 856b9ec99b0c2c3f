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

use super::extract::{Json, SidecarState};
use super::principal::Principal;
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
struct ToolList {
    tools: Vec<Value>,
}

impl ToolList {
    fn of<'a>(tools: impl IntoIterator<Item = &'a Arc<Tool>>) -> Self {
        let tools = tools.into_iter().map(|tool| tool.definition()).collect();
        Self { tools }
    }
}

async fn list(State(sidecar): SidecarState, principal: Principal) -> Json<ToolList> {
    let caller = principal.tool_caller();
    let registry = sidecar.executor.registry();
    let usable = registry.tools().filter(|tool| tool.is_usable_by(&caller));
    Json(ToolList::of(usable))
}

async fn select(
    State(sidecar): SidecarState,
    principal: Principal,
    Json(request): Json<SelectRequest>,
) -> Json<ToolList> {
    let caller = principal.tool_caller();
    let selected = sidecar
        .executor
        .select(&request.query, request.k, &caller)
        .await;
    Json(ToolList::of(&selected))
}

/// Every outcome is a 200, so that no proxy or client library retries a write by itself.
async fn call(
    State(sidecar): SidecarState,
    principal: Principal,
    Path(tool): Path<String>,
    headers: HeaderMap,
    Json(request): Json<CallRequest>,
) -> Json<Outcome> {
    let timeout = request
        .timeout_ms
        .map(|ms| Duration::from_millis(ms.into()));
    let call = Call {
        tool,
        arguments: request.arguments.unwrap_or_else(|| json!({})),
        idempotency_key: request
            .idempotency_key
            .or_else(|| idempotency_header(&headers)),
        deadline: timeout.map(|timeout| Instant::now() + timeout),
    };
    Json(sidecar.executor.call(call, &principal.tool_caller()).await)
}

fn idempotency_header(headers: &HeaderMap) -> Option<String> {
    let key = headers.get("idempotency-key")?;
    Some(key.as_bytes().escape_ascii().to_string())
}
