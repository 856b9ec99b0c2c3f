//! A bundle as the sidecar serves it.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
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
    pub(crate) fn new(contents: impl IntoIterator<Item = (PartKind, Vec<u8>)>) -> Self {
        let mut chunks = HashMap::new();
        let mut split = |(kind, content): (PartKind, Vec<u8>)| {
            let content = Bytes::from(content);
            let digests = content.chunks(MAX_CHUNK_BYTES).map(|chunk| {
                let name = digest(chunk);
                chunks.insert(name.clone(), content.slice_ref(chunk));
                name
            });
            Part {
                kind,
                chunks: digests.collect(),
            }
        };
        let parts: Vec<Part> = contents.into_iter().map(&mut split).collect();
        let id = digest(
            parts
                .iter()
                .flat_map(|part| part.chunks.iter().map(String::as_str))
                .collect::<String>()
                .as_bytes(),
        );
        let manifest = serde_json::json!(Manifest {
            version: VERSION,
            id: id.clone(),
            parts
        })
        .to_string()
        .into();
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
