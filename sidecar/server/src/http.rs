//! The sidecar's HTTP API. Each group of routes has a file of its own.

mod agents;
mod auth;
mod bundles;
mod console;
mod decisions;
mod error;
mod extract;
mod filter;
mod knowledge;
mod mcp;
mod memory;
mod observe;
mod plans;
mod principal;
mod responder;
mod scrape;
mod status;
mod tool_loop;
mod tools;

use std::sync::Arc;

use axum::http::header::CONTENT_TYPE;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::get;
use axum::{Extension, Router};

pub use self::auth::Tokens;
use self::error::ApiError;
use crate::operations::Operations;
use crate::sidecar::Sidecar;

/// The whole API. `module` is the filter, which proxies download.
pub fn router(
    sidecar: Arc<Sidecar>,
    tokens: Tokens,
    operations: Arc<Operations>,
    module: &'static [u8],
) -> Router {
    let auth_state = (Arc::clone(&sidecar), Arc::new(tokens));
    let authorize = from_fn_with_state(auth_state, auth::authorize);
    public_routes(module)
        .merge(private_routes().route_layer(authorize))
        .route_layer(from_fn(observe::observe))
        .layer(Extension(operations))
        .fallback(async || ApiError::not_found("there is nothing at this path"))
        .with_state(sidecar)
}

/// The routes that need no token.
fn public_routes(module: &'static [u8]) -> Router<Arc<Sidecar>> {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(status::readiness))
        .route("/metrics", get(scrape::metrics))
        .route(
            "/filter.wasm",
            get(async move || ([(CONTENT_TYPE, "application/wasm")], module)),
        )
        .merge(tool_loop::routes())
        .merge(console::assets())
}

/// The routes that need a token. [`auth`] says whose.
fn private_routes() -> Router<Arc<Sidecar>> {
    Router::new()
        .merge(filter::routes())
        .merge(responder::routes())
        .merge(tools::routes())
        .merge(mcp::routes())
        .merge(knowledge::routes())
        .merge(agents::routes())
        .merge(plans::routes())
        .merge(memory::routes())
        .merge(console::routes())
        .merge(status::routes())
        .merge(decisions::routes())
        .merge(bundles::routes())
}
