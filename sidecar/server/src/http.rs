//! The sidecar's HTTP API. Each group of routes has a file of its own.

mod agents;
mod auth;
mod console;
mod error;
mod filter;
mod knowledge;
mod mcp;
mod observe;
mod operate;
mod responder;
mod roles;
mod tool_loop;
mod tools;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::get;

pub use self::auth::Principal;
pub use self::error::{ApiError, Json};
pub use self::operate::Operations;
pub use self::roles::Tokens;
use crate::sidecar::Sidecar;

/// What every handler can extract.
pub type Shared = State<Arc<Sidecar>>;

pub fn router(
    sidecar: Arc<Sidecar>,
    tokens: Tokens,
    operations: Arc<Operations>,
    module: &'static [u8],
) -> Router {
    let private = Router::new()
        .merge(filter::routes())
        .merge(responder::routes())
        .merge(tools::routes())
        .merge(mcp::routes());
    let private = private
        .merge(knowledge::routes())
        .merge(knowledge::admin::routes())
        .merge(agents::routes());
    let private = private.merge(console::routes()).merge(operate::routes());
    let authorize = from_fn_with_state((Arc::clone(&sidecar), Arc::new(tokens)), roles::authorize);
    let metrics = async |State(sidecar): Shared| {
        (
            [(CONTENT_TYPE, prometheus::TEXT_FORMAT)],
            crate::metrics::exposition(&sidecar),
        )
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(operate::readiness))
        .route("/metrics", get(metrics))
        .route(
            "/filter.wasm",
            get(async move || ([(CONTENT_TYPE, "application/wasm")], module)),
        )
        .merge(tool_loop::routes())
        .merge(console::files())
        .merge(private.route_layer(authorize))
        .route_layer(from_fn(observe::observe))
        .layer(axum::Extension(operations))
        .fallback(async || ApiError::not_found("there is nothing at this path"))
        .with_state(sidecar)
}

/// A header's value, if it is there and is text.
pub fn header<'h>(headers: &'h axum::http::HeaderMap, name: &str) -> Option<&'h str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}
