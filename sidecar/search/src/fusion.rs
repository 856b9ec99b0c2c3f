//! Merges keyword and vector evidence into one ranking.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::dot;
use crate::keyword::Match;

const RRF_OFFSET: f32 = 60.0;
/// How much the first hits' vectors are added to the query's: a passage that resembles good hits is
/// likelier good.
const FEEDBACK: [f32; 3] = [0.15, 0.075, 0.05];
/// With fewer of its terms in the corpus than this, a query is in another language, and keyword
/// matches are chance.
const ENOUGH_KNOWN_TERMS: f32 = 0.4;

/// How keyword and vector scores are merged.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "`adaptive`, `rrf`, BM25's share from 0 to 1, or a map of base, term_density, clarity and intent_entropy"
)]
pub enum Weight {
    /// A method by name.
    Named(Method),
    /// BM25's share for every query: 1 is keywords alone and 0 is vectors alone.
    Fixed(#[serde(deserialize_with = "share")] f32),
    /// The adaptive weight with other coefficients, as `eval retrieval --fit` finds them.
    Adaptive(Adaptive),
}

fn share<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<f32, D::Error> {
    let share = f32::deserialize(deserializer)?;
    (0.0..=1.0)
        .contains(&share)
        .then_some(share)
        .ok_or_else(|| serde::de::Error::custom("out of range"))
}

impl Default for Weight {
    fn default() -> Self {
        Self::Named(Method::Adaptive)
    }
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

impl Weight {
    /// BM25's share for a query, or nothing if ranks are merged in place of scores.
    pub fn keyword_share(&self, signals: &Signals) -> Option<f32> {
        let by = match *self {
            Self::Named(Method::Rrf) => return None,
            Self::Fixed(share) => return Some(share),
            Self::Named(Method::Adaptive) => Adaptive::default(),
            Self::Adaptive(coefficients) => coefficients,
        };
        let share = by.base
            + by.term_density * signals.term_density
            + by.clarity * (1.0 - signals.ambiguity)
            + by.intent_entropy * signals.intent_entropy;
        let share = share.clamp(0.05, 0.95);
        // Each side counts only as far as it can read the query.
        let keyword = share * (signals.known_terms / ENOUGH_KNOWN_TERMS).min(1.0);
        let dense = (1.0 - share) * signals.understood;
        Some(if keyword > 0.0 {
            keyword / (keyword + dense)
        } else {
            0.0
        })
    }
}

/// A row's scores for one query.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Scored {
    /// The fused score, from 0 to 1. It compares rows for one query, and says nothing across
    /// queries.
    pub score: f32,
    /// BM25, with a bonus for query terms that stand side by side.
    pub bm25: f32,
    /// The cosine between the row's vector and the query's.
    pub cosine: f32,
    /// The share of the query's IDF that the row holds.
    pub coverage: f32,
    /// Evidence that the row bears on the query at all, from 0 to 1, comparable across queries and
    /// models.
    pub relevance: f32,
}

/// The rows that either index proposed, each scored by both.
pub struct Candidates {
    pub(crate) rows: Vec<u32>,
    pub(crate) matches: Vec<Match>,
    /// The rows' vectors, laid end to end.
    pub(crate) vectors: Vec<f32>,
    pub(crate) query: Vec<f32>,
    pub(crate) baseline: f32,
    /// What is known of the query.
    pub signals: Signals,
}

impl Candidates {
    /// The rows and their scores, best first.
    pub fn rank(&self, weight: &Weight) -> Vec<(u32, Scored)> {
        let keyword: Vec<f32> = self.matches.iter().map(|found| found.score).collect();
        let cosines = self.cosines(&self.query);
        let scores = match weight.keyword_share(&self.signals) {
            None => reciprocal_ranks(&keyword, &cosines),
            Some(share @ (0.0 | 1.0)) => self.blend(share, &keyword, &cosines),
            Some(share) => {
                let first = self.blend(share, &keyword, &cosines);
                self.blend(share, &keyword, &self.cosines(&self.with_feedback(&first)))
            }
        };
        let scored = |at: usize| {
            let (
                Match {
                    score: bm25,
                    coverage,
                },
                cosine,
            ) = (self.matches[at], cosines[at]);
            let relevance = self.relevance(coverage, cosine);
            (
                self.rows[at],
                Scored {
                    score: scores[at],
                    bm25,
                    cosine,
                    coverage,
                    relevance,
                },
            )
        };
        let mut ranked: Vec<_> = (0..self.rows.len()).map(scored).collect();
        ranked.sort_by(|(_, a), (_, b)| {
            b.score
                .total_cmp(&a.score)
                .then(b.cosine.total_cmp(&a.cosine))
        });
        ranked
    }

    fn vectors(&self) -> std::slice::ChunksExact<'_, f32> {
        self.vectors.chunks_exact(self.query.len())
    }

    fn cosines(&self, query: &[f32]) -> Vec<f32> {
        self.vectors().map(|vector| dot(query, vector)).collect()
    }

    /// Each side is scaled from its natural zero to its best row. Scaling from the worst candidate
    /// instead would stretch a side that cannot tell the rows apart until it looked sure.
    fn blend(&self, share: f32, keyword: &[f32], cosines: &[f32]) -> Vec<f32> {
        let keyword = scaled(keyword.iter().copied());
        let dense = scaled(
            cosines
                .iter()
                .map(|cosine| (cosine - self.baseline).max(0.0)),
        );
        keyword
            .zip(dense)
            .map(|(keyword, dense)| share * keyword + (1.0 - share) * dense)
            .collect()
    }

    fn with_feedback(&self, scores: &[f32]) -> Vec<f32> {
        let mut query = self.query.clone();
        for (at, weight) in order(scores).into_iter().zip(FEEDBACK) {
            let hit = self.vectors().nth(at).unwrap_or_default();
            query
                .iter_mut()
                .zip(hit)
                .for_each(|(value, hit)| *value += weight * hit);
        }
        let length = dot(&query, &query).sqrt().max(f32::EPSILON);
        query.into_iter().map(|value| value / length).collect()
    }

    /// Agreement between the two sides counts most, but a strong sign from either is enough.
    fn relevance(&self, coverage: f32, cosine: f32) -> f32 {
        let similarity = ((cosine - self.baseline) / (1.0 - self.baseline)).clamp(0.0, 1.0);
        let by_both = (0.6 * similarity + 0.4 * coverage).max(0.8 * similarity);
        let by_keywords = coverage.sqrt() * 0.75;
        self.signals.understood * by_both + (1.0 - self.signals.understood) * by_keywords
    }
}

/// Divides by the highest value.
pub(crate) fn scaled(values: impl Iterator<Item = f32> + Clone) -> impl Iterator<Item = f32> {
    let highest = values.clone().fold(f32::EPSILON, f32::max);
    values.map(move |value| value / highest)
}

/// The positions of `scores`, highest first.
fn order(scores: &[f32]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order
}

fn reciprocal_ranks(keyword: &[f32], cosines: &[f32]) -> Vec<f32> {
    let mut fused = vec![0.0; keyword.len()];
    let matched = order(keyword)
        .into_iter()
        .take_while(|&at| keyword[at] > 0.0);
    for (rank, at) in matched
        .enumerate()
        .chain(order(cosines).into_iter().enumerate())
    {
        fused[at] += (RRF_OFFSET + 1.0) / 2.0 / (RRF_OFFSET + 1.0 + rank as f32);
    }
    fused
}
