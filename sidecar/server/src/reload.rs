//! Follows the config's files, and keeps the last good config when an edit is bad.
//!
//! Files are polled through their paths. Change notifications follow inodes, and so miss the symlink swap by which
//! Kubernetes updates a ConfigMap.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use signalbox_compiler::Project;
use signalbox_files::FileError;

use crate::metrics::{CONFIG_LAST_RELOAD_SUCCESSFUL, CONFIG_RELOADS};
use crate::sidecar::{Generation, Sidecar};

const INTERVAL: Duration = Duration::from_millis(200);
/// A reload can fail for a reason outside the files, such as a download.
const RETRY: Duration = Duration::from_secs(30);
/// Time for calls that began under a replaced bundle to arrive.
const GRACE: Duration = Duration::from_secs(30);

/// Each file's path, size and time of change.
type Stamps = Vec<(PathBuf, u64, Option<SystemTime>)>;

async fn stamps(inputs: &[PathBuf]) -> Stamps {
    let inputs = inputs.to_vec();
    let read = move || {
        let entries =
            inputs.iter().flat_map(|input| walkdir::WalkDir::new(input).follow_links(true).sort_by_file_name());
        let files = entries
            .flatten()
            .filter_map(|entry| Some((entry.metadata().ok().filter(|it| it.is_file())?, entry.into_path())));
        files.map(|(metadata, path)| (path, metadata.len(), metadata.modified().ok())).collect()
    };
    tokio::task::spawn_blocking(read).await.unwrap_or_default()
}

fn adopt(generation: &Generation, previous: Option<&Generation>) {
    for (name, base) in &generation.knowledge {
        let is_watched =
            previous.and_then(|previous| previous.knowledge.get(name)).is_some_and(|old| Arc::ptr_eq(old, base));
        if !is_watched {
            base.watch();
        }
    }
    generation.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    tracing::info!("serving bundle {}", generation.bundle.id);
}

pub async fn follow(sidecar: Arc<Sidecar>) {
    adopt(&sidecar.current(), None);
    CONFIG_LAST_RELOAD_SUCCESSFUL.set(1);
    let mut inputs = sidecar.current().compiled.inputs.clone();
    let mut loaded = stamps(&inputs).await;
    // The file may have been edited during the first build, which can take minutes.
    let mut retry_at = (!sidecar.current().project.file.is_current()).then(Instant::now);
    let (mut seen, mut switched) = (loaded.clone(), Instant::now());
    loop {
        tokio::time::sleep(INTERVAL).await;
        if switched.elapsed() > GRACE {
            sidecar.forget_unused();
        }
        let before = std::mem::replace(&mut seen, stamps(&inputs).await);
        // A file that is still changing may be half written.
        if seen != before || (seen == loaded && retry_at.is_none_or(|at| Instant::now() < at)) {
            continue;
        }
        loaded.clone_from(&seen);
        let previous = sidecar.current();
        let outcome = async { sidecar.switch_to(Project::load(previous.project.file.path())?).await }.await;
        CONFIG_LAST_RELOAD_SUCCESSFUL.set(outcome.is_ok().into());
        CONFIG_RELOADS.with_label_values(&[if outcome.is_ok() { "success" } else { "failure" }]).inc();
        retry_at = outcome.is_err().then(|| Instant::now() + RETRY);
        // A file that joins the list makes the stamps differ once more, which costs one cached compilation.
        inputs = match outcome {
            Ok(generation) => {
                adopt(&generation, Some(&previous));
                switched = Instant::now();
                generation.compiled.inputs.clone()
            }
            Err(error) => {
                tracing::error!("the edit is refused, and the last good config stays: {error:#}");
                let culprit = error.downcast_ref::<FileError>().map(|error| error.path.clone());
                let usual = &previous.compiled.inputs;
                usual
                    .iter()
                    .cloned()
                    .chain(culprit.filter(|path| !usual.iter().any(|input| path.starts_with(input))))
                    .collect()
            }
        };
    }
}
