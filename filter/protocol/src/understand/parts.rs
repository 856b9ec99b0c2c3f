//! The three bundle parts: rewriter, rules and model.
//!
//! Whatever grows with a glossary or a vocabulary is a [`Blob`] that is searched as it lies, so
//! loading is one copy.

use std::fmt;

use serde::de::{DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Why a part was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    /// It is another kind of part, or from another release.
    #[error("the part is not in this release's format")]
    Format,
    /// Its content is damaged.
    #[error("the part is damaged: {0}")]
    Damaged(String),
}

/// A part's encoding.
pub trait Part: Serialize + DeserializeOwned {
    /// The first bytes: the kind of part and its format's version.
    const FORMAT: [u8; 4];

    /// The part's bytes.
    fn encode(&self) -> Vec<u8> {
        // Only a sequence of unknown length fails to encode, and no part has one.
        postcard::to_extend(self, Self::FORMAT.to_vec()).unwrap_or_default()
    }

    /// The part in `bytes`.
    fn decode(bytes: &[u8]) -> Result<Self, LoadError> {
        let body = bytes.strip_prefix(&Self::FORMAT).ok_or(LoadError::Format)?;
        postcard::from_bytes(body).map_err(|error| LoadError::Damaged(error.to_string()))
    }
}

/// Bytes that are encoded in one piece.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Blob(pub Vec<u8>);

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;

        impl Visitor<'_> for Bytes {
            type Value = Blob;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("bytes")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Blob, E> {
                Ok(Blob(bytes.to_vec()))
            }
        }

        deserializer.deserialize_bytes(Bytes)
    }
}

/// How queries are rewritten.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RewriterPart {
    /// The glossary's aliases, each with the offset of its term in `terms`.
    pub aliases: Blob,
    /// The glossary's terms, one a line.
    pub terms: String,
    /// Regular expressions and their replacements, applied in order.
    pub patterns: Vec<(String, String)>,
    /// Whether follow-ups are made self-contained.
    pub follow_ups: bool,
    /// Whether the sidecar has an LLM for follow-ups.
    pub llm: bool,
}

impl Part for RewriterPart {
    const FORMAT: [u8; 4] = *b"rew1";
}

/// Rules, and the words behind the complexity and priority signals.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RulesPart {
    /// Each intent with one of its regular expressions. The first match wins.
    pub rules: Vec<(String, String)>,
    /// Phrases, each with the cue that it gives.
    pub cues: Blob,
}

impl Part for RulesPart {
    const FORMAT: [u8; 4] = *b"rul1";
}

/// The small model.
///
/// An intent's logit is a linear layer over the text's pooled word vectors, plus the weights of its
/// n-grams.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ModelPart {
    /// The intents, in the order of every matrix's rows.
    pub intents: Vec<IntentEntry>,
    /// Words and pieces of words, each with its row in `vectors`.
    pub pieces: Blob,
    /// A vector for each piece.
    pub vectors: Quantised,
    /// The linear layer.
    pub head: Quantised,
    /// The directions around which each intent's examples cluster, the same number for each.
    pub prototypes: Quantised,
    /// N-grams, each with the offset of its record in `postings`.
    pub grams: Blob,
    /// The n-grams' records.
    pub postings: Blob,
    /// What one step of a weight in `postings` is worth.
    pub posting_scale: f32,
    /// How scores become probabilities.
    pub calibration: ByScript<Calibration>,
}

impl Part for ModelPart {
    const FORMAT: [u8; 4] = *b"mod1";
}

/// An intent and its thresholds.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct IntentEntry {
    /// Its name.
    pub name: String,
    /// The least confidence at which it is chosen. With none, it is chosen unless `other` is
    /// likelier.
    pub accept: Option<f32>,
    /// The confidence under which a later tier is asked.
    pub escalate: ByScript<f32>,
}

/// A setting for Chinese and one for all other text, since an encoder may read only one of the two.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct ByScript<T> {
    /// For Chinese.
    pub chinese: T,
    /// For all other text.
    pub rest: T,
}

impl<T> ByScript<T> {
    /// Makes each of the two, given whether it is the one for Chinese.
    pub fn from_fn(mut make: impl FnMut(bool) -> T) -> Self {
        Self {
            chinese: make(true),
            rest: make(false),
        }
    }

    /// One of the two.
    pub fn get(&self, chinese: bool) -> &T {
        if chinese { &self.chinese } else { &self.rest }
    }
}

/// A matrix of signed bytes, with a scale for each row.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Quantised {
    /// The length of a row.
    pub width: usize,
    /// Each row's scale, as a little-endian `f32`, followed by its values.
    pub rows: Blob,
}

/// Turns the three measures of each shortlisted intent into probabilities.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    /// The measures' weights in the softmax over the shortlist.
    pub ranking: [f32; 3],
    /// The log-odds that the text is in scope: weights for the winner's measures, its probability
    /// and a constant.
    pub scope: [f32; 5],
}
