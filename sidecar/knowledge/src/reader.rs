//! The version that serves, kept in step with the head.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::catalog::Catalog;
use crate::error::Result;
use crate::head::Head;
use crate::snapshot::Snapshot;
use crate::store::{self, Folder, Store};

/// The shared head as last seen, so that a replica can start while storage is down.
const SEEN_HEAD_KEY: &str = "seen-head.json";

/// When [`Reader::reload`] acts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reload {
    IfHeadChanged,
    /// Also tries again a version that could not be loaded, and frees the cached one.
    Always,
}

/// Holds the serving snapshot behind an atomic pointer. It never builds.
pub(crate) struct Reader {
    catalog: Arc<Catalog>,
    current: ArcSwap<Snapshot>,
    /// The head that was last followed. Its lock keeps swaps in order.
    head: Mutex<Head>,
    /// One other kept version, for requests that began on it.
    cached: Mutex<Option<Arc<Snapshot>>>,
    /// Why the version that serves is not the one that the sources give.
    build_error: Mutex<Option<String>>,
}

impl Reader {
    /// Starts serving `snapshot`, which is one of the versions in `head`.
    pub fn new(catalog: Arc<Catalog>, head: Head, snapshot: Snapshot) -> Result<Self> {
        let reader = Self {
            catalog,
            current: ArcSwap::from_pointee(snapshot),
            head: Mutex::new(head),
            cached: Mutex::new(None),
            build_error: Mutex::new(None),
        };
        reader.log_current();
        reader.save_seen_head(&reader.head.lock())?;
        Ok(reader)
    }

    /// The head as this machine last saw it in shared storage.
    pub fn last_seen_head(catalog: &Catalog) -> Result<Head> {
        match Folder::new(&catalog.spec.local_dir).get(SEEN_HEAD_KEY)? {
            Some(object) => store::decode(SEEN_HEAD_KEY, &object.bytes),
            None => Ok(Head::default()),
        }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn name(&self) -> &str {
        &self.catalog.spec.name
    }

    pub fn current(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    /// The head that was last followed.
    pub fn head(&self) -> Head {
        self.head.lock().clone()
    }

    /// A version that is still kept, which may have to be loaded.
    pub fn at(&self, version: &str) -> Option<Arc<Snapshot>> {
        let current = self.current();
        if current.version() == version {
            return Some(current);
        }
        let known = self.head.lock().entry(version).cloned();
        // Another replica may be a moment ahead of this one.
        let entry = known.or_else(|| self.catalog.head().ok()?.entry(version).cloned())?;
        let mut cached = self.cached.lock();
        if let Some(snapshot) = cached.as_ref()
            && snapshot.version() == version
        {
            return Some(snapshot.clone());
        }
        if !entry.passed_checks() {
            return None;
        }
        match self.catalog.load(&entry) {
            Ok(snapshot) => Some(cached.insert(Arc::new(snapshot)).clone()),
            Err(error) => {
                tracing::debug!(%error, "knowledge {}: cannot load {version}", self.name());
                None
            }
        }
    }

    /// Swaps in the version that the head names or, if that one is damaged, the newest good one
    /// before it.
    pub fn reload(&self, when: Reload) -> Result<()> {
        let mut followed = self.head.lock();
        let head = self.catalog.head()?;
        let has_changed = head != *followed;
        if !has_changed && when == Reload::IfHeadChanged {
            return Ok(());
        }
        self.swap_in_best(&head)?;
        self.cached
            .lock()
            .take_if(|cached| when == Reload::Always || head.entry(cached.version()).is_none());
        if has_changed {
            *followed = head;
            self.save_seen_head(&followed)?;
        }
        Ok(())
    }

    fn swap_in_best(&self, head: &Head) -> Result<()> {
        let serving = self.current();
        for entry in self.catalog.servable(head)? {
            if entry.id() == serving.version() {
                break;
            }
            match self.catalog.load(entry) {
                Ok(snapshot) => {
                    self.current.store(Arc::new(snapshot));
                    self.log_current();
                    break;
                }
                Err(outage) if outage.is_retryable() => return Err(outage),
                Err(error) => tracing::warn!("knowledge {}: {error}", self.name()),
            }
        }
        Ok(())
    }

    /// Keeps a local copy of a shared head, and of only the versions that it lists.
    fn save_seen_head(&self, head: &Head) -> Result<()> {
        let spec = &self.catalog.spec;
        if !spec.has_shared_storage() {
            return Ok(());
        }
        Folder::new(&spec.local_dir).put(SEEN_HEAD_KEY, store::encode(head))?;
        match self.catalog.remove_dropped_versions() {
            Err(outage) if outage.is_retryable() => Ok(()),
            result => result,
        }
    }

    fn log_current(&self) {
        let current = self.current();
        let summary = current.summary();
        tracing::info!(
            "knowledge {}: serving {} ({} documents, {} chunks)",
            self.name(),
            summary.id,
            summary.documents,
            summary.chunks
        );
    }

    pub fn build_error(&self) -> Option<String> {
        self.build_error.lock().clone()
    }

    /// Records how the last build ended. An error is logged once, however often it repeats.
    pub fn record_build(&self, result: &Result<()>) {
        let error = result.as_ref().err().map(ToString::to_string);
        let mut last_error = self.build_error.lock();
        if error != *last_error
            && let Some(error) = &error
        {
            tracing::error!(
                "knowledge {}: the last good version still serves, because {error}",
                self.name()
            );
        }
        *last_error = error;
    }
}
