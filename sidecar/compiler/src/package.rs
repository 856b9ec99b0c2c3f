//! A bundle as the sidecar serves it.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;
use signalbox_core::bundle::{Bundle, BundleError, Loader, Need};
use signalbox_protocol::VERSION;
use signalbox_protocol::bundle::{MAX_CHUNK_BYTES, Manifest, Part, PartKind, digest};

/// A manifest and the chunks that it lists.
#[derive(Debug, Clone)]
pub struct Package {
    /// Derived from the content.
    pub id: String,
    /// The manifest, as JSON.
    pub manifest: Bytes,
    /// The chunks, by digest.
    pub chunks: HashMap<String, Bytes>,
}

impl Package {
    /// Splits each part into chunks. The order of `contents` decides the id.
    pub(crate) fn new(contents: Vec<(PartKind, Vec<u8>)>) -> Self {
        let mut chunks = HashMap::new();
        let mut parts = Vec::new();
        let mut all_digests = String::new();
        for (kind, content) in contents {
            let content = Bytes::from(content);
            let mut digests = Vec::new();
            for chunk in content.chunks(MAX_CHUNK_BYTES) {
                let chunk_digest = digest(chunk);
                all_digests.push_str(&chunk_digest);
                chunks.insert(chunk_digest.clone(), content.slice_ref(chunk));
                digests.push(chunk_digest);
            }
            parts.push(Part {
                kind,
                chunks: digests,
            });
        }
        let id = digest(all_digests.as_bytes());
        let manifest = Manifest {
            version: VERSION,
            id: id.clone(),
            parts,
        };
        let manifest = Bytes::from(json!(manifest).to_string());
        Self {
            id,
            manifest,
            chunks,
        }
    }

    /// Loads the bundle exactly as a filter does, so that one that a filter would refuse is never
    /// served.
    pub fn load(&self, loader: &mut Loader) -> Result<Arc<Bundle>, BundleError> {
        loader.abandon();
        loader.receive(&self.manifest)?;
        while let Need::Chunk(digest) = loader.need() {
            let chunk = self.chunks.get(digest).ok_or(BundleError::Digest)?;
            loader.receive(chunk)?;
        }
        loader.current().cloned().ok_or(BundleError::Digest)
    }
}
