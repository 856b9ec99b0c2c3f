//! Lists and erases what is remembered of a user's conversations.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use serde_json::{Value, json};
use signalbox_protocol::callout::Caller;

use super::error::ApiError;
use super::extract::{Json, SidecarState};
use super::principal::Principal;
use crate::sidecar::Sidecar;

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new().route("/v1/memory/{user}", get(list).delete(erase))
}

async fn list(
    State(sidecar): SidecarState,
    principal: Principal,
    Path(user): Path<String>,
) -> Result<Json<Value>, ApiError> {
    let memory = principal.generation.memory(&sidecar.state);
    let owner = owner(&principal, user)?;
    let conversations = memory.list(&owner).await.map_err(ApiError::unavailable)?;
    Ok(Json(json!({"conversations": conversations})))
}

async fn erase(
    State(sidecar): SidecarState,
    principal: Principal,
    Path(user): Path<String>,
) -> Result<Json<Value>, ApiError> {
    let memory = principal.generation.memory(&sidecar.state);
    let owner = owner(&principal, user)?;
    let erased = memory.erase(&owner).await.map_err(ApiError::unavailable)?;
    Ok(Json(json!({"erased": erased})))
}

fn owner(principal: &Principal, user: String) -> Result<Caller, ApiError> {
    // Otherwise an erasure would report success, having looked under no tenant.
    if principal.generation.bundle.policy.tenants.is_some() && principal.caller.tenant.is_none() {
        return Err(ApiError::invalid(
            "name the user's tenant in `x-signalbox-tenant`",
        ));
    }
    Ok(Caller {
        tenant: principal.caller.tenant.clone(),
        user: Some(user),
    })
}
