//! The one mutable record of a knowledge base: which versions are kept, and which of them serves.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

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
    pub seal: String,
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

    /// An error if it failed a check.
    pub(crate) fn accepted(&self) -> Result<()> {
        let rejected = || Error::Rejected {
            version: self.id().to_owned(),
            failures: self.failures.clone(),
        };
        self.failures.is_empty().ok_or_else(rejected)
    }

    /// Two builds of one version may differ in their bytes, so each has a folder of its own.
    pub(crate) fn folder(&self) -> String {
        format!("{}-{}", self.summary.id, self.seal)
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

    /// The only kept version whose id starts with `prefix`.
    pub fn find(&self, prefix: &str) -> Result<&VersionEntry> {
        match self
            .versions
            .iter()
            .filter(|entry| entry.id().starts_with(prefix))
            .collect::<Vec<_>>()[..]
        {
            [entry] => Ok(entry),
            [] => Err(Error::NotFound(format!(
                "no kept version is named `{prefix}`; `kb list` shows them"
            ))),
            _ => Err(Error::Invalid(format!(
                "several versions start with `{prefix}`"
            ))),
        }
    }

    /// The current version, then those before it that passed their checks, newest first.
    pub fn serving_order(&self) -> impl Iterator<Item = &VersionEntry> {
        let newest_first = self.versions.iter().rev();
        let from_current =
            newest_first.skip_while(|entry| Some(entry.id()) != self.current.as_deref());
        from_current.filter(|entry| entry.failures.is_empty())
    }

    /// Notes what the sources now give, promotes it if it may serve, and forgets versions beyond
    /// `keep`.
    pub(crate) fn record(&mut self, entry: VersionEntry, keep: usize) {
        let id = Some(entry.id().to_owned());
        let known = self.entry(entry.id());
        // A version that was promoted by hand stays until the sources really change.
        let is_news = self.latest != id
            || self.current.is_none()
            || known.is_none_or(|known| !known.failures.is_empty());
        if is_news && entry.failures.is_empty() && !(self.held && self.current.is_some()) {
            (self.current, self.pinned) = (id.clone(), false);
        }
        self.versions.retain(|kept| kept.id() != entry.id());
        self.versions.push(entry);
        self.latest = id;
        while self.versions.len() > keep {
            let in_use = |id: &str| {
                [&self.current, &self.latest]
                    .iter()
                    .any(|used| used.as_deref() == Some(id))
            };
            let spare = self
                .versions
                .iter()
                .enumerate()
                .filter(|(_, entry)| !in_use(entry.id()));
            // Failed builds go first, so that a run of them cannot push out every version worth
            // rolling back to.
            let Some((oldest, _)) = spare.min_by_key(|(_, entry)| entry.failures.is_empty()) else {
                break;
            };
            self.versions.remove(oldest);
        }
    }

    pub(crate) fn promote(&mut self, prefix: &str) -> Result<()> {
        let id = self.find(prefix)?.id().to_owned();
        self.versions
            .iter_mut()
            .filter(|entry| entry.id() == id)
            .for_each(|entry| entry.failures.clear());
        (self.current, self.pinned) = (Some(id), true);
        Ok(())
    }

    pub(crate) fn roll_back(&mut self, to: Option<&str>) -> Result<()> {
        let previous = self
            .serving_order()
            .nth(1)
            .map(|entry| entry.id().to_owned());
        let to = to
            .or(previous.as_deref())
            .ok_or_else(|| Error::NotFound("no earlier version is kept".to_owned()))?;
        self.promote(to)?;
        self.held = true;
        Ok(())
    }

    pub(crate) fn release(&mut self) {
        let newest_good = self
            .versions
            .iter()
            .rfind(|entry| entry.failures.is_empty())
            .filter(|_| self.held);
        if let Some(entry) = newest_good {
            (self.current, self.pinned) = (Some(entry.id().to_owned()), false);
        }
        self.held = false;
    }

    /// Puts `with` in the place of version `id`, or drops that version.
    pub(crate) fn replace(&mut self, id: &str, with: Option<VersionEntry>) {
        let Some(at) = self.versions.iter().position(|entry| entry.id() == id) else {
            return;
        };
        let new_id = with.as_ref().map(|entry| entry.id().to_owned());
        if self.current.as_deref() == Some(id) {
            self.current = new_id.clone().or_else(|| {
                self.serving_order()
                    .nth(1)
                    .map(|entry| entry.id().to_owned())
            });
        }
        if self.latest.as_deref() == Some(id) {
            self.latest = new_id;
        }
        // Two versions that differed only in an erased document are now one, which serves if either
        // could.
        match with.as_ref().and_then(|new| {
            self.versions
                .iter_mut()
                .find(|entry| entry.id() == new.id())
        }) {
            Some(twin) => {
                twin.failures
                    .retain(|_| with.as_ref().is_some_and(|new| !new.failures.is_empty()));
                self.versions.remove(at);
            }
            None => drop(self.versions.splice(at..=at, with)),
        }
    }
}
