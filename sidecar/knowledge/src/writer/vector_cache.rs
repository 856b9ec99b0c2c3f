//! The vectors of kept versions, by the hash of their text, for a build to reuse.

use std::collections::HashMap;

use signalbox_ingest::{Digest, digest};
use signalbox_search::Vectors;

use crate::catalog::VersionsDir;
use crate::error::Result;
use crate::head::Head;
use crate::version::VersionFiles;

#[derive(Default)]
pub struct VectorCache {
    versions: Vec<Vectors>,
    locations: HashMap<Digest, Location>,
}

struct Location {
    version: usize,
    row: u32,
}

impl VectorCache {
    /// Reads this machine's versions that the embedder with this fingerprint made. The newest is
    /// downloaded, so that a new replica embeds only what changed.
    pub fn load(versions_dir: &VersionsDir, head: &Head, embedder: &str) -> Self {
        let mut cache = Self::default();
        let newest_first = head.versions.iter().rev();
        let compatible = newest_first.filter(|entry| entry.summary.embedder == embedder);
        for (age, entry) in compatible.enumerate() {
            let files = if age == 0 && !versions_dir.has_local_copy(entry) {
                versions_dir.fetch(entry).map(|version| version.files)
            } else {
                versions_dir.open_files(entry)
            };
            // A version that cannot be read costs only the time to embed again.
            if let Err(error) = files.and_then(|files| cache.add(&files)) {
                tracing::debug!(%error, "not reusing the vectors of version {}", entry.id());
            }
        }
        cache
    }

    fn add(&mut self, files: &VersionFiles) -> Result<()> {
        let (text_hashes, vectors) = files.embeddings()?;
        let version = self.versions.len();
        for (row, hash) in (0..).zip(text_hashes) {
            self.locations
                .entry(hash)
                .or_insert(Location { version, row });
        }
        self.versions.push(vectors);
        Ok(())
    }

    pub fn get(&self, text: &str) -> Option<Vec<f32>> {
        let location = self.locations.get(&digest(&text))?;
        Some(self.versions[location.version].gather([location.row]))
    }
}
