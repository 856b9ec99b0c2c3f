//! A compiled config: a small manifest, and the content-addressed chunks that it lists.

use serde::{Deserialize, Serialize};

/// Where the filter polls for the [`Manifest`], with the id of the bundle that it runs in
/// `If-None-Match`.
pub const MANIFEST_PATH: &str = "/v1/filter/bundle";
/// Followed by a chunk's [`digest`].
pub const CHUNK_PATH: &str = "/v1/filter/chunks/";
/// The most that one chunk holds, well under what Envoy buffers for a callout.
pub const MAX_CHUNK_BYTES: usize = 8 << 20;
/// The most chunks that one part may have, so that no manifest can exhaust a VM's memory.
pub const MAX_CHUNKS_A_PART: usize = 16;

/// Names `content`.
pub fn digest(content: &[u8]) -> String {
    blake3::hash(content).to_hex().chars().take(32).collect()
}

/// What a bundle consists of. Sent as JSON, so that any filter can read `version`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The sidecar's [`crate::VERSION`].
    pub version: u32,
    /// Derived from the content, so replicas with one config agree on it.
    pub id: String,
    /// Tokenizers stand in the order in which the policy numbers them.
    pub parts: Vec<Part>,
}

/// One piece of a bundle, which the filter loads again only when it has changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// What the part holds.
    pub kind: PartKind,
    /// The digests of the chunks that, joined, are its content.
    pub chunks: Vec<String>,
}

/// What a [`Part`] holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartKind {
    /// A [`crate::policy::Policy`].
    Policy,
    /// The glossary and the other rewrites.
    Rewriter,
    /// Intent rules and signals.
    Rules,
    /// The classifier's weights.
    Model,
    /// A [`crate::tokens::Vocabulary`].
    Tokenizer,
}

/// A manifest as one replica serves it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// Since when the replica has served it, in milliseconds from 1970. Among replicas that
    /// disagree, the latest wins.
    #[serde(default)]
    pub since: u64,
    /// What is offered.
    #[serde(flatten)]
    pub manifest: Manifest,
}

/// In the filter's module, this stands before the address and the length of a [`Seed`], each in
/// four bytes.
pub const SEED_MARKER: [u8; 16] = *b"signalbox:seed:1";

/// A whole bundle inside the filter's module, in postcard's encoding.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Seed<'a> {
    /// The [`Manifest`], as JSON.
    pub manifest: &'a [u8],
    /// Its chunks, by digest.
    #[serde(borrow)]
    pub chunks: std::collections::BTreeMap<&'a str, &'a [u8]>,
}
