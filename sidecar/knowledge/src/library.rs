//! What an operator does with a knowledge base, whether or not it serves.

use std::sync::Arc;

use signalbox_ingest::{DocKey, Source};

use crate::catalog::{Catalog, Diff};
use crate::config::{KnowledgeConfig, Site};
use crate::error::{Error, Result};
use crate::feedback::{FeedbackLog, Report, UnansweredQueue};
use crate::head::Head;
use crate::snapshot::Snapshot;
use crate::spec::Spec;
use crate::store;
use crate::writer::{Built, Upsert, Writer};

/// Every version of one knowledge base. Any number of processes may open the same one.
pub struct Library {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) writer: Arc<Writer>,
    pub(crate) feedback: Arc<FeedbackLog>,
}

impl Library {
    /// Checks the config. It loads no model and no version, and builds nothing.
    pub fn open(name: &str, config: &KnowledgeConfig, site: &Site) -> Result<Self> {
        let spec = Arc::new(Spec::new(name, config, site)?);
        let store = store::open(&spec)?;
        let unanswered = Arc::new(UnansweredQueue::new(config.record_unanswered));
        let catalog = Arc::new(Catalog::new(spec, store.clone(), unanswered.clone()));
        Ok(Self {
            writer: Arc::new(Writer::new(catalog.clone())),
            feedback: Arc::new(FeedbackLog::new(store, unanswered)),
            catalog,
        })
    }

    /// The knowledge base's name.
    pub fn name(&self) -> &str {
        &self.catalog.spec.name
    }

    /// Which versions are kept, and which serves.
    pub fn head(&self) -> Result<Head> {
        self.catalog.head()
    }

    /// Opens a kept version, by default the current one.
    pub fn snapshot(&self, version: Option<&str>) -> Result<Snapshot> {
        let head = self.head()?;
        let Some(version) = version.or(head.current.as_deref()) else {
            let name = self.name();
            return Err(Error::NotFound(format!(
                "`{name}` has no version yet; run `kb build`"
            )));
        };
        self.catalog.load(head.find(version)?)
    }

    /// Compares two kept versions: by default the one before `to`, and the newest.
    pub fn diff(&self, from: Option<&str>, to: Option<&str>) -> Result<Diff> {
        self.catalog.diff(from, to)
    }

    /// Makes a kept version serve, even one that failed its checks, until the sources next change.
    pub fn promote(&self, version: &str) -> Result<Head> {
        self.catalog.switch_version(|head| head.promote(version))
    }

    /// Makes an earlier version serve, by default the one before the current, and holds it until
    /// released.
    pub fn roll_back(&self, to: Option<&str>) -> Result<Head> {
        self.catalog.switch_version(|head| head.roll_back(to))
    }

    /// Ends a rollback's hold, so that the newest version that passed its checks serves.
    pub fn release(&self) -> Result<Head> {
        self.catalog.switch_version(|head| {
            head.release();
            Ok(())
        })
    }

    /// Reads the sources, builds their version unless it is kept already, checks it, and promotes
    /// it if it passes.
    pub fn build(&self) -> Result<Built> {
        self.writer.build()
    }

    /// Stores documents durably, or none of them if any is wrong. The next build takes them in.
    ///
    /// `labels` applies as a source's would, so its tenant binds every document. Its path is not
    /// used.
    pub fn upsert(&self, upserts: Vec<Upsert>, labels: &Source) -> Result<Vec<DocKey>> {
        self.writer.upsert(upserts, labels)
    }

    /// Durably leaves a document out of the next build and all later ones, even if a source holds
    /// it, until it is written again. Kept versions still have it.
    pub fn delete(&self, key: &DocKey) -> Result<()> {
        self.writer.delete(key)
    }

    /// Deletes a document and removes it from every kept version, whatever holds or checks say.
    /// Those versions get new ids. If this is interrupted, the next build finishes it.
    pub fn erase(&self, key: &DocKey) -> Result<()> {
        self.writer.erase(key)
    }

    /// The documents behind wrong answers, and the queries that found nothing.
    pub fn report(&self) -> Result<Report> {
        self.feedback.report(&self.catalog.models)
    }
}
