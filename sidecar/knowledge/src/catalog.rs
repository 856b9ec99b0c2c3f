//! Reads and changes the head, and opens the versions that it lists.

mod diff;
mod versions_dir;

use std::sync::Arc;

pub use self::diff::Diff;
pub(crate) use self::versions_dir::VersionsDir;
use crate::error::{Error, Result};
use crate::feedback::UnansweredQueue;
use crate::head::{Head, VersionEntry};
use crate::models::LazyModels;
use crate::snapshot::Snapshot;
use crate::spec::Spec;
use crate::store::{self, Store, Tag};

const HEAD_KEY: &str = "head.json";
/// How often a change to the head is tried, if other writers keep getting there first.
const MAX_UPDATE_ATTEMPTS: usize = 10;

/// The kept versions of one knowledge base. The reader and the writer share it.
pub(crate) struct Catalog {
    pub spec: Arc<Spec>,
    pub store: Arc<dyn Store>,
    pub versions_dir: VersionsDir,
    pub models: LazyModels,
    /// Where each snapshot puts the queries that it cannot answer.
    unanswered: Arc<UnansweredQueue>,
}

impl Catalog {
    pub fn new(spec: Arc<Spec>, store: Arc<dyn Store>, unanswered: Arc<UnansweredQueue>) -> Self {
        let shared_store = spec.has_shared_storage().then(|| store.clone());
        Self {
            versions_dir: VersionsDir::new(spec.clone(), shared_store),
            models: LazyModels::new(spec.clone()),
            spec,
            store,
            unanswered,
        }
    }

    pub fn head(&self) -> Result<Head> {
        let (head, _) = self.head_with_tag()?;
        Ok(head)
    }

    fn head_with_tag(&self) -> Result<(Head, Option<Tag>)> {
        match self.store.get(HEAD_KEY)? {
            Some(object) => Ok((store::decode(HEAD_KEY, &object.bytes)?, Some(object.tag))),
            None => Ok((Head::default(), None)),
        }
    }

    /// Applies `change` to the head, starting again whenever another writer gets there first.
    pub fn update<T>(&self, mut change: impl FnMut(&mut Head) -> Result<T>) -> Result<(Head, T)> {
        for _ in 0..MAX_UPDATE_ATTEMPTS {
            let (before, tag) = self.head_with_tag()?;
            let mut head = before.clone();
            let outcome = change(&mut head)?;
            if head == before {
                return Ok((head, outcome));
            }
            head.revision += 1;
            if self
                .store
                .compare_and_swap(HEAD_KEY, store::encode(&head), tag.as_ref())?
            {
                return Ok((head, outcome));
            }
            tracing::debug!(
                "knowledge {}: another writer changed the head first",
                self.spec.name
            );
        }
        Err(Error::Unavailable(
            "the head keeps changing under this update".to_owned(),
        ))
    }

    /// Changes which version serves, unless that version cannot be loaded.
    pub fn switch_version(&self, change: impl Fn(&mut Head) -> Result<()>) -> Result<Head> {
        let (head, ()) = self.update(|head| {
            change(head)?;
            if let Some(entry) = head.serving_order().next() {
                self.load(entry)?;
            }
            Ok(())
        })?;
        Ok(head)
    }

    /// Verifies a version and opens it for searching.
    pub fn load(&self, entry: &VersionEntry) -> Result<Snapshot> {
        let models = self.models.get()?;
        if !models.can_search(entry) {
            return Err(Error::Invalid(format!(
                "version {} was built with another embedder or another use of tenants",
                entry.id()
            )));
        }
        let version = self.versions_dir.fetch(entry)?;
        Snapshot::open(
            &self.spec.name,
            version,
            models.clone(),
            self.unanswered.clone(),
        )
    }

    /// The versions that this process would serve, best first. What another config builds under the
    /// same name is passed over, unless an operator chose it or this replica only follows.
    pub fn servable<'h>(&self, head: &'h Head) -> Result<impl Iterator<Item = &'h VersionEntry>> {
        let models = self.models.get()?;
        Ok(head.serving_order().filter(move |entry| {
            let is_pinned = head.pinned && head.is_current(entry.id());
            models.matches_config(entry) || is_pinned || self.spec.is_follower()
        }))
    }

    /// Loads the best servable version that can be loaded, or fails with the best one's error.
    pub fn load_best(&self, head: &Head) -> Result<Snapshot> {
        let mut first_error = None;
        for entry in self.servable(head)? {
            match self.load(entry) {
                Ok(snapshot) => return Ok(snapshot),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| {
            Error::Unavailable(format!(
                "no version of `{}` is published yet",
                self.spec.name
            ))
        }))
    }

    /// Deletes this machine's copies of versions that others have dropped.
    pub fn remove_dropped_versions(&self) -> Result<()> {
        // A build in progress holds the lock, and removes them itself.
        let Some(_lock) = self.versions_dir.try_lock()? else {
            return Ok(());
        };
        self.versions_dir.retain(&self.head()?)
    }

    /// Compares two kept versions: by default the one before `to`, and the newest.
    pub fn diff(&self, from: Option<&str>, to: Option<&str>) -> Result<Diff> {
        let head = self.head()?;
        let to = match to {
            Some(prefix) => head.find(prefix)?,
            None => head.versions.last().ok_or_else(nothing_to_compare)?,
        };
        let from = match from {
            Some(prefix) => head.find(prefix)?,
            None => {
                let earlier = head.versions.iter().take_while(|entry| *entry != to);
                earlier.last().ok_or_else(nothing_to_compare)?
            }
        };
        Diff::between(
            &self.versions_dir.fetch(from)?,
            &self.versions_dir.fetch(to)?,
        )
    }
}

fn nothing_to_compare() -> Error {
    Error::NotFound("there is no earlier version to compare with".to_owned())
}
