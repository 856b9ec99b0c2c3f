//! What the filter calls.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::header::ETAG;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use bytes::Bytes;
use signalbox_protocol::bundle::{CHUNK_PATH, MANIFEST_PATH, Offer};
use signalbox_protocol::callout::{Callout, Decision, PATH as CALLOUT_PATH};
use signalbox_protocol::report::{PATH as REPORT_PATH, Report};
use signalbox_protocol::{VERSION, headers};

use super::error::ApiError;
use super::extract::{Json, OperationsExtension, SidecarState, header};
use crate::callout::{self, CalloutContext, Effects};
use crate::metrics::RECORDS_LOST;
use crate::rollout::Offered;
use crate::sidecar::Sidecar;
use crate::telemetry::TRACEPARENT;

/// A full batch of records, each with several sources.
const MAX_BODY_BYTES: usize = 32 << 20;

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new()
        .route(MANIFEST_PATH, get(manifest))
        .route(&format!("{CHUNK_PATH}{{digest}}"), get(chunk))
        .route(CALLOUT_PATH, post(decide))
        .route(REPORT_PATH, post(report))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

/// Answers a worker's poll, whose `If-None-Match` names the bundle that it runs.
async fn manifest(
    State(sidecar): SidecarState,
    Extension(operations): OperationsExtension,
    request_headers: HeaderMap,
) -> Result<Response, ApiError> {
    let etag = header(&request_headers, "if-none-match").unwrap_or_default();
    let running = etag.trim_matches('"');
    if let Some(proxy) = header(&request_headers, headers::PROXY)
        && let Some(worker) = header(&request_headers, headers::WORKER)
    {
        sidecar.proxies.record_poll(proxy, worker, running);
    }
    let Offered { generation, since } = operations.rollout.offer(&sidecar);
    let package = &generation.compiled.package;
    if running == package.id {
        return Ok(StatusCode::NOT_MODIFIED.into_response());
    }
    let manifest = serde_json::from_slice(&package.manifest).map_err(ApiError::invalid)?;
    let response_headers = [(ETAG, format!("\"{}\"", package.id))];
    Ok((response_headers, Json(Offer { since, manifest })).into_response())
}

async fn chunk(
    State(sidecar): SidecarState,
    Path(digest): Path<String>,
) -> Result<Bytes, ApiError> {
    sidecar
        .find_map(|generation| generation.compiled.package.chunks.get(&digest).cloned())
        .ok_or_else(|| ApiError::not_found("no such chunk"))
}

async fn decide(
    State(sidecar): SidecarState,
    request_headers: HeaderMap,
    Json(callout): Json<Callout>,
) -> Result<Json<Decision>, ApiError> {
    let generation = sidecar.find_map(|generation| {
        (generation.bundle.id == callout.bundle).then(|| Arc::clone(generation))
    });
    let Some(generation) = generation else {
        let message = "this sidecar does not have that bundle";
        return Err(ApiError::new(
            StatusCode::CONFLICT,
            "unknown_bundle",
            message,
        ));
    };
    let context = CalloutContext {
        sidecar: &sidecar,
        generation: &generation,
        traceparent: header(&request_headers, TRACEPARENT),
        effects: Effects::All,
    };
    Ok(Json(callout::decide(context, callout).await))
}

async fn report(
    State(sidecar): SidecarState,
    Extension(operations): OperationsExtension,
    request_headers: HeaderMap,
    body: Bytes,
) -> Result<StatusCode, ApiError> {
    // The encoding does not describe itself, so another version's report would be misread.
    let version = header(&request_headers, headers::PROTOCOL).and_then(|text| text.parse().ok());
    if version != Some(VERSION) {
        let message = format!("this sidecar speaks protocol {VERSION}");
        return Err(ApiError::invalid(message));
    }
    let batch: Report = postcard::from_bytes(&body).map_err(ApiError::invalid)?;
    callout::apply_charges(&sidecar, batch.settlement).await;
    sidecar.fleet.renew(batch.held).await;
    operations
        .decisions
        .add(batch.records, &sidecar.current().bundle.policy);
    RECORDS_LOST.inc_by(batch.lost);
    Ok(StatusCode::NO_CONTENT)
}
