//! Pins a bundle, or rolls back to the one before.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::post;
use axum::{Extension, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::ApiError;
use super::extract::{Json, OperationsExtension, SidecarState};
use crate::rollout::Rollout;
use crate::sidecar::Sidecar;

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new()
        .route("/v1/bundles/pin", post(pin).delete(unpin))
        .route("/v1/bundles/rollback", post(roll_back))
}

/// The bundles that this replica offers, has pinned and holds.
pub fn describe(sidecar: &Sidecar, rollout: &Rollout) -> Value {
    json!({
        "offered": rollout.offer(sidecar).generation.bundle.id,
        "pinned": rollout.pinned(),
        "held": sidecar.held_bundle_ids(),
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PinRequest {
    bundle: String,
}

async fn pin(
    State(sidecar): SidecarState,
    Extension(operations): OperationsExtension,
    Json(request): Json<PinRequest>,
) -> Result<Json<Value>, ApiError> {
    if !sidecar.held_bundle_ids().contains(&request.bundle) {
        return Err(ApiError::not_found(
            "this replica does not hold that bundle; GET /v1/status lists those it does",
        ));
    }
    set_pin(&sidecar, &operations.rollout, Some(request.bundle)).await
}

async fn unpin(
    State(sidecar): SidecarState,
    Extension(operations): OperationsExtension,
) -> Result<Json<Value>, ApiError> {
    set_pin(&sidecar, &operations.rollout, None).await
}

/// Pins the bundle before the config's own, so a repeated request changes nothing more.
async fn roll_back(
    State(sidecar): SidecarState,
    Extension(operations): OperationsExtension,
) -> Result<Json<Value>, ApiError> {
    let Some(previous) = sidecar.held_bundle_ids().into_iter().nth(1) else {
        return Err(ApiError::not_found(
            "this replica holds no earlier bundle; revert the config",
        ));
    };
    set_pin(&sidecar, &operations.rollout, Some(previous)).await
}

async fn set_pin(
    sidecar: &Sidecar,
    rollout: &Rollout,
    bundle: Option<String>,
) -> Result<Json<Value>, ApiError> {
    if let Err(error) = rollout.pin(sidecar, bundle).await {
        let message = format!("the other replicas cannot be told: {error}");
        return Err(ApiError::unavailable(message));
    }
    Ok(Json(describe(sidecar, rollout)))
}
