//! Lists, builds, promotes and rolls back a knowledge base's versions, and reports on its feedback.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query};
use axum::routing::{get, post};
use serde_json::{Value, json};
use signalbox_knowledge::{Built, Error, Head, Library, Report};

use super::access::{granted_base, run_storage_job};
use super::params::ParsedParams;
use crate::http::error::ApiError;
use crate::http::extract::Json;
use crate::http::principal::Principal;
use crate::sidecar::Sidecar;

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new()
        .route("/v1/knowledge/{name}/versions", get(list))
        .route("/v1/knowledge/{name}/build", post(build))
        .route("/v1/knowledge/{name}/promote", post(promote))
        .route("/v1/knowledge/{name}/rollback", post(roll_back))
        .route("/v1/knowledge/{name}/release", post(release))
        .route("/v1/knowledge/{name}/report", get(report))
}

async fn list(principal: Principal, Path(name): Path<String>) -> Result<Json<Value>, ApiError> {
    let base = granted_base(&principal, &name)?;
    let Json(mut head) = administer(principal, &name, |library| Ok(json!(library.head()?))).await?;
    head["serving"] = json!(base.current().version());
    head["build_error"] = json!(base.build_error());
    Ok(Json(head))
}

async fn build(principal: Principal, Path(name): Path<String>) -> Result<Json<Built>, ApiError> {
    administer(principal, &name, |library| {
        let built = library.build()?;
        built.accepted()?;
        Ok(built)
    })
    .await
}

async fn promote(
    principal: Principal,
    Path(name): Path<String>,
    params: ParsedParams,
) -> Result<Json<Head>, ApiError> {
    let Query(params) = params?;
    let Some(version) = params.version else {
        return Err(ApiError::invalid("name the version with `?version=`"));
    };
    administer(principal, &name, move |library| library.promote(&version)).await
}

async fn roll_back(
    principal: Principal,
    Path(name): Path<String>,
    params: ParsedParams,
) -> Result<Json<Head>, ApiError> {
    let Query(params) = params?;
    administer(principal, &name, move |library| {
        library.roll_back(params.version.as_deref())
    })
    .await
}

async fn release(principal: Principal, Path(name): Path<String>) -> Result<Json<Head>, ApiError> {
    administer(principal, &name, Library::release).await
}

async fn report(principal: Principal, Path(name): Path<String>) -> Result<Json<Report>, ApiError> {
    administer(principal, &name, Library::report).await
}

/// Runs an operation that concerns every tenant, and swaps in whatever should then serve.
async fn administer<T: Send + 'static>(
    principal: Principal,
    name: &str,
    operation: impl FnOnce(&Library) -> Result<T, Error> + Send + 'static,
) -> Result<Json<T>, ApiError> {
    if principal.caller.tenant.is_some() {
        return Err(ApiError::forbidden(
            "versions and reports concern every tenant",
        ));
    }
    let base = granted_base(&principal, name)?;
    run_storage_job(move || {
        let outcome = operation(base.library())?;
        base.follow()?;
        Ok(Json(outcome))
    })
    .await
}
