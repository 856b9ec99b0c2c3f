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
use signalbox_protocol::callout::{Callout, Decision};
use signalbox_protocol::report::Report;
use signalbox_protocol::{VERSION, headers};

use super::operate::Operating;
use super::{ApiError, Json, Shared, header};
use crate::callout::{self, Effects};
use crate::metrics;
use crate::sidecar::Sidecar;

/// A full batch of records, each with several sources.
const MAX_BODY_BYTES: usize = 32 << 20;

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new()
        .route(MANIFEST_PATH, get(manifest))
        .route(&format!("{CHUNK_PATH}{{digest}}"), get(chunk))
        .route(signalbox_protocol::callout::PATH, post(decide))
        .route(signalbox_protocol::report::PATH, post(report))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

async fn manifest(
    State(sidecar): Shared,
    Extension(operations): Operating,
    request: HeaderMap,
) -> Result<Response, ApiError> {
    let running = header(&request, "if-none-match")
        .unwrap_or_default()
        .trim_matches('"');
    if let Some((proxy, worker)) =
        header(&request, headers::PROXY).zip(header(&request, headers::WORKER))
    {
        sidecar.proxies.saw(proxy, worker, running);
    }
    let (generation, since) = operations.rollout.offer(&sidecar);
    let package = &generation.compiled.package;
    if running == package.id {
        return Ok(StatusCode::NOT_MODIFIED.into_response());
    }
    let manifest = serde_json::from_slice(&package.manifest).map_err(ApiError::invalid)?;
    Ok((
        [(ETAG, format!("\"{}\"", package.id))],
        Json(Offer { since, manifest }),
    )
        .into_response())
}

async fn chunk(State(sidecar): Shared, Path(digest): Path<String>) -> Result<Bytes, ApiError> {
    sidecar
        .find(|generation| generation.compiled.package.chunks.get(&digest).cloned())
        .ok_or_else(|| ApiError::not_found("no such chunk"))
}

async fn decide(
    State(sidecar): Shared,
    request: HeaderMap,
    Json(question): Json<Callout>,
) -> Result<Json<Decision>, ApiError> {
    let generation = sidecar.find(|generation| {
        (generation.bundle.id == question.bundle).then(|| Arc::clone(generation))
    });
    let generation = generation.ok_or_else(|| {
        ApiError::new(
            StatusCode::CONFLICT,
            "unknown_bundle",
            "this sidecar does not have that bundle",
        )
    })?;
    Ok(Json(
        callout::decide(
            &sidecar,
            &generation,
            question,
            header(&request, "traceparent"),
            Effects::All,
        )
        .await,
    ))
}

async fn report(
    State(sidecar): Shared,
    Extension(operations): Operating,
    request: HeaderMap,
    body: Bytes,
) -> Result<StatusCode, ApiError> {
    // The encoding does not describe itself, so another version's report would be misread.
    if header(&request, headers::PROTOCOL).and_then(|version| version.parse().ok()) != Some(VERSION)
    {
        return Err(ApiError::invalid(format!(
            "this sidecar speaks protocol {VERSION}"
        )));
    }
    let Report {
        settlement,
        records,
        lost,
        held,
    } = postcard::from_bytes(&body).map_err(ApiError::invalid)?;
    callout::settle(&sidecar, settlement).await;
    sidecar.fleet.renew(held).await;
    operations
        .decisions
        .add(records, &sidecar.current().bundle.policy);
    metrics::RECORDS_LOST.inc_by(lost);
    Ok(StatusCode::NO_CONTENT)
}
