//! Search, chunks, feedback and the version that serves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Query as QueryString, State};
use axum::routing::{get, post};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use signalbox_files::unknown_name;
use signalbox_knowledge::{
    Error, Feedback, Hit, KnowledgeBase, Query, RetrievalOptions, Snapshot, Values, Weight,
};
use tokio::time::{Instant, sleep};

use super::access::{granted_base, run_storage_job};
use crate::http::error::ApiError;
use crate::http::extract::{Json, SidecarState};
use crate::http::principal::Principal;
use crate::sidecar::Sidecar;

const DEFAULT_K: usize = 10;
/// Under the time that a sidecar is given to drain.
const WATCH_TIMEOUT: Duration = Duration::from_secs(20);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new()
        .route("/v1/knowledge/{name}/search", post(search))
        .route("/v1/knowledge/{name}/chunks/{chunk_id}", get(chunk))
        .route("/v1/knowledge/{name}/feedback", post(feedback))
        .route("/v1/knowledge/{name}/watch", get(watch))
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
struct SearchResponse {
    version: String,
    hits: Vec<Hit>,
}

impl Search {
    /// Blocks.
    fn run(self, base: &KnowledgeBase, tenant: Option<&str>) -> Result<SearchResponse, Error> {
        let options = RetrievalOptions {
            k: self.k.unwrap_or(DEFAULT_K),
            weight: self.weight,
            rerank: self.rerank,
            filter: self.filter,
            second_hop: self.second_hop,
            ..RetrievalOptions::default()
        };
        let query = Query {
            tenant,
            ..Query::new(&self.query, &options)
        };
        let snapshot = snapshot(base, self.version.as_deref())?;
        let hits = match (self.passages, self.vector) {
            (false, None) => snapshot.search(&query)?,
            (false, Some(vector)) => snapshot.search_with(&query, &vector)?,
            (true, None) => snapshot.passages(&query)?,
            (true, Some(_)) => {
                let message = "`passages` cannot be used with `vector`";
                return Err(Error::Invalid(message.to_owned()));
            }
        };
        let version = snapshot.version().to_owned();
        Ok(SearchResponse { version, hits })
    }
}

async fn search(
    State(sidecar): SidecarState,
    principal: Principal,
    Path(name): Path<String>,
    Json(request): Json<Search>,
) -> Result<Json<SearchResponse>, ApiError> {
    let base = granted_base(&principal, &name)?;
    let tenant = principal.caller.tenant;
    let search = sidecar.compute(move || request.run(&base, tenant.as_deref()));
    Ok(Json(search.await??))
}

#[derive(Deserialize)]
struct VersionParam {
    version: Option<String>,
}

async fn chunk(
    principal: Principal,
    Path((name, chunk_id)): Path<(String, String)>,
    QueryString(params): QueryString<VersionParam>,
) -> Result<Json<Hit>, ApiError> {
    let base = granted_base(&principal, &name)?;
    let tenant = principal.caller.tenant;
    let lookup = run_storage_job(move || {
        snapshot(&base, params.version.as_deref())?.chunk(&chunk_id, tenant.as_deref())
    });
    match lookup.await? {
        Some(hit) => Ok(Json(hit)),
        None => Err(ApiError::not_found("this version has no such chunk")),
    }
}

async fn feedback(
    principal: Principal,
    Path(name): Path<String>,
    Json(mut feedback): Json<Feedback>,
) -> Result<Json<Value>, ApiError> {
    let base = granted_base(&principal, &name)?;
    feedback.tenant = principal.caller.tenant;
    let doc_ids = run_storage_job(move || base.record_feedback(feedback)).await?;
    Ok(Json(json!({"doc_ids": doc_ids})))
}

/// Answers with the version that serves, as soon as that is not the one that the caller knows.
async fn watch(
    State(sidecar): SidecarState,
    principal: Principal,
    Path(name): Path<String>,
    QueryString(known): QueryString<VersionParam>,
) -> Result<Json<Value>, ApiError> {
    principal.grants().knowledge(&name)?;
    let deadline = Instant::now() + WATCH_TIMEOUT;
    loop {
        // A reload may replace the knowledge base meanwhile.
        let generation = sidecar.current();
        let Some(base) = generation.knowledge.get(&name) else {
            let message = unknown_name("knowledge base", &name, generation.knowledge.keys());
            return Err(ApiError::not_found(message));
        };
        let version = base.current().version().to_owned();
        if known.version.as_ref() != Some(&version) || Instant::now() >= deadline {
            return Ok(Json(json!({"version": version})));
        }
        sleep(WATCH_INTERVAL).await;
    }
}

/// The named version, or else the one that serves.
fn snapshot(base: &KnowledgeBase, version: Option<&str>) -> Result<Arc<Snapshot>, Error> {
    let Some(version) = version else {
        return Ok(base.current());
    };
    base.at(version)
        .ok_or_else(|| Error::NotFound(format!("version `{version}` is not kept")))
}
