//! How handlers reach a knowledge base, whose calls all block.

use std::sync::Arc;

use signalbox_files::unknown_name;
use signalbox_knowledge::{Error, KnowledgeBase};
use tokio::sync::Semaphore;

use crate::http::error::ApiError;
use crate::http::principal::Principal;

const MAX_STORAGE_JOBS: usize = 128;

static STORAGE_JOBS: Semaphore = Semaphore::const_new(MAX_STORAGE_JOBS);

/// The knowledge base `name`. An error suggests only the names that `principal` is granted.
pub fn granted_base(principal: &Principal, name: &str) -> Result<Arc<KnowledgeBase>, ApiError> {
    let grants = principal.grants();
    grants.knowledge(name)?;
    let bases = &principal.generation.knowledge;
    if let Some(base) = bases.get(name) {
        return Ok(Arc::clone(base));
    }
    let granted = bases.keys().filter(|name| grants.knowledge(name).is_ok());
    Err(ApiError::not_found(unknown_name(
        "knowledge base",
        name,
        granted,
    )))
}

/// Runs work that mostly waits for storage, and so should not hold one of the cores that searches
/// share.
pub async fn run_storage_job<T: Send + 'static>(
    job: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, ApiError> {
    let permit = STORAGE_JOBS
        .try_acquire()
        .map_err(|_| ApiError::unavailable("too many changes to knowledge are in progress"))?;
    let task = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        job()
    });
    match task.await {
        Ok(result) => Ok(result?),
        Err(_) => Err(ApiError::unavailable(
            "the sidecar failed; its log says why",
        )),
    }
}
