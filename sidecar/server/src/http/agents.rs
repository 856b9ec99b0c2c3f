//! Agents' registrations.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, put};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use signalbox_agent::AgentSpec;

use super::error::ApiError;
use super::extract::{Json, SidecarState};
use crate::sidecar::Sidecar;

const DEFAULT_LEASE_S: u64 = 15;

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new()
        .route("/v1/agents", get(list))
        .route("/v1/agents/{name}", put(register).delete(deregister))
}

async fn list(State(sidecar): SidecarState) -> Json<Value> {
    let agents = sidecar.fleet.describe().await;
    Json(json!({"agents": agents}))
}

/// Answers with the lease, and the version that each knowledge base serves.
async fn register(
    State(sidecar): SidecarState,
    Path(name): Path<String>,
    Json(mut body): Json<Map<String, Value>>,
) -> Result<Json<Value>, ApiError> {
    let lease_s = match body.remove("lease_s") {
        // The pool refuses a lease of 0, and so anything that is not a whole number.
        Some(seconds) => seconds.as_u64().unwrap_or(0),
        None => DEFAULT_LEASE_S,
    };
    let spec = AgentSpec::deserialize(Value::Object(body)).map_err(ApiError::invalid)?;
    let lease = Duration::from_secs(lease_s);
    sidecar.fleet.register(&name, &spec, lease).await?;

    let mut versions = Map::new();
    for (name, base) in &sidecar.current().knowledge {
        versions.insert(name.clone(), base.current().version().into());
    }
    Ok(Json(json!({"lease_s": lease_s, "knowledge": versions})))
}

async fn deregister(
    State(sidecar): SidecarState,
    Path(name): Path<String>,
) -> Result<StatusCode, ApiError> {
    sidecar.fleet.deregister(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
