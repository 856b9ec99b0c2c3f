//! The version that serves, kept in step with the library's head.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use signalbox_inference::MULTILINGUAL_MODEL;

use crate::engine::Engine;
use crate::library::PATIENCE;
use crate::store::{Folder, Store, decode, encode};
use crate::watch::Watch;
use crate::{Error, Head, KnowledgeConfig, Library, Result, RetrievalOptions, Site, Snapshot};

/// The shared head as last seen, so that a replica can start while storage is down.
const SEEN_HEAD: &str = "seen-head.json";
/// How long opening waits for another's build when there is a version that could serve meanwhile.
const SHORT_PATIENCE: Duration = Duration::from_secs(10);

/// A knowledge base that serves.
pub struct KnowledgeBase {
    pub(crate) library: Arc<Library>,
    engine: Arc<Engine>,
    current: ArcSwap<Snapshot>,
    /// The head that was last followed. Its lock keeps swaps in order.
    followed: Mutex<Head>,
    /// One other kept version, for requests that began on it.
    earlier: Mutex<Option<Arc<Snapshot>>>,
    build_error: Mutex<Option<String>>,
    pub(crate) watch: Mutex<Option<Watch>>,
}

impl KnowledgeBase {
    /// Loads the version that the sources give, building it first if need be.
    ///
    /// If that build fails under an unchanged config, the last good version serves and
    /// [`warnings`](Self::warnings) says why, so that one bad file cannot keep a restarted sidecar
    /// down.
    pub fn open(name: &str, config: &KnowledgeConfig, site: &Site) -> Result<Arc<Self>> {
        let library = Arc::new(Library::open(name, config, site)?);
        let engine = library.engine()?.clone();
        let (head, snapshot, build_error) = match library.head() {
            Ok(head) => start(&library, &head)?,
            Err(outage @ Error::Unavailable(_)) => {
                let seen = Folder(library.home.clone())
                    .get(SEEN_HEAD)?
                    .map(|(bytes, _)| decode(SEEN_HEAD, &bytes));
                let (head, cause): (Head, _) =
                    (seen.transpose()?.unwrap_or_default(), outage.to_string());
                let snapshot = first_loadable(&library, &head).map_err(|_| outage)?;
                (head, snapshot, Some(cause))
            }
            Err(error) => return Err(error),
        };
        let base = Self {
            library,
            engine,
            current: ArcSwap::from_pointee(snapshot),
            followed: Mutex::new(head.clone()),
            earlier: Mutex::new(None),
            build_error: Mutex::new(None),
            watch: Mutex::new(None),
        };
        base.announce();
        base.note_build(build_error);
        base.remember(&head)?;
        Ok(Arc::new(base))
    }

    /// Its versions, and the operations on them. After one, [`follow`](Self::follow) makes it show
    /// at once.
    pub fn library(&self) -> &Library {
        &self.library
    }

