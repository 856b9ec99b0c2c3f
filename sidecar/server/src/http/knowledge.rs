//! `/v1/knowledge/…`: search and feedback for any caller with a grant. Changes are in [`admin`].

pub mod admin;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query as Parameters, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use signalbox_files::unknown_name;
use signalbox_knowledge::{
    Error, Feedback, Hit, KnowledgeBase, Query, RetrievalOptions, Snapshot, Values, Weight,
};
use signalbox_protocol::refusal::{Cause, Refusal};

use super::{ApiError, Json, Principal, Shared};
use crate::sidecar::Sidecar;

const DEFAULT_K: usize = 10;

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new()
        .route("/v1/knowledge/{name}/search", post(search))
        .route("/v1/knowledge/{name}/chunks/{chunk_id}", get(chunk))
        .route("/v1/knowledge/{name}/feedback", post(feedback))
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(_) => Self::invalid(error),
            Error::NotFound(_) => Self::not_found(error),
            Error::Rejected { .. } => Self::new(StatusCode::CONFLICT, "version_rejected", error),
            _ if error.is_retryable() => Refusal::new(Cause::Unavailable, error.to_string()).into(),
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, "knowledge_failed", error),
        }
    }
}

fn base(principal: &Principal, name: &str) -> Result<Arc<KnowledgeBase>, ApiError> {
    principal.grants().knowledge(name)?;
    let bases = &principal.generation.knowledge;
    let granted = bases
        .keys()
        .filter(|name| principal.grants().knowledge(name).is_ok());
    bases
        .get(name)
        .cloned()
        .ok_or_else(|| ApiError::not_found(unknown_name("knowledge base", name, granted)))
}

fn snapshot(base: &KnowledgeBase, version: Option<&str>) -> Result<Arc<Snapshot>, Error> {
    let Some(version) = version else {
        return Ok(base.current());
    };
    base.at(version)
        .ok_or_else(|| Error::NotFound(format!("version `{version}` is not kept")))
}

/// Runs work that mostly waits for storage, and so should not hold one of the cores that searches
/// share.
async fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, ApiError> {
    static WAITING: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(128);
    let unavailable = |why| Refusal::new(Cause::Unavailable, why);
    let place = WAITING
        .try_acquire()
        .map_err(|_| unavailable("too many changes to knowledge are in progress"))?;
    let job = move || {
        let _held = place;
        job()
    };
    Ok(tokio::task::spawn_blocking(job)
        .await
        .map_err(|_| unavailable("the sidecar failed; its log says why"))??)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Search {
    query: String,
    k: Option<usize>,
    weight: Option<Weight>,
    #[serde(default)]
    rerank: bool,
    #[serde(default)]
    filter: BTreeMap<String, Values>,
    #[serde(default)]
    second_hop: bool,
    /// Return what a route would inject, in place of the best hits however weak.
    #[serde(default)]
    passages: bool,
    version: Option<String>,
    vector: Option<Vec<f32>>,
}

#[derive(Serialize)]
struct Found {
    version: String,
    hits: Vec<Hit>,
}

async fn search(
    State(sidecar): Shared,
    principal: Principal,
    Path(name): Path<String>,
    Json(request): Json<Search>,
) -> Result<Json<Found>, ApiError> {
    let base = base(&principal, &name)?;
    let search = move || -> Result<Found, Error> {
        let Search {
            query,
            k,
            weight,
            rerank,
            filter,
            second_hop,
            passages,
            version,
            vector,
        } = request;
        let k = k.unwrap_or(DEFAULT_K);
        let options = RetrievalOptions {
            k,
            weight,
            rerank,
            filter,
            second_hop,
            ..RetrievalOptions::default()
        };
        let query = Query {
            tenant: principal.caller.tenant.as_deref(),
            ..Query::new(&query, &options)
        };
        let snapshot = snapshot(&base, version.as_deref())?;
        let hits = match (passages, vector) {
            (false, None) => snapshot.search(&query),
            (false, Some(vector)) => snapshot.search_with(&query, &vector),
            (true, None) => snapshot.passages(&query),
            (true, Some(_)) => Err(Error::Invalid(
                "`passages` cannot be used with `vector`".to_owned(),
            )),
        };
        Ok(Found {
            version: snapshot.version().to_owned(),
            hits: hits?,
        })
    };
    Ok(Json(sidecar.compute(search).await??))
}

#[derive(Deserialize)]
struct AtVersion {
    version: Option<String>,
}

async fn chunk(
    principal: Principal,
    Path((name, chunk_id)): Path<(String, String)>,
    Parameters(AtVersion { version }): Parameters<AtVersion>,
) -> Result<Json<Hit>, ApiError> {
    let base = base(&principal, &name)?;
    let find = move || {
        snapshot(&base, version.as_deref())?.chunk(&chunk_id, principal.caller.tenant.as_deref())
    };
    blocking(find)
        .await?
        .map(Json)
        .ok_or_else(|| ApiError::not_found("this version has no such chunk"))
}

async fn feedback(
    principal: Principal,
    Path(name): Path<String>,
    Json(feedback): Json<Feedback>,
) -> Result<Json<Value>, ApiError> {
    let base = base(&principal, &name)?;
    let feedback = Feedback {
        tenant: principal.caller.tenant,
        ..feedback
    };
    Ok(Json(
        json!({"doc_ids": blocking(move || base.record_feedback(feedback)).await?}),
    ))
}
