//! A knowledge base that serves: a library, a reader and the threads that drive them.

mod startup;
mod warnings;

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::config::{KnowledgeConfig, Site};
use crate::error::{Error, Result};
use crate::feedback::Feedback;
use crate::library::Library;
use crate::metrics;
use crate::query::RetrievalOptions;
use crate::reader::{Reader, Reload};
use crate::snapshot::Snapshot;
use crate::watch::Watcher;
use crate::writer::{IfRejected, LOCK_TIMEOUT};

/// A knowledge base that serves.
pub struct KnowledgeBase {
    library: Library,
    reader: Arc<Reader>,
    watcher: OnceLock<Watcher>,
}

impl KnowledgeBase {
    /// Loads the version that the sources give, building it first if need be.
    ///
    /// If that build fails under an unchanged config, the last good version serves and
    /// [`warnings`](Self::warnings) says why, so that one bad file cannot keep a restarted sidecar
    /// down.
    pub fn open(name: &str, config: &KnowledgeConfig, site: &Site) -> Result<Arc<Self>> {
        let library = Library::open(name, config, site)?;
        let reader = startup::open_reader(&library.catalog, &library.writer)?;
        Ok(Arc::new(Self {
            library,
            reader: Arc::new(reader),
            watcher: OnceLock::new(),
        }))
    }

    /// Its versions, and the operations on them. After one, [`follow`](Self::follow) makes it show
    /// at once.
    pub fn library(&self) -> &Library {
        &self.library
    }

    /// The version that serves. Hold it for a whole request.
    pub fn current(&self) -> Arc<Snapshot> {
        self.reader.current()
    }

    /// A version that is still kept, which may have to be loaded.
    pub fn at(&self, version: &str) -> Option<Arc<Snapshot>> {
        self.reader.at(version)
    }

    /// Whether a route's options can be met.
    pub fn validate(&self, options: &RetrievalOptions) -> Result<()> {
        options.validate(self.library.catalog.spec.config.reranker.is_some())
    }

    /// Starts following the head and rebuilding when sources change, until the base is dropped.
    pub fn watch(&self) {
        self.watcher.get_or_init(|| {
            Watcher::spawn(&self.reader, &self.library.writer, &self.library.feedback)
        });
    }

    /// Asks the watcher for a build soon, as after a write.
    pub fn nudge(&self) {
        if let Some(watcher) = self.watcher.get() {
            watcher.request_build();
        }
    }

    /// Builds now if any input has changed, and swaps in whatever should then serve.
    pub fn refresh(&self) -> Result<()> {
        let build = self.library.writer.sync(IfRejected::Fail, LOCK_TIMEOUT);
        self.reader.record_build(&build);
        self.follow()?;
        build
    }

    /// Builds what has been written, and returns the version that then serves it. There is none
    /// while a rollback holds, or on a replica that only follows.
    pub fn catch_up(&self) -> Result<Option<String>> {
        self.refresh()?;
        if self.library.catalog.spec.is_follower() {
            return Ok(None);
        }
        let current = self.current();
        Ok(self
            .reader
            .head()
            .latest
            .filter(|latest| latest == current.version()))
    }

    /// Swaps in the version that the head names or, if that one is damaged, the newest good one
    /// before it.
    pub fn follow(&self) -> Result<()> {
        self.reader.reload(Reload::Always)
    }

    /// Why the last build did not produce a version that serves.
    pub fn build_error(&self) -> Option<String> {
        self.reader.build_error()
    }

    /// What an operator should know, for `check`.
    pub fn warnings(&self) -> Vec<String> {
        warnings::collect(&self.reader)
    }

    /// A setting that would serve these documents better, though nothing is wrong.
    pub fn hint(&self) -> Option<String> {
        warnings::embedder_hint(&self.current())
    }

    /// Stores feedback durably, and returns the documents that it concerns.
    pub fn record_feedback(&self, feedback: Feedback) -> Result<Vec<String>> {
        feedback.validate()?;
        let doc_ids = self.cited_documents(&feedback)?;
        let rating = feedback.rating;
        self.library.feedback.append(feedback, doc_ids.clone())?;
        metrics::FEEDBACK
            .with_label_values(&[self.library.name(), rating.as_str()])
            .inc();
        Ok(doc_ids)
    }

    fn cited_documents(&self, feedback: &Feedback) -> Result<Vec<String>> {
        let version = &feedback.version;
        // Chunk ids are stable, so the current version usually knows those of a dropped one.
        let snapshot = self.at(version).unwrap_or_else(|| self.current());
        let mut doc_ids = Vec::new();
        for chunk_id in &feedback.sources {
            let Some(hit) = snapshot.chunk(chunk_id, feedback.tenant.as_deref())? else {
                return Err(Error::NotFound(format!(
                    "no chunk `{chunk_id}` is kept of version {version}"
                )));
            };
            if !doc_ids.contains(&hit.doc_id) {
                doc_ids.push(hit.doc_id);
            }
        }
        Ok(doc_ids)
    }
}

impl fmt::Debug for KnowledgeBase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KnowledgeBase")
            .field("name", &self.library.name())
            .finish_non_exhaustive()
    }
}
