//! Everything that adds or removes documents and versions.

mod build;
mod corpus;
mod erase;
mod indexer;
mod lock;
mod vector_cache;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use signalbox_ingest::{DocKey, Source};

pub use self::build::Built;
use self::build::build_version;
use self::corpus::Inputs;
use self::lock::WriterLock;
pub use self::writes::Upsert;
use self::writes::Writes;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::head::{Head, VersionEntry};
use crate::metrics;
use crate::store::{self, Folder, Store};

/// How long a command waits for another build of the same knowledge base.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_hours(1);
/// Holds the fingerprint of the inputs at the last build and the id of the version that they gave,
/// so that a restart need not read them again.
const LAST_READ_KEY: &str = "last-read.json";

/// What [`Writer::sync`] does if the inputs are unchanged, but their version failed its checks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfRejected {
    Fail,
    /// The checks may have changed since, as after a restart.
    CheckAgain,
}

pub(crate) struct Writer {
    catalog: Arc<Catalog>,
    writes: Writes,
    local_state: Folder,
}

impl Writer {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self {
            writes: Writes::new(catalog.store.clone(), catalog.spec.site.multi_tenant),
            local_state: Folder::new(&catalog.spec.local_dir),
            catalog,
        }
    }

    pub fn upsert(&self, upserts: Vec<Upsert>, labels: &Source) -> Result<Vec<DocKey>> {
        self.writes.upsert(upserts, labels)
    }

    pub fn delete(&self, key: &DocKey) -> Result<()> {
        let key = key.scoped(self.catalog.spec.site.multi_tenant);
        if !self.writes.contains(&key)? && !self.is_in_any_version(&key)? {
            return Err(Error::NotFound(format!("there is no document {key}")));
        }
        self.writes.delete(key)
    }

    fn is_in_any_version(&self, key: &DocKey) -> Result<bool> {
        let head = self.catalog.head()?;
        Ok(head.versions.iter().rev().any(|entry| {
            match self.catalog.versions_dir.fetch(entry) {
                Ok(version) => version.contains(key),
                // A version that cannot be read might hold it.
                Err(_) => true,
            }
        }))
    }

    pub fn erase(&self, key: &DocKey) -> Result<()> {
        let key = key.scoped(self.catalog.spec.site.multi_tenant);
        self.delete(&key)?;
        erase::request(&self.catalog, &key)?;
        let lock = WriterLock::acquire(&self.catalog, LOCK_TIMEOUT)?;
        erase::apply_pending(&self.catalog, &lock)
    }

    pub fn build(&self) -> Result<Built> {
        self.build_within(LOCK_TIMEOUT)
    }

    /// Builds only if an input has changed, which it tells without reading any. A version that
    /// fails its checks is an error. A replica that only follows does nothing.
    pub fn sync(&self, if_rejected: IfRejected, lock_timeout: Duration) -> Result<()> {
        if self.catalog.spec.is_follower() {
            return Ok(());
        }
        let inputs = Inputs::list(&self.catalog, &self.writes)?;
        let head = self.catalog.head()?;
        if let Some(entry) = self.up_to_date_version(&inputs, &head)?
            && !erase::is_pending(&self.catalog)?
            && (entry.passed_checks() || if_rejected == IfRejected::Fail)
        {
            return entry.ensure_passed();
        }
        // The build lists the inputs again under its lock.
        drop(inputs);
        self.build_within(lock_timeout)?.accepted()
    }

    /// The latest version, if it is on this machine and was built from exactly these inputs.
    fn up_to_date_version<'h>(
        &self,
        inputs: &Inputs,
        head: &'h Head,
    ) -> Result<Option<&'h VersionEntry>> {
        let Some(object) = self.local_state.get(LAST_READ_KEY)? else {
            return Ok(None);
        };
        let Ok((fingerprint, id)) = store::decode::<(String, String)>(LAST_READ_KEY, &object.bytes)
        else {
            return Ok(None);
        };
        if fingerprint != inputs.fingerprint || !head.is_latest(&id) {
            return Ok(None);
        }
        Ok(head
            .entry(&id)
            .filter(|entry| self.catalog.versions_dir.has_local_copy(entry)))
    }

    fn build_within(&self, lock_timeout: Duration) -> Result<Built> {
        let name = &self.catalog.spec.name;
        if self.catalog.spec.is_follower() {
            return Err(Error::Invalid(format!(
                "`{name}` has `follow: true` here, so it builds nothing"
            )));
        }
        let lock = WriterLock::acquire(&self.catalog, lock_timeout)?;
        erase::apply_pending(&self.catalog, &lock)?;
        let published = lock.publish(|head| {
            // The inputs are listed after the head is read, so a version that wins the swap holds
            // every write that any other did.
            let inputs = Inputs::list(&self.catalog, &self.writes)?;
            let built = build_version(&self.catalog, &self.writes, &inputs, head)?;
            Ok((built, inputs.fingerprint))
        });
        let (built, fingerprint) =
            published.inspect_err(|_| metrics::count_build(name, "failed"))?;
        let last_read = store::encode(&(fingerprint, built.version.id()));
        self.local_state.put(LAST_READ_KEY, last_read)?;
        Ok(built)
    }
}
