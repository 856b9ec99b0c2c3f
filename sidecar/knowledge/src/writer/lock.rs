//! The right to add and remove versions.

use std::fs::File;
use std::time::Duration;

use signalbox_runtime::Progress;

use crate::catalog::Catalog;
use crate::error::Result;
use crate::head::Head;
use crate::store::Lease;

/// Keeps out this machine's other writers and, with shared storage, other replicas'.
pub struct WriterLock<'a> {
    catalog: &'a Catalog,
    _lease: Option<Lease>,
    _local_lock: File,
}

impl<'a> WriterLock<'a> {
    pub fn acquire(catalog: &'a Catalog, timeout: Duration) -> Result<Self> {
        let name = &catalog.spec.name;
        let _progress = Progress::spinner(format!("knowledge {name}: waiting for another build"));
        let local_lock = catalog.versions_dir.lock(timeout)?;
        let lease = if catalog.spec.has_shared_storage() {
            Some(Lease::acquire(catalog.store.clone(), timeout)?)
        } else {
            None
        };
        Ok(Self {
            catalog,
            _lease: lease,
            _local_lock: local_lock,
        })
    }

    /// Changes the head in a way that may add or drop versions: new ones are uploaded first, and
    /// dropped ones are deleted after. `change` runs again if another writer gets there first.
    pub fn publish<T>(&self, mut change: impl FnMut(&mut Head) -> Result<T>) -> Result<T> {
        let versions_dir = &self.catalog.versions_dir;
        versions_dir.remove_leftovers()?;
        let mut earlier_uploads = Vec::new();
        let (head, outcome) = self.catalog.update(|head| {
            let before = head.clone();
            let outcome = change(head)?;
            earlier_uploads = if *head == before {
                Vec::new()
            } else {
                versions_dir.upload_added(&before, head)?
            };
            Ok(outcome)
        })?;
        // Whoever uploaded one of these read the head before this swap, and so cannot publish it
        // after.
        versions_dir.delete_uploads(&earlier_uploads, &head)?;
        versions_dir.retain(&head)?;
        Ok(outcome)
    }
}