    /// The version that serves. Hold it for a whole request.
    pub fn current(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    /// A version that is still kept, which may have to be loaded.
    pub fn at(&self, version: &str) -> Option<Arc<Snapshot>> {
        let current = self.current();
        if current.version() == version {
            return Some(current);
        }
        let entry = self.followed.lock().entry(version).cloned();
        // Another replica may be a moment ahead of this one.
        let entry = entry.or_else(|| self.library.head().ok()?.entry(version).cloned())?;
        let mut earlier = self.earlier.lock();
        if earlier
            .as_ref()
            .is_none_or(|snapshot| snapshot.version() != version)
        {
            *earlier = Some(Arc::new(
                self.library
                    .load(Some(&entry).filter(|entry| entry.failures.is_empty())?)
                    .ok()?,
            ));
        }
        earlier.clone()
    }

    /// Whether a route's options can be met.
    pub fn validate(&self, options: &RetrievalOptions) -> Result<()> {
        options.validate(self.engine.reranker.is_some())
    }

    /// Whether queries and documents leave this process to be embedded.
    pub fn embedder_is_remote(&self) -> bool {
        self.engine.embedder.is_remote()
    }

    /// Builds now if any input has changed, and swaps in whatever should then serve.
    pub fn refresh(&self) -> Result<()> {
        let built = if self.library.config.only_follows() {
            Ok(())
        } else {
            self.library.sync(false, PATIENCE)
        };
        self.note_build(built.as_ref().err().map(ToString::to_string));
        self.follow().and(built)
    }

    /// Builds what has been written, and returns the version that then serves it. There is none
    /// while a rollback holds, or on a replica that only follows.
    pub fn catch_up(&self) -> Result<Option<String>> {
        self.refresh()?;
        let (current, latest) = (self.current(), self.followed.lock().latest.clone());
        Ok(latest
            .filter(|latest| latest == current.version() && !self.library.config.only_follows()))
    }

    /// Swaps in the version that the head names or, if that one is damaged, the newest good one
    /// before it.
    pub fn follow(&self) -> Result<()> {
        self.follow_head(true)
    }

    /// Without `insist`, a head that has been followed before is not tried again.
    pub(crate) fn follow_head(&self, insist: bool) -> Result<()> {
        let mut followed = self.followed.lock();
        let head = self.library.head()?;
        if head == *followed && !insist {
            return Ok(());
        }
        let serving = self.current();
        for entry in self
            .engine
            .servable(&head)
            .take_while(|entry| entry.id() != serving.version())
        {
            match self.library.load(entry) {
                Ok(snapshot) => {
                    self.current.store(Arc::new(snapshot));
                    self.announce();
                    break;
                }
                Err(outage) if outage.is_retryable() => return Err(outage),
                Err(error) => tracing::warn!("knowledge {}: {error}", self.library.name()),
            }
        }
        self.earlier
            .lock()
            .take_if(|snapshot| insist || head.entry(snapshot.version()).is_none());
        if head != *followed {
            *followed = head;
            self.remember(&followed)?;
        }
        Ok(())
    }

    fn remember(&self, head: &Head) -> Result<()> {
        if !self.library.is_shared() {
            return Ok(());
        }
        Folder(self.library.home.clone()).put(SEEN_HEAD.to_owned(), encode(head))?;
        self.library.tidy().or_else(|error| {
            if error.is_retryable() {
                Ok(())
            } else {
                Err(error)
            }
        })
    }

    fn announce(&self) {
        let (name, current) = (self.library.name(), self.current());
        let summary = current.summary();
        tracing::info!(
            "knowledge {name}: serving {} ({} documents, {} chunks)",
            summary.id,
            summary.documents,
            summary.chunks
        );
    }

    pub(crate) fn note_build(&self, error: Option<String>) {
        let (name, mut last) = (self.library.name(), self.build_error.lock());
        if let Some(error) = error.as_ref().filter(|&error| last.as_ref() != Some(error)) {
            tracing::error!(
                "knowledge {name}: the last good version still serves, because {error}"
            );
        }
        *last = error;
    }

    /// Why the last build did not produce a version that serves.
    pub fn build_error(&self) -> Option<String> {
        self.build_error.lock().clone()
    }

    /// What an operator should know, for `check`.
    pub fn warnings(&self) -> Vec<String> {
        let (current, library) = (self.current(), &self.library);
        let (summary, notes) = (current.summary(), current.notes());
        let mut warnings = Vec::from_iter(
            self.build_error()
                .map(|error| format!("an older version serves: {error}")),
        );
        if self.followed.lock().held {
            warnings.push(format!(
                "a rollback holds version {}; `kb release` ends it",
                summary.id
            ));
        }
        if notes.unreadable_chunks * 20 > summary.chunks {
            warnings.push(format!(
                "{} of {} chunks are in Chinese or another script that {} does not read, so only keywords find them; \
                 set `embedder: {MULTILINGUAL_MODEL}`",
                notes.unreadable_chunks,
                summary.chunks,
                self.engine.embedder.name()
            ));
        }
        if summary.chunks == 0 && !library.config.sources.is_empty() {
            warnings.push("the sources hold no text".to_owned());
        }
        if notes.incoherent_chunks * 20 > summary.chunks {
            warnings.push(format!(
                "{} chunks look incoherent; `kb build` lists them",
                notes.incoherent_chunks
            ));
        }
        if !summary.multi_tenant
            && library
                .config
                .sources
                .iter()
                .any(|source| source.0.tenant.is_some())
        {
            warnings.push(
                "a source names a tenant, but the config has no `tenants`, so everyone sees it"
                    .to_owned(),
            );
        }
        let ignored = library
            .list_sources()
            .map(|listing| listing.ignored)
            .unwrap_or_default();
        for (what, names) in [
            ("files are not documents and were left out", &ignored),
            ("documents hold no text", &notes.empty),
        ] {
            if !names.is_empty() {
                let more = if names.len() > 5 { ", …" } else { "" };
                warnings.push(format!(
                    "{} {what}: {}{more}",
                    names.len(),
                    names[..names.len().min(5)].join(", ")
                ));
            }
        }
        warnings.extend(
            library
                .config
                .checks
                .failures(&current, None)
                .unwrap_or_else(|error| vec![error.to_string()]),
        );
        warnings
    }
}

impl std::fmt::Debug for KnowledgeBase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KnowledgeBase")
            .field("name", &self.library.name())
            .finish_non_exhaustive()
    }
}

/// The head, the version to serve, and why that is not the sources' own.
fn start(library: &Library, before: &Head) -> Result<(Head, Snapshot, Option<String>)> {
    let engine = library.engine()?;
    let could_serve = engine.servable(before).any(|entry| engine.can_serve(entry));
    let build = || match library.config.only_follows() {
        true => Ok(()),
        false => library.sync(
            true,
            if could_serve {
                SHORT_PATIENCE
            } else {
                PATIENCE
            },
        ),
    };
    let build_error = match build() {
        Err(error) if !could_serve => return Err(error),
        built => built.err().map(|error| error.to_string()),
    };
    let head = library.head()?;
    match first_loadable(library, &head) {
        Ok(snapshot) => Ok((head, snapshot, build_error)),
        // Nothing is left to fall back on, so the damaged version is built again now.
        Err(Error::Damaged { .. }) if !library.config.only_follows() => {
            build()?;
            let head = library.head()?;
            first_loadable(library, &head).map(|snapshot| (head, snapshot, None))
        }
        Err(error) => Err(error),
    }
}

fn first_loadable(library: &Library, head: &Head) -> Result<Snapshot> {
    let mut first_error = None;
    for entry in library.engine()?.servable(head) {
        match library.load(entry) {
            Ok(snapshot) => return Ok(snapshot),
            Err(error) => drop(first_error.get_or_insert(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| {
        Error::Unavailable(format!(
            "no version of `{}` is published yet",
            library.name()
        ))
    }))
}
