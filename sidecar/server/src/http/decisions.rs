//! Looks up recent decision records.

use std::sync::Arc;

use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::routing::get;
use axum::{Extension, Router};
use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::extract::{Json, OperationsExtension};
use crate::decisions::DecisionRecord;
use crate::sidecar::Sidecar;

const DEFAULT_LIMIT: usize = 50;

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new().route("/v1/decisions", get(list))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListParams {
    request_id: Option<String>,
    trace_id: Option<String>,
    #[serde(default)]
    faults_only: bool,
    limit: Option<usize>,
}

impl ListParams {
    fn matches(&self, record: &DecisionRecord) -> bool {
        (self.request_id.is_none() || self.request_id == record.request_id)
            && (self.trace_id.is_none() || self.trace_id == record.trace_id)
            && (!self.faults_only || record.fault.is_some())
    }
}

#[derive(Serialize)]
struct ListResponse {
    decisions: Vec<DecisionRecord>,
}

async fn list(
    Extension(operations): OperationsExtension,
    params: Result<Query<ListParams>, QueryRejection>,
) -> Result<Json<ListResponse>, ApiError> {
    let Query(params) = params?;
    let limit = params.limit.unwrap_or(DEFAULT_LIMIT);
    let decisions = operations
        .decisions
        .find(limit, |record| params.matches(record));
    Ok(Json(ListResponse { decisions }))
}
