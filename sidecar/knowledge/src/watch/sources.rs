//! File system events for the sources.

use std::path::{Path, PathBuf};
use std::sync::mpsc::SyncSender;

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};

use crate::spec::Spec;

/// Kubernetes updates a mounted volume by swapping a link of this name.
const KUBERNETES_DATA_LINK: &str = "..data";

/// Sends to `wake` whenever a source may have changed, until the result is dropped. Without a
/// result, the caller has to poll.
pub fn subscribe(spec: &Spec, wake: SyncSender<()>) -> Option<RecommendedWatcher> {
    match try_subscribe(spec, wake) {
        Ok(watcher) => Some(watcher),
        Err(error) => {
            tracing::debug!("knowledge {}: polling the sources: {error}", spec.name);
            None
        }
    }
}

fn try_subscribe(spec: &Spec, wake: SyncSender<()>) -> notify::Result<RecommendedWatcher> {
    let sources: Vec<PathBuf> = spec
        .sources()
        .map(|source| absolute(&spec.site.base_dir.join(&source.path)))
        .collect();
    let filter = EventFilter {
        sources: sources.clone(),
        state_dir: absolute(&spec.site.state_dir),
    };
    let mut watcher = notify::recommended_watcher(move |event| {
        if filter.is_relevant(event) {
            // A full channel means that a build is requested already.
            let _ = wake.try_send(());
        }
    })?;
    // A file or a whole source is replaced by renaming it in the folder above.
    for parent in sources.iter().filter_map(|source| source.parent()) {
        watcher.watch(parent, RecursiveMode::NonRecursive)?;
    }
    for folder in sources.iter().filter(|source| source.is_dir()) {
        watcher.watch(folder, RecursiveMode::Recursive)?;
    }
    Ok(watcher)
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

struct EventFilter {
    sources: Vec<PathBuf>,
    state_dir: PathBuf,
}

impl EventFilter {
    fn is_relevant(&self, event: notify::Result<Event>) -> bool {
        match event {
            // Events may have been lost.
            Err(_) => true,
            Ok(event) if event.need_rescan() => true,
            Ok(event) if event.kind.is_access() => false,
            Ok(event) => event.paths.iter().any(|path| self.affects_sources(path)),
        }
    }

    fn affects_sources(&self, path: &Path) -> bool {
        if path.starts_with(&self.state_dir) {
            return false;
        }
        path.ends_with(KUBERNETES_DATA_LINK)
            || self.sources.iter().any(|source| path.starts_with(source))
    }
}
