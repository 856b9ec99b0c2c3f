//! Agents' registrations, plans, and users' memories.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use signalbox_agent::{AgentSpec, Plan, Report, Setting};
use signalbox_files::unknown_name;
use signalbox_protocol::callout::Caller;
use signalbox_protocol::refusal::{Cause, Refusal};
use tokio::time::{Instant, sleep};

use super::{ApiError, Json, Principal, Shared};
use crate::sidecar::Sidecar;

const DEFAULT_LEASE_S: u64 = 15;
/// Under the time that a sidecar is given to drain.
const LONGEST_WATCH: Duration = Duration::from_secs(20);
const WATCH_EVERY: Duration = Duration::from_millis(100);

pub fn routes() -> Router<Arc<Sidecar>> {
    let list =
        async |State(sidecar): Shared| Json(json!({"agents": sidecar.fleet.describe().await}));
    Router::new()
        .route("/v1/agents", get(list))
        .route("/v1/agents/{name}", put(register).delete(deregister))
        .route("/v1/knowledge/{name}/watch", get(watch))
        .route("/v1/plans", post(run_plan))
        .route("/v1/memory/{user}", get(list_memory).delete(erase_memory))
}

async fn register(
    State(sidecar): Shared,
    Path(name): Path<String>,
    Json(mut body): Json<Map<String, Value>>,
) -> Result<Json<Value>, ApiError> {
    let lease_s = body
        .remove("lease_s")
        .map_or(DEFAULT_LEASE_S, |seconds| seconds.as_u64().unwrap_or(0));
    let spec = AgentSpec::deserialize(Value::Object(body)).map_err(ApiError::invalid)?;
    sidecar
        .fleet
        .register(&name, &spec, Duration::from_secs(lease_s))
        .await?;
    let generation = sidecar.current();
    let versions = generation
        .knowledge
        .iter()
        .map(|(name, base)| (name.clone(), base.current().version().into()));
    Ok(Json(
        json!({"lease_s": lease_s, "knowledge": versions.collect::<Map<_, _>>()}),
    ))
}

async fn deregister(
    State(sidecar): Shared,
    Path(name): Path<String>,
) -> Result<StatusCode, ApiError> {
    sidecar.fleet.deregister(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Known {
    version: Option<String>,
}

/// Answers with the version that serves, as soon as that is not the one that the caller knows.
async fn watch(
    State(sidecar): Shared,
    principal: Principal,
    Path(name): Path<String>,
    Query(known): Query<Known>,
) -> Result<Json<Value>, ApiError> {
    principal.grants().knowledge(&name)?;
    let deadline = Instant::now() + LONGEST_WATCH;
    loop {
        let generation = sidecar.current();
        let unknown = || {
            ApiError::not_found(unknown_name(
                "knowledge base",
                &name,
                generation.knowledge.keys(),
            ))
        };
        let version = generation
            .knowledge
            .get(&name)
            .ok_or_else(unknown)?
            .current()
            .version()
            .to_owned();
        if known.version.as_ref() != Some(&version) || Instant::now() >= deadline {
            return Ok(Json(json!({"version": version})));
        }
        sleep(WATCH_EVERY).await;
    }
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

async fn run_plan(
    State(sidecar): Shared,
    principal: Principal,
    Json(posted): Json<PostedPlan>,
) -> Result<Json<Report>, ApiError> {
    let caller = principal.tool_caller();
    let setting = Setting {
        request_key: posted.idempotency_key.as_deref(),
        dry_run: posted.dry_run,
        ..Setting::new(&sidecar.executor, &caller, &posted.input, &posted.steps)
    };
    posted
        .steps
        .run(&setting)
        .await
        .map(Json)
        .map_err(ApiError::invalid)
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

fn unavailable(error: signalbox_state::Error) -> Refusal {
    Refusal::new(Cause::Unavailable, error.to_string())
}

async fn list_memory(
    State(sidecar): Shared,
    principal: Principal,
    Path(user): Path<String>,
) -> Result<Json<Value>, ApiError> {
    let listed = principal
        .generation
        .memory(&sidecar.state)
        .list(&owner(&principal, user)?)
        .await;
    Ok(Json(json!({"conversations": listed.map_err(unavailable)?})))
}

async fn erase_memory(
    State(sidecar): Shared,
    principal: Principal,
    Path(user): Path<String>,
) -> Result<Json<Value>, ApiError> {
    let erased = principal
        .generation
        .memory(&sidecar.state)
        .erase(&owner(&principal, user)?)
        .await;
    Ok(Json(json!({"erased": erased.map_err(unavailable)?})))
}
