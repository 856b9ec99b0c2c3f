//! Rewrites every kept version without the documents that were erased.
//!
//! A request is stored first and deleted last, so the next build finishes an interrupted erasure.

use signalbox_ingest::DocKey;

use super::lock::WriterLock;
use super::writes::object_key;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::head::{Head, VersionEntry};
use crate::store::{decode, encode};
use crate::version::{Version, VersionWriter};

/// The folder of erasures that have not yet reached every kept version.
const ERASURES: &str = "erasures";

pub fn request(catalog: &Catalog, key: &DocKey) -> Result<()> {
    catalog.store.put(&object_key(ERASURES, key), encode(key))
}

pub fn is_pending(catalog: &Catalog) -> Result<bool> {
    Ok(!catalog.store.list(ERASURES)?.is_empty())
}

/// Needs no source and no embedding, so neither a broken file nor an absent model server can hold
/// it up.
pub fn apply_pending(catalog: &Catalog, lock: &WriterLock) -> Result<()> {
    let requests = catalog.store.list_keys(ERASURES)?;
    if requests.is_empty() {
        return Ok(());
    }
    let mut erased = Vec::new();
    for bytes in catalog.store.get_all(&requests)?.into_iter().flatten() {
        erased.push(decode(ERASURES, &bytes)?);
    }
    lock.publish(|head| erase_from_all(catalog, head, &erased))?;
    for key in &requests {
        catalog.store.delete(key)?;
    }
    tracing::debug!(
        documents = erased.len(),
        "knowledge {}: erased",
        catalog.spec.name
    );
    Ok(())
}

fn erase_from_all(catalog: &Catalog, head: &mut Head, erased: &[DocKey]) -> Result<()> {
    for entry in head.versions.clone() {
        let version = match catalog.versions_dir.fetch(&entry) {
            Ok(version) => version,
            // It cannot be rewritten, and it might hold an erased document.
            Err(Error::Damaged { .. }) => {
                head.remove(entry.id());
                continue;
            }
            Err(error) => return Err(error),
        };
        // A version from before there were tenants knows the document by its id alone.
        let multi_tenant = entry.summary.multi_tenant;
        let erased: Vec<_> = erased.iter().map(|key| key.scoped(multi_tenant)).collect();
        if erased.iter().any(|key| version.contains(key)) {
            head.replace(entry.id(), rewrite_without(catalog, &version, &erased)?);
        }
    }
    Ok(())
}

fn rewrite_without(
    catalog: &Catalog,
    version: &Version,
    erased: &[DocKey],
) -> Result<VersionEntry> {
    let old = &version.files.entry;
    let vectors = version.files.vectors()?;
    let mut writer = VersionWriter::create(
        catalog.versions_dir.create()?,
        old.summary.clone(),
        &catalog.models.get()?.embedder,
    )?;
    for document in version.documents() {
        let document = document?;
        if erased.contains(&document.key) {
            continue;
        }
        let rows = document.rows.clone();
        let chunks = rows
            .clone()
            .map(|row| Ok(version.chunk(row)?.chunk))
            .collect::<Result<_>>()?;
        writer.add(document, chunks, &vectors.gather(rows))?;
    }
    Ok(VersionEntry {
        built_at: old.built_at,
        failures: old.failures.clone(),
        ..writer.finish()?
    })
}
