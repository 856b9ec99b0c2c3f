//! Loads memory's embedder, and runs it off the runtime's threads.

use std::path::Path;
use std::sync::Arc;

use signalbox_inference::Embedder;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tracing::{debug, warn};

use super::config::MemoryConfig;
use crate::error::Flaw;

/// Memory is not worth a queue: past this many jobs at once, a request goes without the embedder.
static PERMITS: Semaphore = Semaphore::const_new(32);

pub type JobResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

impl MemoryConfig {
    /// Loads the embedder. Blocks.
    pub fn open_embedder(&self, base_dir: &Path) -> Result<Arc<Embedder>, Flaw> {
        let embedder = Embedder::open(&self.embedder, base_dir)
            .map_err(|error| Flaw::new("embedder", error))?;
        if embedder.is_remote() {
            let cause =
                "memory needs a local embedder, since no grant or mask would bind a remote one";
            return Err(Flaw::new("embedder", cause));
        }
        Ok(embedder)
    }
}

/// Runs `job`. Returns `None` if there is no embedder, too many jobs are running, or it fails.
pub async fn run<T, F>(embedder: Option<&Arc<Embedder>>, job: F) -> Option<T>
where
    T: Send + 'static,
    F: FnOnce(&Embedder) -> JobResult<T> + Send + 'static,
{
    let embedder = Arc::clone(embedder?);
    let Ok(permit) = PERMITS.try_acquire() else {
        debug!("memory goes without its embedder, which is busy");
        return None;
    };
    // The permit goes with the job, which runs on even if the request is cancelled.
    let (result, _permit) = spawn_blocking(move || (job(&embedder), permit))
        .await
        .ok()?;
    result
        .inspect_err(|error| warn!("memory goes without its embedder: {error}"))
        .ok()
}
