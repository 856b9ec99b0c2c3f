//! Turns a manifest and its chunks into a [`Bundle`], one small step at a time, while the last good one keeps serving.

use std::sync::Arc;

use serde::Deserialize;
use signalbox_protocol::VERSION;
use signalbox_protocol::bundle::{MAX_CHUNK_BYTES, MAX_CHUNKS_A_PART, Manifest, Part, digest};

use super::{Bundle, BundleError, Loaded};
use crate::tokens::Counter;

/// What the loader must be given next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need<'l> {
    /// Nothing is being loaded.
    Manifest,
    /// The chunk with this digest.
    Chunk(&'l str),
}

/// Holds the current bundle and any that is on its way. After an error it needs a manifest again.
#[derive(Default)]
pub struct Loader {
    current: Option<Arc<Bundle>>,
    /// The parts of the current bundle and of the one on its way, which need not be fetched again.
    parts: Vec<(Part, Loaded)>,
    arriving: Option<Arriving>,
}

struct Arriving {
    manifest: Manifest,
    /// The part that is being fetched, and what has come of it.
    part: Part,
    chunks: usize,
    content: Vec<u8>,
}

impl Loader {
    /// The last good bundle.
    pub fn current(&self) -> Option<&Arc<Bundle>> {
        self.current.as_ref()
    }

    /// What to fetch next.
    pub fn need(&self) -> Need<'_> {
        let chunk = self.arriving.as_ref().and_then(|arriving| arriving.part.chunks.get(arriving.chunks));
        chunk.map_or(Need::Manifest, |digest| Need::Chunk(digest))
    }

    /// Gives up on the bundle that is on its way.
    pub fn abandon(&mut self) {
        self.arriving = None;
    }

    /// Takes what [`Self::need`] asked for. One call loads one part at most.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<(), BundleError> {
        let Some(mut arriving) = self.arriving.take() else { return self.advance(read_manifest(bytes)?) };
        if bytes.len() > MAX_CHUNK_BYTES || arriving.part.chunks.get(arriving.chunks) != Some(&digest(bytes)) {
            return Err(BundleError::Digest);
        }
        arriving.content.extend_from_slice(bytes);
        arriving.chunks = arriving.chunks.saturating_add(1);
        if arriving.chunks < arriving.part.chunks.len() {
            self.arriving = Some(arriving);
            return Ok(());
        }
        let Arriving { manifest, part, content, .. } = arriving;
        let loaded =
            Loaded::load(part.kind, &content).map_err(|error| BundleError::Part(part.kind, error.to_string()))?;
        self.parts.push((part, loaded));
        self.advance(manifest)
    }

    fn advance(&mut self, manifest: Manifest) -> Result<(), BundleError> {
        // The current bundle holds on to its own parts.
        self.parts.retain(|(part, _)| manifest.parts.contains(part));
        let loaded =
            |wanted: &Part| self.parts.iter().find(|(part, _)| part == wanted).map(|(_, loaded)| loaded.clone());
        if let Some(part) = manifest.parts.iter().find(|part| loaded(part).is_none()).cloned() {
            self.arriving = Some(Arriving { manifest, part, chunks: 0, content: Vec::new() });
            return Ok(());
        }
        let parts = manifest.parts.iter().filter_map(loaded).collect();
        let estimator =
            self.current.as_ref().map_or_else(|| Arc::new(Counter::estimator()), |old| old.estimator.clone());
        self.current = Some(Arc::new(Bundle::assemble(manifest.id, parts, estimator)?));
        Ok(())
    }
}

fn read_manifest(json: &[u8]) -> Result<Manifest, BundleError> {
    /// All that another version's manifest is sure to have.
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let malformed = |error: serde_json::Error| BundleError::Manifest(error.to_string());
    match serde_json::from_slice::<Versioned>(json).map_err(malformed)?.version {
        VERSION => {}
        other => return Err(BundleError::Version(other)),
    }
    let manifest: Manifest = serde_json::from_slice(json).map_err(malformed)?;
    // These go into paths and headers, where Envoy would trap on a control character.
    let is_digest = |name: &String| (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_sound =
        |part: &Part| (1..=MAX_CHUNKS_A_PART).contains(&part.chunks.len()) && part.chunks.iter().all(is_digest);
    if !is_digest(&manifest.id) || !manifest.parts.iter().all(is_sound) {
        return Err(BundleError::Manifest("an id or a list of chunks is out of bounds".into()));
    }
    Ok(manifest)
}
