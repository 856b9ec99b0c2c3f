//! Writes and deletes documents.

use std::sync::Arc;

use axum::Router;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, Path, Query};
use axum::http::StatusCode;
use axum::routing::{post, put};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use signalbox_knowledge::{DocKey, Error, KnowledgeBase, Source, Upsert};

use super::access::{granted_base, run_storage_job};
use super::params::{ChangeParams, ParsedParams};
use crate::http::error::ApiError;
use crate::http::extract::Json;
use crate::http::principal::Principal;
use crate::sidecar::Sidecar;

const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_DOCUMENTS: usize = 10_000;

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new()
        .route("/v1/knowledge/{name}/documents", post(upsert_rows))
        .route(
            "/v1/knowledge/{name}/documents/{*id}",
            put(upsert_file).delete(delete),
        )
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rows {
    documents: Vec<Map<String, Value>>,
}

#[derive(Serialize)]
struct WriteResponse {
    documents: Vec<DocKey>,
    /// The version that serves the change, if the caller waited for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
}

type WriteResult = Result<(StatusCode, Json<WriteResponse>), ApiError>;

async fn upsert_rows(
    principal: Principal,
    Path(name): Path<String>,
    params: ParsedParams,
    Json(rows): Json<Rows>,
) -> WriteResult {
    if rows.documents.len() > MAX_DOCUMENTS {
        let message = format!("send at most {MAX_DOCUMENTS} documents at a time");
        return Err(ApiError::invalid(message));
    }
    let Query(params) = params?;
    let rows = rows.documents.into_iter().map(Upsert::Row).collect();
    let labels = labels(&principal, &params);
    let base = granted_base(&principal, &name)?;
    write(base, params.wait, move |base| {
        base.library().upsert(rows, &labels)
    })
    .await
}

async fn upsert_file(
    principal: Principal,
    Path((name, id)): Path<(String, String)>,
    params: ParsedParams,
    content: Result<Bytes, BytesRejection>,
) -> WriteResult {
    let content = content?;
    let Query(params) = params?;
    let labels = labels(&principal, &params);
    let base = granted_base(&principal, &name)?;
    write(base, params.wait, move |base| {
        let file = Upsert::File {
            id: &id,
            content: &content,
        };
        base.library().upsert(vec![file], &labels)
    })
    .await
}

async fn delete(
    principal: Principal,
    Path((name, id)): Path<(String, String)>,
    params: ParsedParams,
) -> WriteResult {
    let Query(params) = params?;
    let key = DocKey {
        tenant: principal.caller.tenant.clone(),
        id,
    };
    let base = granted_base(&principal, &name)?;
    write(base, params.wait, move |base| {
        if params.erase {
            base.library().erase(&key)?;
            base.follow()?;
        } else {
            base.library().delete(&key)?;
        }
        Ok(vec![key])
    })
    .await
}

/// Whose the written documents are, and whether others may find them.
fn labels(principal: &Principal, params: &ChangeParams) -> Source {
    Source {
        tenant: principal.caller.tenant.clone(),
        shared: params.shared,
        ..Source::default()
    }
}

/// Makes a change durable, and then answers 202, or with `wait` answers 200 once the change serves.
async fn write(
    base: Arc<KnowledgeBase>,
    wait: bool,
    change: impl FnOnce(&KnowledgeBase) -> Result<Vec<DocKey>, Error> + Send + 'static,
) -> WriteResult {
    run_storage_job(move || {
        let documents = change(&base)?;
        base.nudge();
        let version = if wait { base.catch_up()? } else { None };
        let status = match version {
            Some(_) => StatusCode::OK,
            None => StatusCode::ACCEPTED,
        };
        Ok((status, Json(WriteResponse { documents, version })))
    })
    .await
}
