//! Every version of one knowledge base, and what an operator does with them.

mod build;
mod corpus;
mod erase;
mod shelf;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::Serialize;

pub use self::build::Built;
pub(crate) use self::build::PATIENCE;
use crate::document::Digest;
use crate::engine::Engine;
use crate::store::{self, Folder, Store, Tag};
use crate::writes::WriteCache;
use crate::{DocKey, Error, Head, KnowledgeConfig, Result, Site, Snapshot, VersionEntry};

const HEAD: &str = "head.json";
/// How often a change to the head is tried again after losing to another.
const ATTEMPTS: usize = 10;

/// Every version of one knowledge base. Any number of processes may open the same one.
pub struct Library {
    name: String,
    pub(crate) config: KnowledgeConfig,
    pub(crate) site: Site,
    pub(crate) engine: OnceLock<Arc<Engine>>,
    /// This machine's folder. Without shared storage, it is also the store.
    pub(crate) home: PathBuf,
    pub(crate) store: Arc<dyn Store>,
    writes: Mutex<WriteCache>,
}

/// How two versions differ.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Diff {
    /// The first version.
    pub from: String,
    /// The second version.
    pub to: String,
    /// Documents that only the second has.
    pub added: Vec<DocKey>,
    /// Documents that only the first has.
    pub removed: Vec<DocKey>,
    /// Documents whose content differs.
    pub changed: Vec<DocKey>,
    /// Whether the embedder or chunk size differs.
    pub settings_changed: bool,
}

impl Library {
    /// Checks the config. It loads no model and no version, and builds nothing.
    pub fn open(name: &str, config: &KnowledgeConfig, site: &Site) -> Result<Self> {
        let invalid = |fault: String| Err(Error::Invalid(fault));
        if name.is_empty()
            || name.starts_with('.')
            || !name
                .chars()
                .all(|c| c.is_alphanumeric() || "-_.".contains(c))
        {
            return invalid(format!(
                "a knowledge base's name may hold letters, digits, `-`, `_` and `.`, unlike `{name}`"
            ));
        } else if config.keep < 2 {
            return invalid(
                "`keep` must be at least 2, so that there is a version to fall back on".to_owned(),
            );
        } else if !(0.0..=1.0).contains(&config.checks.min_document_ratio) {
            return invalid("`min_document_ratio` must be between 0 and 1".to_owned());
        }
        let home = site.state_dir.join("knowledge").join(name);
        let store = match &config.storage {
            Some(storage) => store::shared(storage, name, &site.base_dir)?,
            None => Arc::new(Folder(home.clone())),
        };
        let (name, config, site) = (name.to_owned(), config.clone(), site.clone());
        Ok(Self {
            name,
            config,
            site,
            engine: OnceLock::new(),
            home,
            store,
            writes: Mutex::default(),
        })
    }

    /// The knowledge base's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Loads the models at first use, so that listing and comparing versions need none.
    pub(crate) fn engine(&self) -> Result<&Arc<Engine>> {
        if let Some(engine) = self.engine.get() {
            return Ok(engine);
        }
        let engine = Engine::load(&self.name, &self.config, &self.site)?;
        Ok(self.engine.get_or_init(|| Arc::new(engine)))
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.config.storage.is_some()
    }

    /// Which versions are kept, and which serves.
    pub fn head(&self) -> Result<Head> {
        Ok(self.tagged_head()?.0)
    }

    fn tagged_head(&self) -> Result<(Head, Option<Tag>)> {
        let (bytes, tag) = self.store.get(HEAD)?.unzip();
        Ok((
            bytes.map_or_else(|| Ok(Head::default()), |bytes| store::decode(HEAD, &bytes))?,
            tag,
        ))
    }

    /// Applies `change` to the head, starting again whenever another writer gets there first.
    fn update<T>(&self, mut change: impl FnMut(&mut Head) -> Result<T>) -> Result<(Head, T)> {
        for _ in 0..ATTEMPTS {
            let (before, tag) = self.tagged_head()?;
            let mut head = before.clone();
            let outcome = change(&mut head)?;
            if head == before {
                return Ok((head, outcome));
            }
            head.revision += 1;
            if self.store.swap(HEAD, store::encode(&head), tag.as_ref())? {
                return Ok((head, outcome));
            }
        }
        Err(Error::Unavailable(
            "the head keeps changing under this update".to_owned(),
        ))
    }

    /// Makes a kept version serve, even one that failed its checks, until the sources next change.
    pub fn promote(&self, version: &str) -> Result<Head> {
        self.switch(|head| head.promote(version))
    }

    /// Makes an earlier version serve, by default the one before the current, and holds it until
    /// released.
    pub fn roll_back(&self, to: Option<&str>) -> Result<Head> {
        self.switch(|head| head.roll_back(to))
    }

    /// Ends a rollback's hold, so that the newest version that passed its checks serves.
    pub fn release(&self) -> Result<Head> {
        self.switch(|head| {
            head.release();
            Ok(())
        })
    }

    fn switch(&self, change: impl Fn(&mut Head) -> Result<()>) -> Result<Head> {
        let checked = |head: &mut Head| {
            change(head)?;
            head.serving_order()
                .next()
                .map(|entry| self.load(entry))
                .transpose()
        };
        Ok(self.update(checked)?.0)
    }

    /// Opens a kept version, by default the current one.
    pub fn snapshot(&self, version: Option<&str>) -> Result<Snapshot> {
        let head = self.head()?;
        let none = || {
            Error::NotFound(format!(
                "`{}` has no version yet; run `kb build`",
                self.name()
            ))
        };
        self.load(head.find(version.or(head.current.as_deref()).ok_or_else(none)?)?)
    }

    pub(crate) fn load(&self, entry: &VersionEntry) -> Result<Snapshot> {
        let engine = self.engine()?;
        if !engine.can_serve(entry) {
            let id = entry.id();
            return Err(Error::Invalid(format!(
                "version {id} was built with another embedder or another use of tenants"
            )));
        }
        Snapshot::open(engine.clone(), self.fetch(entry)?)
    }

    /// Compares two kept versions: by default the one before `to`, and the newest.
    pub fn diff(&self, from: Option<&str>, to: Option<&str>) -> Result<Diff> {
        let head = self.head()?;
        let too_few = || Error::NotFound("there is no earlier version to compare with".to_owned());
        let to = to.map_or_else(
            || head.versions.last().ok_or_else(too_few),
            |to| head.find(to),
        )?;
        let before = || {
            head.versions
                .iter()
                .take_while(|entry| *entry != to)
                .last()
                .ok_or_else(too_few)
        };
        let from = from.map_or_else(before, |from| head.find(from))?;
        let hashes = |entry| -> Result<BTreeMap<DocKey, Digest>> {
            self.fetch(entry)?
                .documents()
                .map(|document| document.map(|document| (document.key, document.hash)))
                .collect()
        };
        let (mut old, mut diff) = (hashes(from)?, Diff::default());
        for (key, hash) in hashes(to)? {
            match old.remove(&key) {
                None => diff.added.push(key),
                Some(old_hash) if old_hash != hash => diff.changed.push(key),
                Some(_) => {}
            }
        }
        let settings_changed = from.summary.settings != to.summary.settings;
        Ok(Diff {
            from: from.id().to_owned(),
            to: to.id().to_owned(),
            removed: old.into_keys().collect(),
            settings_changed,
            ..diff
        })
    }
}
