//! Merges keyword and vector scores into one ranking.

use std::slice::ChunksExact;

use serde::Serialize;

use crate::dense::dot;
use crate::keyword::KeywordMatch;
use crate::signals::Signals;
use crate::weight::Weight;

/// The usual constant of reciprocal rank fusion, which damps the lead of the first ranks.
const RRF_OFFSET: f32 = 60.0;
/// Pseudo-relevance feedback: how much of each of the first hits' vectors is added to the query's.
/// A passage that resembles good hits is likelier to be good.
const FEEDBACK_WEIGHTS: [f32; 3] = [0.15, 0.075, 0.05];

/// The shares of similarity and of coverage in a row's relevance.
const SIMILARITY_SHARE: f32 = 0.6;
const COVERAGE_SHARE: f32 = 0.4;
/// The most relevance that similarity can give alone.
const MAX_FROM_SIMILARITY: f32 = 0.8;
/// The most relevance that keywords can give when the embedder cannot read the query.
const MAX_FROM_KEYWORDS: f32 = 0.75;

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
    /// One for each row.
    pub(crate) matches: Vec<KeywordMatch>,
    /// The rows' vectors, laid end to end.
    pub(crate) vectors: Vec<f32>,
    pub(crate) query_vector: Vec<f32>,
    /// The cosine that the embedder gives to unrelated texts.
    pub(crate) baseline: f32,
    /// What is known of the query.
    pub signals: Signals,
}

impl Candidates {
    /// The rows and their scores, best first.
    pub fn rank(&self, weight: &Weight) -> Vec<(u32, Scored)> {
        let cosines = self.cosines(&self.query_vector);
        let fused = self.fuse(weight, &cosines);

        let mut ranked = Vec::with_capacity(self.rows.len());
        for (index, &row) in self.rows.iter().enumerate() {
            let keywords = self.matches[index];
            let cosine = cosines[index];
            let scored = Scored {
                score: fused[index],
                bm25: keywords.score,
                cosine,
                coverage: keywords.coverage,
                relevance: self.relevance(keywords.coverage, cosine),
            };
            ranked.push((row, scored));
        }
        ranked.sort_by(|(_, a), (_, b)| {
            let by_score = b.score.total_cmp(&a.score);
            by_score.then(b.cosine.total_cmp(&a.cosine))
        });
        ranked
    }

    /// One score for each row.
    fn fuse(&self, weight: &Weight, cosines: &[f32]) -> Vec<f32> {
        let bm25: Vec<f32> = self.matches.iter().map(|found| found.score).collect();
        let Some(share) = weight.keyword_share(&self.signals) else {
            return reciprocal_rank_fusion(&bm25, cosines);
        };
        let first_pass = self.weighted_sum(share, &bm25, cosines);
        if share == 0.0 || share == 1.0 {
            return first_pass;
        }
        let expanded_query = self.query_with_feedback(&first_pass);
        self.weighted_sum(share, &bm25, &self.cosines(&expanded_query))
    }

    fn vectors(&self) -> ChunksExact<'_, f32> {
        self.vectors.chunks_exact(self.query_vector.len())
    }

    fn cosines(&self, query: &[f32]) -> Vec<f32> {
        self.vectors().map(|vector| dot(query, vector)).collect()
    }

    /// Each side is scaled from its natural zero to its best row. Scaling from the worst candidate
    /// instead would stretch a side that cannot tell the rows apart until it looked sure.
    fn weighted_sum(&self, keyword_share: f32, bm25: &[f32], cosines: &[f32]) -> Vec<f32> {
        let above_baseline = cosines
            .iter()
            .map(|cosine| (cosine - self.baseline).max(0.0));
        let dense = divide_by_max(above_baseline);
        let keyword = divide_by_max(bm25.iter().copied());
        keyword
            .zip(dense)
            .map(|(keyword, dense)| keyword_share * keyword + (1.0 - keyword_share) * dense)
            .collect()
    }

    /// The query's unit vector, moved towards the rows with the highest `scores`.
    fn query_with_feedback(&self, scores: &[f32]) -> Vec<f32> {
        let mut query = self.query_vector.clone();
        for (index, weight) in argsort_descending(scores).into_iter().zip(FEEDBACK_WEIGHTS) {
            let hit = self.vectors().nth(index).unwrap_or_default();
            for (value, hit_value) in query.iter_mut().zip(hit) {
                *value += weight * hit_value;
            }
        }
        let norm = dot(&query, &query).sqrt().max(f32::EPSILON);
        for value in &mut query {
            *value /= norm;
        }
        query
    }

    /// Agreement between the two sides counts most, but a strong sign from either is enough.
    fn relevance(&self, coverage: f32, cosine: f32) -> f32 {
        let similarity = ((cosine - self.baseline) / (1.0 - self.baseline)).clamp(0.0, 1.0);
        let agreement = SIMILARITY_SHARE * similarity + COVERAGE_SHARE * coverage;
        let by_both = agreement.max(MAX_FROM_SIMILARITY * similarity);
        let by_keywords = coverage.sqrt() * MAX_FROM_KEYWORDS;
        let trust = self.signals.understood;
        trust * by_both + (1.0 - trust) * by_keywords
    }
}

pub(crate) fn divide_by_max(
    values: impl Iterator<Item = f32> + Clone,
) -> impl Iterator<Item = f32> {
    let max = values.clone().fold(f32::EPSILON, f32::max);
    values.map(move |value| value / max)
}

/// The positions of `scores`, highest first.
fn argsort_descending(scores: &[f32]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order
}

fn reciprocal_rank_fusion(bm25: &[f32], cosines: &[f32]) -> Vec<f32> {
    let mut fused = vec![0.0; bm25.len()];
    for (rank, index) in argsort_descending(bm25).into_iter().enumerate() {
        // A row with none of the query's terms has no keyword rank.
        if bm25[index] > 0.0 {
            fused[index] += reciprocal_rank(rank);
        }
    }
    for (rank, index) in argsort_descending(cosines).into_iter().enumerate() {
        fused[index] += reciprocal_rank(rank);
    }
    fused
}

/// Scaled so that a row which both sides put first scores 1.
fn reciprocal_rank(rank: usize) -> f32 {
    (RRF_OFFSET + 1.0) / 2.0 / (RRF_OFFSET + 1.0 + rank as f32)
}
