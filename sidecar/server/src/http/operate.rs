//! What operators see and steer: readiness, status, decision records and the pinned bundle.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Extension, Router};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use signalbox_protocol::refusal::{Cause, Refusal};

use super::{ApiError, Json, Shared};
use crate::decisions::{Decision, Decisions};
use crate::metrics;
use crate::rollout::Rollout;
use crate::sidecar::Sidecar;

const DEFAULT_DECISIONS: usize = 50;

/// What a sidecar holds only while it serves.
pub struct Operations {
    pub decisions: Decisions,
    pub rollout: Rollout,
    pub is_draining: AtomicBool,
}

/// How a handler extracts it.
pub type Operating = Extension<Arc<Operations>>;

impl Operations {
    pub async fn start(sidecar: &Sidecar) -> Result<Arc<Self>> {
        let rollout = Rollout::join(sidecar).await;
        Ok(Arc::new(Self {
            decisions: Decisions::from_environment()?,
            rollout,
            is_draining: false.into(),
        }))
    }
}

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new()
        .route("/v1/status", get(status))
        .route("/v1/decisions", get(decisions))
        .route("/v1/bundles/pin", post(pin).delete(unpin))
        .route("/v1/bundles/rollback", post(roll_back))
}

/// The port opens only once the config and its knowledge are loaded.
pub async fn readiness(Extension(operations): Operating) -> (StatusCode, &'static str) {
    match operations.is_draining.load(Ordering::Relaxed) {
        true => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        false => (StatusCode::OK, "ok\n"),
    }
}

async fn status(State(sidecar): Shared, Extension(operations): Operating) -> Json<Value> {
    let generation = sidecar.current();
    let proxies = (sidecar.proxies.census().into_iter()).map(
        |((proxy, bundle), workers)| json!({"proxy": proxy, "bundle": bundle, "workers": workers}),
    );
    let knowledge = generation.knowledge.iter().map(
        |(name, base)| json!({"name": name, "version": base.current().version(), "build_error": base.build_error()}),
    );
    let registry = sidecar.executor.registry();
    let down = HashSet::<_>::from_iter(sidecar.executor.out_of_service().await);
    let mut calls = metrics::tool_calls();
    let tools = registry.names().map(|name| {
        let in_service = !down.contains(name);
        json!({"name": name, "in_service": in_service, "calls": calls.remove(name).unwrap_or_default()})
    });
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "mode": generation.bundle.policy.mode,
        "bundles": bundles(&sidecar, &operations),
        "proxies": proxies.collect::<Value>(),
        "tenants": generation.bundle.policy.tenants.iter().flatten().map(|(name, _)| name).collect::<Vec<_>>(),
        "knowledge": knowledge.collect::<Value>(),
        "tools": tools.collect::<Value>(),
    }))
}

fn bundles(sidecar: &Sidecar, Operations { rollout, .. }: &Operations) -> Value {
    json!({"offered": rollout.offer(sidecar).0.bundle.id, "pinned": rollout.pinned(), "held": sidecar.held()})
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    request_id: Option<String>,
    trace_id: Option<String>,
    #[serde(default)]
    faults_only: bool,
    limit: Option<usize>,
}

#[derive(Serialize)]
struct Found {
    decisions: Vec<Decision>,
}

async fn decisions(
    Extension(operations): Operating,
    query: Result<Query<Wanted>, QueryRejection>,
) -> Result<Json<Found>, ApiError> {
    let Query(wanted) = query.map_err(|why| ApiError::invalid(why.body_text()))?;
    let fits = |wanted: &Option<String>, own: &Option<String>| wanted.is_none() || wanted == own;
    let is_wanted = |it: &Decision| {
        fits(&wanted.request_id, &it.request_id)
            && fits(&wanted.trace_id, &it.trace_id)
            && (it.fault.is_some() || !wanted.faults_only)
    };
    Ok(Json(Found {
        decisions: operations
            .decisions
            .find(wanted.limit.unwrap_or(DEFAULT_DECISIONS), is_wanted),
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PinRequest {
    bundle: String,
}

type Steered = Result<Json<Value>, ApiError>;

async fn pin(
    State(sidecar): Shared,
    Extension(operations): Operating,
    Json(request): Json<PinRequest>,
) -> Steered {
    if !sidecar.held().contains(&request.bundle) {
        return Err(ApiError::not_found(
            "this replica does not hold that bundle; GET /v1/status lists those it does",
        ));
    }
    steer(&sidecar, &operations, Some(request.bundle)).await
}

async fn unpin(State(sidecar): Shared, Extension(operations): Operating) -> Steered {
    steer(&sidecar, &operations, None).await
}

/// Pins the bundle before the config's own, so a repeated request changes nothing more.
async fn roll_back(State(sidecar): Shared, Extension(operations): Operating) -> Steered {
    let previous = sidecar.held().into_iter().nth(1);
    let previous = previous.ok_or_else(|| {
        ApiError::not_found("this replica holds no earlier bundle; revert the config")
    })?;
    steer(&sidecar, &operations, Some(previous)).await
}

async fn steer(sidecar: &Sidecar, operations: &Operations, bundle: Option<String>) -> Steered {
    let unshared = |error| {
        Refusal::new(
            Cause::Unavailable,
            format!("the other replicas cannot be told: {error}"),
        )
    };
    operations
        .rollout
        .pin(sidecar, bundle)
        .await
        .map_err(unshared)?;
    Ok(Json(bundles(sidecar, operations)))
}
