//! The query string of the requests that change a knowledge base.

use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChangeParams {
    /// Answer only once the change serves.
    pub wait: bool,
    /// Every tenant may find the documents, if they name no tenant.
    pub shared: bool,
    /// Remove the document from earlier versions too.
    pub erase: bool,
    /// The version to promote, or to roll back to.
    pub version: Option<String>,
}

/// Handlers take the rejection themselves, so that it is answered in the API's own error shape.
pub type ParsedParams = Result<Query<ChangeParams>, QueryRejection>;
