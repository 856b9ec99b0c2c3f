//! Turns a manifest and its chunks into a [`Bundle`], one small step at a time, while the last good
//! one keeps serving.

use std::sync::Arc;

use serde::Deserialize;
use signalbox_protocol::VERSION;
use signalbox_protocol::bundle::{
    MAX_CHUNK_BYTES, MAX_CHUNKS_A_PART, Manifest, Offer, Part, Seed, digest,
};

use super::{Bundle, BundleError, Loaded};
use crate::tokens::Counter;

/// How many polls in a row must find an older bundle before it is taken: the replicas with the
/// newer one are gone.
const POLLS_BEFORE_GOING_BACK: u32 = 60;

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
    /// The [`Offer::since`] of the current bundle, and of the one on its way.
    since: u64,
    arriving_since: u64,
    /// Older offers since a replica last served the current bundle.
    older_offers: u32,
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
        let chunk = self
            .arriving
            .as_ref()
            .and_then(|arriving| arriving.part.chunks.get(arriving.chunks));
        chunk.map_or(Need::Manifest, |digest| Need::Chunk(digest))
    }

    /// Gives up on the bundle that is on its way.
    pub fn abandon(&mut self) {
        self.arriving = None;
    }

    /// Notes that a replica still serves the current bundle.
    pub fn confirm(&mut self) {
        self.older_offers = 0;
    }

    /// Loads a whole [`Seed`], which any offer then replaces.
    pub fn load_seed(&mut self, seed: &[u8]) -> Result<(), BundleError> {
        let Seed { manifest, chunks } =
            postcard::from_bytes(seed).map_err(|error| BundleError::Manifest(error.to_string()))?;
        self.abandon();
        self.receive(manifest)?;
        while let Need::Chunk(digest) = self.need() {
            self.receive(chunks.get(digest).copied().unwrap_or_default())?;
        }
        Ok(())
    }

    /// Takes what [`Self::need`] asked for. One call loads one part at most.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<(), BundleError> {
        let Some(mut arriving) = self.arriving.take() else {
            return self.consider(read_offer(bytes)?);
        };
        if bytes.len() > MAX_CHUNK_BYTES
            || arriving.part.chunks.get(arriving.chunks) != Some(&digest(bytes))
        {
            return Err(BundleError::Digest);
        }
        arriving.content.extend_from_slice(bytes);
        arriving.chunks = arriving.chunks.saturating_add(1);
        if arriving.chunks < arriving.part.chunks.len() {
            self.arriving = Some(arriving);
            return Ok(());
        }
        let Arriving {
            manifest,
            part,
            content,
            ..
        } = arriving;
        let loaded = Loaded::load(part.kind, &content)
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
        self.arriving_since = since;
        self.advance(manifest)
    }

    fn advance(&mut self, manifest: Manifest) -> Result<(), BundleError> {
        // The current bundle holds on to its own parts.
        self.parts.retain(|(part, _)| manifest.parts.contains(part));
        let loaded = |wanted: &Part| {
            self.parts
                .iter()
                .find(|(part, _)| part == wanted)
                .map(|(_, loaded)| loaded.clone())
        };
        if let Some(part) = manifest
            .parts
            .iter()
            .find(|part| loaded(part).is_none())
            .cloned()
        {
            self.arriving = Some(Arriving {
                manifest,
                part,
                chunks: 0,
                content: Vec::new(),
            });
            return Ok(());
        }
        let parts = manifest.parts.iter().filter_map(loaded).collect();
        let estimator = self.current.as_ref().map_or_else(
            || Arc::new(Counter::estimator()),
            |old| old.estimator.clone(),
        );
        self.current = Some(Arc::new(Bundle::assemble(manifest.id, parts, estimator)?));
        (self.since, self.older_offers) = (self.arriving_since, 0);
        Ok(())
    }
}

fn read_offer(json: &[u8]) -> Result<Offer, BundleError> {
    /// All that another version's manifest is sure to have.
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let malformed = |error: serde_json::Error| BundleError::Manifest(error.to_string());
    match serde_json::from_slice::<Versioned>(json)
        .map_err(malformed)?
        .version
    {
        VERSION => {}
        other => return Err(BundleError::Version(other)),
    }
    let Offer { since, manifest } = serde_json::from_slice(json).map_err(malformed)?;
    // These go into paths and headers, where Envoy would trap on a control character.
    let is_digest = |name: &String| {
        (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let is_sound = |part: &Part| {
        (1..=MAX_CHUNKS_A_PART).contains(&part.chunks.len()) && part.chunks.iter().all(is_digest)
    };
    if !is_digest(&manifest.id) || !manifest.parts.iter().all(is_sound) {
        return Err(BundleError::Manifest(
            "an id or a list of chunks is out of bounds".into(),
        ));
    }
    Ok(Offer { since, manifest })
}
