//! The features of a query that decide how keyword and vector scores are weighed.

use serde::Serialize;

/// What is known of a query. Each value lies between 0 and 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Signals {
    /// The share of its terms that must match exactly.
    pub term_density: f32,
    /// How common its terms are in the corpus.
    pub ambiguity: f32,
    /// The classifier's doubt about its intent.
    pub intent_entropy: f32,
    /// The share of its terms that the corpus holds.
    pub known_terms: f32,
    /// How far the embedder can be trusted with its script.
    pub understood: f32,
}
