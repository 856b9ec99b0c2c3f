//! Rewrites every kept version without the documents that were erased.

use signalbox_search::HybridIndex;

use super::shelf::Turn;
use super::{Library, PATIENCE};
use crate::store::{decode, encode};
use crate::version::{Version, Writer};
use crate::writes::object_key;
use crate::{DocKey, Error, Result, VersionEntry};

/// Erasures that have not yet reached every kept version.
pub(super) const ERASURES: &str = "erasures";

impl Library {
    /// Deletes a document and removes it from every kept version, whatever holds or checks say.
    /// Those versions get new ids. If this is interrupted, the next build finishes it.
    pub fn erase(&self, key: &DocKey) -> Result<()> {
        let key = key.scoped(self.site.multi_tenant);
        self.delete(&key)?;
        self.store.put(object_key(ERASURES, &key), encode(&key))?;
        self.purge(&self.turn(PATIENCE)?)
    }

    /// Needs no source and no embedding, so neither a broken file nor an absent model server can
    /// hold it up.
    pub(super) fn purge(&self, turn: &Turn) -> Result<()> {
        let requests = self.store.list(ERASURES)?;
        let requests: Vec<&str> = requests.iter().map(|(key, _)| key.as_str()).collect();
        if requests.is_empty() {
            return Ok(());
        }
        let contents = self.store.get_all(&requests)?.into_iter().flatten();
        let erased = contents
            .map(|bytes| decode(ERASURES, &bytes))
            .collect::<Result<Vec<DocKey>>>()?;
        self.publish(turn, |head| {
            for entry in head.versions.clone() {
                // A version from before there were tenants knows the document by its id alone.
                let erased: Vec<_> = erased
                    .iter()
                    .map(|key| key.scoped(entry.summary.multi_tenant))
                    .collect();
                match self.fetch(&entry) {
                    Ok(version) if !erased.iter().any(|key| version.holds(key)) => {}
                    Ok(version) => head.replace(entry.id(), Some(self.rewrite(&version, &erased)?)),
                    Err(Error::Damaged { .. }) => head.replace(entry.id(), None),
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })?;
        requests
            .into_iter()
            .try_for_each(|key| self.store.delete(key))
    }

    fn rewrite(&self, version: &Version, erased: &[DocKey]) -> Result<VersionEntry> {
        let old = &version.sealed.entry;
        let vectors = HybridIndex::stored_vectors(&version.sealed.folder, old.summary.dimensions)?;
        let mut writer = Writer::create(
            &self.shelf()?,
            old.summary.clone(),
            &self.engine()?.embedder,
        )?;
        for document in version.documents() {
            let document = document?;
            if !erased.contains(&document.key) {
                let chunks = document
                    .rows
                    .clone()
                    .map(|row| Ok(version.chunk(row)?.1))
                    .collect::<Result<_>>()?;
                let vectors = vectors.gather(document.rows.clone());
                writer.add(document, chunks, &vectors)?;
            }
        }
        Ok(VersionEntry {
            built_at: old.built_at,
            failures: old.failures.clone(),
            ..writer.finish()?
        })
    }
}
