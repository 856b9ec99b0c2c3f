//! The config's choice of how keyword and vector scores are weighed.

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use crate::signals::Signals;

/// The bounds of the adaptive share, so that the coefficients alone never silence either side.
const MIN_SHARE: f32 = 0.05;
const MAX_SHARE: f32 = 0.95;
/// With fewer of its terms in the corpus than this, a query is in another language, and keyword
/// matches are chance.
const ENOUGH_KNOWN_TERMS: f32 = 0.4;

/// How keyword and vector scores are merged.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "`adaptive`, `rrf`, BM25's share from 0 to 1, or a map of base, \
                 term_density, clarity and intent_entropy"
)]
pub enum Weight {
    /// A method by name.
    Named(Method),
    /// BM25's share for every query: 1 is keywords alone and 0 is vectors alone.
    Fixed(#[serde(deserialize_with = "deserialize_share")] f32),
    /// The adaptive weight with other coefficients, as `eval retrieval --fit` finds them.
    Adaptive(Adaptive),
}

impl Default for Weight {
    fn default() -> Self {
        Self::Named(Method::Adaptive)
    }
}

impl Weight {
    /// BM25's share for a query, or nothing if ranks are merged in place of scores.
    pub fn keyword_share(&self, signals: &Signals) -> Option<f32> {
        match self {
            Self::Named(Method::Rrf) => None,
            Self::Named(Method::Adaptive) => Some(Adaptive::default().keyword_share(signals)),
            Self::Fixed(share) => Some(*share),
            Self::Adaptive(adaptive) => Some(adaptive.keyword_share(signals)),
        }
    }
}

fn deserialize_share<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f32, D::Error> {
    let share = f32::deserialize(deserializer)?;
    if !(0.0..=1.0).contains(&share) {
        return Err(D::Error::custom("out of range"));
    }
    Ok(share)
}

/// A way to merge that needs no number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// A weight for each query.
    Adaptive,
    /// Reciprocal rank fusion.
    Rrf,
}

/// BM25's share is `base` plus each coefficient times its signal.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Adaptive {
    /// The share when every signal is zero.
    pub base: f32,
    /// For the share of the query's terms that are identifiers, numbers, acronyms or domain terms.
    pub term_density: f32,
    /// For the rarity of the query's terms, which is one minus its ambiguity.
    pub clarity: f32,
    /// For the classifier's doubt about the intent.
    pub intent_entropy: f32,
}

impl Default for Adaptive {
    fn default() -> Self {
        Self {
            base: 0.38,
            term_density: 0.2,
            clarity: 0.2,
            intent_entropy: -0.1,
        }
    }
}

impl Adaptive {
    fn keyword_share(&self, signals: &Signals) -> f32 {
        let share = self.base
            + self.term_density * signals.term_density
            + self.clarity * (1.0 - signals.ambiguity)
            + self.intent_entropy * signals.intent_entropy;
        let share = share.clamp(MIN_SHARE, MAX_SHARE);

        // Each side counts only as far as it can read the query.
        let keyword = share * (signals.known_terms / ENOUGH_KNOWN_TERMS).min(1.0);
        let dense = (1.0 - share) * signals.understood;
        if keyword > 0.0 {
            keyword / (keyword + dense)
        } else {
            0.0
        }
    }
}
