//! Follows the config's files, and keeps the last good config when an edit is bad.
//!
//! Files are polled through their paths. Change notifications follow inodes, and so miss the
//! symlink swap by which Kubernetes updates a ConfigMap.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use signalbox_compiler::Project;
use signalbox_files::FileError;

use crate::metrics::{CONFIG_LAST_RELOAD_SUCCESSFUL, CONFIG_RELOADS};
use crate::rollout::Rollout;
use crate::sidecar::{Generation, Sidecar};

const INTERVAL: Duration = Duration::from_millis(200);
/// A project of thousands of files is polled less often, so that polling takes about a twentieth of
/// a core.
const REST_FOR_EACH_PASS: u32 = 20;
const LONGEST_INTERVAL: Duration = Duration::from_secs(2);
/// A reload can fail for a reason outside the files, such as a download.
const RETRY: Duration = Duration::from_secs(30);
/// Time for calls that began under a replaced bundle to arrive.
const GRACE: Duration = Duration::from_secs(30);

/// Each file's path, size and time of change.
type Stamps = Vec<(PathBuf, u64, Option<SystemTime>)>;

async fn stamps(inputs: &[PathBuf]) -> Stamps {
    let inputs = inputs.to_vec();
    let read = move || {
        let entries = inputs.iter().flat_map(|input| {
            walkdir::WalkDir::new(input)
                .follow_links(true)
                .sort_by_file_name()
        });
        let files = entries.flatten().filter_map(|entry| {
            Some((
                entry.metadata().ok().filter(|it| it.is_file())?,
                entry.into_path(),
            ))
        });
        files
            .map(|(metadata, path)| (path, metadata.len(), metadata.modified().ok()))
            .collect()
    };
    tokio::task::spawn_blocking(read).await.unwrap_or_default()
}

/// The files and folders to walk.
fn watched(
    Generation {
        project, compiled, ..
    }: &Generation,
) -> Vec<PathBuf> {
    // The key set is no part of the bundle, but `up` hands it to Envoy with each generation.
    let key_set = project
        .config
        .identity
        .jwt
        .as_ref()
        .map(|jwt| project.dir.join(&jwt.jwks_file));
    let listed: HashSet<_> = compiled.inputs.iter().map(PathBuf::as_path).collect();
    let roots = compiled
        .inputs
        .iter()
        .filter(|input| input.parent().is_none_or(|folder| !listed.contains(folder)));
    roots.cloned().chain(key_set).collect()
}

fn adopt(generation: &Generation) {
    generation.knowledge.values().for_each(|base| base.watch());
    generation
        .warnings()
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    tracing::info!("serving bundle {}", generation.bundle.id);
}

/// `began` is when the first build did.
pub async fn follow(sidecar: &Sidecar, rollout: &Rollout, began: SystemTime) {
    adopt(&sidecar.current());
    CONFIG_LAST_RELOAD_SUCCESSFUL.set(1);
    let mut inputs = watched(&sidecar.current());
    let mut loaded = stamps(&inputs).await;
    // Files may have been edited during the first build, which can take minutes.
    let is_stale = loaded.iter().any(|(.., changed)| *changed >= Some(began));
    let mut retry_at =
        (is_stale || !sidecar.current().project.file.is_current()).then(Instant::now);
    let (mut seen, mut switched, mut interval) = (loaded.clone(), Instant::now(), INTERVAL);
    loop {
        tokio::time::sleep(interval).await;
        if switched.elapsed() > GRACE {
            sidecar.forget_unused(rollout.pinned().as_deref());
        }
        let pass = Instant::now();
        let before = std::mem::replace(&mut seen, stamps(&inputs).await);
        interval = (REST_FOR_EACH_PASS * pass.elapsed()).clamp(INTERVAL, LONGEST_INTERVAL);
        // A file that is still changing may be half written.
        if seen != before {
            interval = INTERVAL;
            continue;
        }
        if seen == loaded && retry_at.is_none_or(|at| Instant::now() < at) {
            continue;
        }
        loaded.clone_from(&seen);
        let previous = sidecar.current();
        let path = previous.project.file.path().to_owned();
        let project = tokio::task::spawn_blocking(move || Project::load(&path)).await;
        let outcome = async { sidecar.switch_to(project??).await }.await;
        CONFIG_LAST_RELOAD_SUCCESSFUL.set(outcome.is_ok().into());
        CONFIG_RELOADS
            .with_label_values(&[if outcome.is_ok() {
                "success"
            } else {
                "failure"
            }])
            .inc();
        retry_at = outcome.is_err().then(|| Instant::now() + RETRY);
        // A file that joins the list makes the stamps differ once more, which costs one cached
        // compilation.
        inputs = match outcome {
            Ok(generation) => {
                adopt(&generation);
                switched = Instant::now();
                watched(&generation)
            }
            Err(error) => {
                tracing::error!("the edit is refused, and the last good config stays: {error:#}");
                let culprit = error
                    .downcast_ref::<FileError>()
                    .map(|error| error.path.clone());
                let usual = watched(&previous);
                let culprit =
                    culprit.filter(|path| !usual.iter().any(|input| path.starts_with(input)));
                usual.into_iter().chain(culprit).collect()
            }
        };
    }
}
