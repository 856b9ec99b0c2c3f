//! Follows the config's files, and keeps the last good config when an edit is bad.
//!
//! Files are polled through their paths. Change notifications follow inodes, and so miss the
//! symlink swap by which Kubernetes updates a ConfigMap.

mod scan;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use signalbox_compiler::Project;
use signalbox_files::FileError;

use self::scan::Scan;
use crate::generation::Generation;
use crate::metrics::{CONFIG_LAST_RELOAD_SUCCESSFUL, CONFIG_RELOADS};
use crate::rollout::Rollout;
use crate::sidecar::Sidecar;

const MIN_INTERVAL: Duration = Duration::from_millis(200);
const MAX_INTERVAL: Duration = Duration::from_secs(2);
/// A project of thousands of files is polled less often, so that polling takes about a twentieth of
/// a core.
const INTERVAL_PER_SCAN_TIME: u32 = 20;
/// A reload can fail for a reason outside the files, such as a download.
const RETRY_DELAY: Duration = Duration::from_secs(30);
/// Time for calls that began under a replaced bundle to arrive.
const GRACE_PERIOD: Duration = Duration::from_secs(30);

/// Reloads whenever the files change, and never returns. `started_at` is when the first build
/// began.
pub async fn follow(sidecar: &Sidecar, rollout: &Rollout, started_at: SystemTime) {
    activate(&sidecar.current());
    CONFIG_LAST_RELOAD_SUCCESSFUL.set(1);
    let mut paths = watched_paths(&sidecar.current());
    let mut loaded = Scan::of(&paths).await;
    // Files may have been edited during the first build, which can take minutes.
    let is_stale =
        loaded.has_change_since(started_at) || !sidecar.current().project.file.is_current();
    let mut retry_at = is_stale.then(Instant::now);
    let mut latest = loaded.clone();
    let mut switched_at = Instant::now();
    let mut interval = MIN_INTERVAL;
    loop {
        tokio::time::sleep(interval).await;
        if switched_at.elapsed() > GRACE_PERIOD {
            sidecar.drop_unused_generations(rollout.pinned().as_deref());
        }

        let scan_started = Instant::now();
        let scan = Scan::of(&paths).await;
        interval =
            (INTERVAL_PER_SCAN_TIME * scan_started.elapsed()).clamp(MIN_INTERVAL, MAX_INTERVAL);
        // A file that is still changing may be half written.
        if scan != latest {
            latest = scan;
            interval = MIN_INTERVAL;
            continue;
        }
        if latest == loaded && retry_at.is_none_or(|at| Instant::now() < at) {
            continue;
        }

        loaded = scan;
        let previous = sidecar.current();
        let outcome = reload(sidecar, previous.project.file.path().to_owned()).await;
        count_reload(outcome.is_ok());
        // A file that joins `paths` makes the scans differ once more, which costs one cached
        // compilation.
        match outcome {
            Ok(generation) => {
                retry_at = None;
                activate(&generation);
                switched_at = Instant::now();
                paths = watched_paths(&generation);
            }
            Err(error) => {
                retry_at = Some(Instant::now() + RETRY_DELAY);
                tracing::error!("the edit is refused, and the last good config stays: {error:#}");
                paths = watched_paths_after_error(&previous, &error);
            }
        }
    }
}

async fn reload(sidecar: &Sidecar, config_path: PathBuf) -> Result<Arc<Generation>> {
    let project = tokio::task::spawn_blocking(move || Project::load(&config_path)).await??;
    sidecar.switch_to(project).await
}

fn count_reload(succeeded: bool) {
    CONFIG_LAST_RELOAD_SUCCESSFUL.set(succeeded.into());
    let result = if succeeded { "success" } else { "failure" };
    CONFIG_RELOADS.with_label_values(&[result]).inc();
}

/// Has the generation's knowledge bases follow their sources, and logs that it serves.
fn activate(generation: &Generation) {
    for base in generation.knowledge.values() {
        base.watch();
    }
    for warning in generation.warnings() {
        tracing::warn!("{warning}");
    }
    for hint in generation.hints() {
        tracing::info!("hint: {hint}");
    }
    tracing::info!("serving bundle {}", generation.bundle.id);
}

/// The files and folders to scan. What lies directly in a listed folder is left to that folder.
fn watched_paths(generation: &Generation) -> Vec<PathBuf> {
    let inputs = &generation.compiled.inputs;
    let listed: HashSet<_> = inputs.iter().map(PathBuf::as_path).collect();
    let mut paths: Vec<_> = inputs
        .iter()
        .filter(|input| input.parent().is_none_or(|folder| !listed.contains(folder)))
        .cloned()
        .collect();
    // The key set is no part of the bundle, but `up` hands it to Envoy with each generation.
    let project = &generation.project;
    if let Some(jwt) = &project.config.identity.jwt {
        paths.push(project.dir.join(&jwt.jwks_file));
    }
    paths
}

/// The last good generation's paths, and the file that `error` names, so that fixing it reloads.
fn watched_paths_after_error(last_good: &Generation, error: &anyhow::Error) -> Vec<PathBuf> {
    let mut paths = watched_paths(last_good);
    if let Some(error) = error.downcast_ref::<FileError>()
        && !paths.iter().any(|path| error.path.starts_with(path))
    {
        paths.push(error.path.clone());
    }
    paths
}
