//! The one mutable record of a knowledge base: which versions are kept, and which of them serves.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// What a version holds, and what it was built with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// Sixteen hex digits, derived from the documents and the settings.
    pub id: String,
    /// How many documents it holds.
    pub documents: usize,
    /// How many chunks it holds.
    pub chunks: usize,
    /// How many documents its sources held, before anything was written or deleted over HTTP.
    pub source_documents: usize,
    /// The hash of the config's `sources`.
    pub sources: String,
    /// The hash of every setting that shapes chunks and vectors.
    pub settings: String,
    /// The embedder's fingerprint.
    pub embedder: String,
    /// The length of its vectors.
    pub dimensions: usize,
    /// Whether its documents are scoped to tenants.
    pub multi_tenant: bool,
}

/// A kept version.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct VersionEntry {
    /// What it holds.
    #[serde(flatten)]
    pub summary: Summary,
    /// The checksum of its manifest, which lists the checksum of every other file.
    #[serde(rename = "seal")]
    pub checksum: String,
    /// When it was built.
    pub built_at: Timestamp,
    /// The checks that it failed. Promoting it by hand clears them.
    pub failures: Vec<String>,
}

impl VersionEntry {
    /// The version's id.
    pub fn id(&self) -> &str {
        &self.summary.id
    }

    pub(crate) fn passed_checks(&self) -> bool {
        self.failures.is_empty()
    }

    /// An error if it failed a check.
    pub(crate) fn ensure_passed(&self) -> Result<()> {
        self.passed_checks().ok_or_else(|| Error::Rejected {
            version: self.id().to_owned(),
            failures: self.failures.clone(),
        })
    }

    /// Two builds of one version may differ in their bytes, so each has a folder of its own.
    pub(crate) fn folder_name(&self) -> String {
        format!("{}-{}", self.summary.id, self.checksum)
    }
}

/// Which versions are kept, and which of them serves.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// Counts changes.
    pub revision: u64,
    /// The version that serves.
    pub current: Option<String>,
    /// The version that the sources gave when they were last read.
    pub latest: Option<String>,
    /// Whether a rollback keeps new versions from serving.
    pub held: bool,
    /// Whether an operator chose the current version.
    pub pinned: bool,
    /// The kept versions, oldest first.
    pub versions: Vec<VersionEntry>,
}

impl Head {
    pub(crate) fn entry(&self, id: &str) -> Option<&VersionEntry> {
        self.versions.iter().find(|entry| entry.id() == id)
    }

    fn entry_mut(&mut self, id: &str) -> Option<&mut VersionEntry> {
        self.versions.iter_mut().find(|entry| entry.id() == id)
    }

    pub(crate) fn is_current(&self, id: &str) -> bool {
        self.current.as_deref() == Some(id)
    }

    pub(crate) fn is_latest(&self, id: &str) -> bool {
        self.latest.as_deref() == Some(id)
    }

    /// The only kept version whose id starts with `prefix`.
    pub fn find(&self, prefix: &str) -> Result<&VersionEntry> {
        let mut matches = self
            .versions
            .iter()
            .filter(|entry| entry.id().starts_with(prefix));
        let Some(entry) = matches.next() else {
            return Err(Error::NotFound(format!(
                "no kept version is named `{prefix}`; `kb list` shows them"
            )));
        };
        if matches.next().is_some() {
            return Err(Error::Invalid(format!(
                "several versions start with `{prefix}`"
            )));
        }
        Ok(entry)
    }

    /// The current version, then those before it that passed their checks, newest first.
    pub fn serving_order(&self) -> impl Iterator<Item = &VersionEntry> {
        self.versions
            .iter()
            .rev()
            .skip_while(|entry| !self.is_current(entry.id()))
            .filter(|entry| entry.passed_checks())
    }

    /// The id of the version that would serve in place of the current one.
    fn previous_id(&self) -> Option<String> {
        self.serving_order()
            .nth(1)
            .map(|entry| entry.id().to_owned())
    }

    /// Records the version that the sources give, promotes it if it may serve, and drops versions
    /// beyond `keep`.
    pub(crate) fn record(&mut self, entry: VersionEntry, keep: usize) {
        let id = entry.id().to_owned();
        // A version that was promoted by hand stays until the sources really change.
        let is_unchanged =
            self.is_latest(&id) && self.entry(&id).is_some_and(VersionEntry::passed_checks);
        let keeps_current = self.current.is_some() && (is_unchanged || self.held);
        if entry.passed_checks() && !keeps_current {
            self.current = Some(id.clone());
            self.pinned = false;
        }
        self.versions.retain(|kept| kept.id() != id);
        self.versions.push(entry);
        self.latest = Some(id);
        while self.versions.len() > keep
            && let Some(position) = self.next_to_drop()
        {
            self.versions.remove(position);
        }
    }

    /// The position of the oldest version that is not in use. Failed builds go first, so that a run
    /// of them cannot push out every version worth rolling back to.
    fn next_to_drop(&self) -> Option<usize> {
        self.versions
            .iter()
            .enumerate()
            .filter(|(_, entry)| !self.is_current(entry.id()) && !self.is_latest(entry.id()))
            .min_by_key(|(_, entry)| entry.passed_checks())
            .map(|(position, _)| position)
    }

    pub(crate) fn promote(&mut self, prefix: &str) -> Result<()> {
        let id = self.find(prefix)?.id().to_owned();
        if let Some(entry) = self.entry_mut(&id) {
            entry.failures.clear();
        }
        self.current = Some(id);
        self.pinned = true;
        Ok(())
    }

    pub(crate) fn roll_back(&mut self, to: Option<&str>) -> Result<()> {
        let previous = self.previous_id();
        let Some(to) = to.or(previous.as_deref()) else {
            return Err(Error::NotFound("no earlier version is kept".to_owned()));
        };
        self.promote(to)?;
        self.held = true;
        Ok(())
    }

    pub(crate) fn release(&mut self) {
        if self.held
            && let Some(newest) = self.versions.iter().rfind(|entry| entry.passed_checks())
        {
            self.current = Some(newest.id().to_owned());
            self.pinned = false;
        }
        self.held = false;
    }

    /// Drops version `id`. If it served, the one before it does.
    pub(crate) fn remove(&mut self, id: &str) {
        if self.is_current(id) {
            self.current = self.previous_id();
        }
        if self.is_latest(id) {
            self.latest = None;
        }
        self.versions.retain(|entry| entry.id() != id);
    }

    /// Puts `new` in the place of version `id`.
    pub(crate) fn replace(&mut self, id: &str, new: VersionEntry) {
        let Some(position) = self.versions.iter().position(|entry| entry.id() == id) else {
            return;
        };
        if self.is_current(id) {
            self.current = Some(new.id().to_owned());
        }
        if self.is_latest(id) {
            self.latest = Some(new.id().to_owned());
        }
        match self.entry_mut(new.id()) {
            // Two versions that differed only in an erased document become one, which may serve if
            // either could.
            Some(duplicate) => {
                if new.passed_checks() {
                    duplicate.failures.clear();
                }
                self.versions.remove(position);
            }
            None => self.versions[position] = new,
        }
    }
}
