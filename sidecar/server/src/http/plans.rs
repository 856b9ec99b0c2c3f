//! Runs a plan of tool calls that the caller posts.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::post;
use serde::Deserialize;
use serde_json::Value;
use signalbox_agent::{Plan, Report, Setting};

use super::error::ApiError;
use super::extract::{Json, SidecarState};
use super::principal::Principal;
use crate::sidecar::Sidecar;

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new().route("/v1/plans", post(run))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PostedPlan {
    steps: Plan,
    #[serde(default)]
    input: Value,
    #[serde(default)]
    dry_run: bool,
    idempotency_key: Option<String>,
}

async fn run(
    State(sidecar): SidecarState,
    principal: Principal,
    Json(posted): Json<PostedPlan>,
) -> Result<Json<Report>, ApiError> {
    let caller = principal.tool_caller();
    let context = Setting {
        request_key: posted.idempotency_key.as_deref(),
        dry_run: posted.dry_run,
        ..Setting::new(&sidecar.executor, &caller, &posted.input, &posted.steps)
    };
    let result = posted.steps.run(&context).await;
    result.map(Json).map_err(ApiError::invalid)
}
