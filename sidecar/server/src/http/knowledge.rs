//! `/v1/knowledge/…`. Any caller with a grant may [`read`]. Only the administrator may change
//! [`documents`] and [`versions`].

mod access;
mod documents;
mod params;
mod read;
mod versions;

use std::sync::Arc;

use axum::Router;

use crate::sidecar::Sidecar;

pub fn routes() -> Router<Arc<Sidecar>> {
    Router::new()
        .merge(read::routes())
        .merge(documents::routes())
        .merge(versions::routes())
}
