//! Turns a manifest and its chunks into a [`Bundle`], one small step at a time, while the last good
//! one keeps serving.

use std::sync::Arc;

use serde::Deserialize;
use signalbox_protocol::VERSION;
use signalbox_protocol::bundle::{
    MAX_CHUNK_BYTES, MAX_CHUNKS_A_PART, Manifest, Offer, Part, Seed, digest,
};

use super::{Bundle, BundleError, LoadedPart};
use crate::tokens::Counter;

/// How many polls in a row must find an older bundle before it is taken: the replicas with the
/// newer one are gone.
const POLLS_BEFORE_GOING_BACK: u32 = 60;
const MAX_DIGEST_CHARS: usize = 64;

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
    parts: Vec<(Part, LoadedPart)>,
    download: Option<Download>,
    /// The [`Offer::since`] of the current bundle, and of the one on its way.
    since: u64,
    download_since: u64,
    /// Older offers since a replica last served the current bundle.
    older_offers: u32,
}

/// A bundle that is on its way.
struct Download {
    manifest: Manifest,
    /// The part that is being fetched, and what has come of it.
    part: Part,
    chunks_received: usize,
    content: Vec<u8>,
}

impl Download {
    fn next_digest(&self) -> Option<&str> {
        self.part
            .chunks
            .get(self.chunks_received)
            .map(String::as_str)
    }
}

impl Loader {
    /// The last good bundle.
    pub fn current(&self) -> Option<&Arc<Bundle>> {
        self.current.as_ref()
    }

    /// What to fetch next.
    pub fn need(&self) -> Need<'_> {
        let digest = self.download.as_ref().and_then(Download::next_digest);
        digest.map_or(Need::Manifest, Need::Chunk)
    }

    /// Gives up on the bundle that is on its way.
    pub fn abandon(&mut self) {
        self.download = None;
    }

    /// Notes that a replica still serves the current bundle.
    pub fn confirm(&mut self) {
        self.older_offers = 0;
    }

    /// Loads a whole [`Seed`], which any offer then replaces.
    pub fn load_seed(&mut self, seed: &[u8]) -> Result<(), BundleError> {
        let Seed { manifest, chunks } = postcard::from_bytes(seed).map_err(malformed)?;
        self.abandon();
        self.receive(manifest)?;
        while let Need::Chunk(digest) = self.need() {
            self.receive(chunks.get(digest).copied().unwrap_or_default())?;
        }
        Ok(())
    }

    /// Takes what [`Self::need`] asked for. One call loads one part at most.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<(), BundleError> {
        let Some(mut download) = self.download.take() else {
            return self.consider(read_offer(bytes)?);
        };
        if bytes.len() > MAX_CHUNK_BYTES || download.next_digest() != Some(&digest(bytes)) {
            return Err(BundleError::Digest);
        }
        download.content.extend_from_slice(bytes);
        download.chunks_received = download.chunks_received.saturating_add(1);
        if download.next_digest().is_some() {
            self.download = Some(download);
            return Ok(());
        }
        let Download {
            manifest,
            part,
            content,
            ..
        } = download;
        let loaded = LoadedPart::load(part.kind, &content)
            .map_err(|error| BundleError::Part(part.kind, error.to_string()))?;
        self.parts.push((part, loaded));
        self.advance(manifest)
    }

    /// During a rollout, polls reach old and new replicas in turn. Following each would swap
    /// bundles every second.
    fn consider(&mut self, Offer { since, manifest }: Offer) -> Result<(), BundleError> {
        if since < self.since && self.older_offers < POLLS_BEFORE_GOING_BACK {
            self.older_offers = self.older_offers.saturating_add(1);
            return Ok(());
        }
        self.download_since = since;
        self.advance(manifest)
    }

    /// Starts on the first part of `manifest` that is missing, or else makes it the current bundle.
    fn advance(&mut self, manifest: Manifest) -> Result<(), BundleError> {
        // The current bundle holds on to its own parts.
        self.parts.retain(|(part, _)| manifest.parts.contains(part));
        let mut parts = Vec::new();
        for part in &manifest.parts {
            let Some((_, loaded)) = self.parts.iter().find(|(known, _)| known == part) else {
                self.download = Some(Download {
                    part: part.clone(),
                    chunks_received: 0,
                    content: Vec::new(),
                    manifest,
                });
                return Ok(());
            };
            parts.push(loaded.clone());
        }
        let estimator = match &self.current {
            Some(previous) => Arc::clone(&previous.estimator),
            None => Arc::new(Counter::estimator()),
        };
        self.current = Some(Arc::new(Bundle::assemble(manifest.id, parts, estimator)?));
        self.since = self.download_since;
        self.older_offers = 0;
        Ok(())
    }
}

/// All that another version's manifest is sure to have.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

fn read_offer(json: &[u8]) -> Result<Offer, BundleError> {
    let Versioned { version } = serde_json::from_slice(json).map_err(malformed)?;
    if version != VERSION {
        return Err(BundleError::Version(version));
    }
    let offer: Offer = serde_json::from_slice(json).map_err(malformed)?;
    if !is_digest(&offer.manifest.id) || !offer.manifest.parts.iter().all(has_valid_chunks) {
        return Err(malformed("an id or a list of chunks is out of bounds"));
    }
    Ok(offer)
}

fn has_valid_chunks(part: &Part) -> bool {
    (1..=MAX_CHUNKS_A_PART).contains(&part.chunks.len())
        && part.chunks.iter().all(|chunk| is_digest(chunk))
}

/// Digests go into paths and headers, where Envoy would trap on a control character.
fn is_digest(name: &str) -> bool {
    (1..=MAX_DIGEST_CHARS).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn malformed(cause: impl ToString) -> BundleError {
    BundleError::Manifest(cause.to_string())
}
