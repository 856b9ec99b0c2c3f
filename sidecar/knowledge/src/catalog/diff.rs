//! Compares the documents of two versions.

use std::collections::BTreeMap;

use serde::Serialize;
use signalbox_ingest::{Digest, DocKey};

use crate::error::Result;
use crate::version::Version;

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

impl Diff {
    pub(super) fn between(from: &Version, to: &Version) -> Result<Self> {
        let mut unmatched = document_hashes(from)?;
        let mut added = Vec::new();
        let mut changed = Vec::new();
        for (key, hash) in document_hashes(to)? {
            match unmatched.remove(&key) {
                None => added.push(key),
                Some(old_hash) if old_hash != hash => changed.push(key),
                Some(_) => {}
            }
        }
        Ok(Self {
            from: from.summary().id.clone(),
            to: to.summary().id.clone(),
            added,
            removed: unmatched.into_keys().collect(),
            changed,
            settings_changed: from.summary().settings != to.summary().settings,
        })
    }
}

fn document_hashes(version: &Version) -> Result<BTreeMap<DocKey, Digest>> {
    let mut hashes = BTreeMap::new();
    for document in version.documents() {
        let document = document?;
        hashes.insert(document.key, document.hash);
    }
    Ok(hashes)
}
