//! Finds the first version to serve.

use std::sync::Arc;
use std::time::Duration;

use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::head::Head;
use crate::reader::Reader;
use crate::writer::{IfRejected, LOCK_TIMEOUT, Writer};

/// How long opening waits for another's build when there is a version that could serve meanwhile.
const SHORT_LOCK_TIMEOUT: Duration = Duration::from_secs(10);

pub fn open_reader(catalog: &Arc<Catalog>, writer: &Writer) -> Result<Reader> {
    // A model that cannot be loaded is reported first, and never as a storage outage.
    catalog.models.get()?;
    match catalog.head() {
        Ok(head) => build_and_open(catalog, writer, &head),
        Err(outage @ Error::Unavailable(_)) => open_local_copy(catalog, outage),
        Err(error) => Err(error),
    }
}

fn build_and_open(catalog: &Arc<Catalog>, writer: &Writer, before: &Head) -> Result<Reader> {
    let models = catalog.models.get()?;
    let has_fallback = catalog
        .servable(before)?
        .any(|entry| models.can_search(entry));
    let lock_timeout = if has_fallback {
        SHORT_LOCK_TIMEOUT
    } else {
        LOCK_TIMEOUT
    };
    let mut build = match writer.sync(IfRejected::CheckAgain, lock_timeout) {
        Err(error) if !has_fallback => return Err(error),
        result => result,
    };
    let mut head = catalog.head()?;
    let snapshot = match catalog.load_best(&head) {
        // Nothing is left to fall back on, so the damaged version is built again at once.
        Err(Error::Damaged { .. }) if !catalog.spec.is_follower() => {
            writer.sync(IfRejected::CheckAgain, lock_timeout)?;
            build = Ok(());
            head = catalog.head()?;
            catalog.load_best(&head)?
        }
        result => result?,
    };
    let reader = Reader::new(catalog.clone(), head, snapshot)?;
    reader.record_build(&build);
    Ok(reader)
}

/// Serves what this machine last saw, while shared storage is down.
fn open_local_copy(catalog: &Arc<Catalog>, outage: Error) -> Result<Reader> {
    let head = Reader::last_seen_head(catalog)?;
    let Ok(snapshot) = catalog.load_best(&head) else {
        return Err(outage);
    };
    let reader = Reader::new(catalog.clone(), head, snapshot)?;
    reader.record_build(&Err(outage));
    Ok(reader)
}
