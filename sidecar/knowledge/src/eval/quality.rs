//! The standard measures of a ranking.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

/// No measure looks past this many documents.
const CUTOFF: usize = 10;

/// Means over queries, with documents ranked by their best chunk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Quality {
    /// Normalised discounted cumulative gain of the first ten.
    pub ndcg_at_10: f32,
    /// The share of relevant documents in the first five.
    pub recall_at_5: f32,
    /// The share of relevant documents in the first ten.
    pub recall_at_10: f32,
    /// One over the rank of the first relevant document, within ten.
    pub mrr_at_10: f32,
}

impl Quality {
    /// Measures one query's chunks, given as the ids of their documents.
    pub(super) fn of<'a>(
        ranking: impl Iterator<Item = &'a str>,
        gains: &HashMap<String, f32>,
    ) -> Self {
        let mut seen = HashSet::new();
        let found: Vec<f32> = ranking
            .filter(|&id| seen.insert(id))
            .take(CUTOFF)
            .map(|id| gains.get(id).copied().unwrap_or(0.0))
            .collect();
        let mut ideal: Vec<f32> = gains.values().copied().collect();
        ideal.sort_by(|a, b| b.total_cmp(a));
        let first_relevant = found.iter().position(|&gain| gain > 0.0);
        Self {
            ndcg_at_10: discounted_gain(&found) / discounted_gain(&ideal),
            recall_at_5: recall(&found, 5, gains.len()),
            recall_at_10: recall(&found, 10, gains.len()),
            mrr_at_10: first_relevant.map_or(0.0, |index| 1.0 / (index + 1) as f32),
        }
    }

    pub(super) fn mean(all: &[Self]) -> Self {
        Self {
            ndcg_at_10: mean_of(all, |quality| quality.ndcg_at_10),
            recall_at_5: mean_of(all, |quality| quality.recall_at_5),
            recall_at_10: mean_of(all, |quality| quality.recall_at_10),
            mrr_at_10: mean_of(all, |quality| quality.mrr_at_10),
        }
    }
}

fn discounted_gain(gains: &[f32]) -> f32 {
    (1..=CUTOFF)
        .zip(gains)
        .map(|(rank, gain)| gain / ((rank + 1) as f32).log2())
        .sum()
}

fn recall(found: &[f32], depth: usize, relevant: usize) -> f32 {
    let hits = found.iter().take(depth).filter(|&&gain| gain > 0.0).count();
    hits as f32 / relevant as f32
}

fn mean_of(all: &[Quality], measure: fn(&Quality) -> f32) -> f32 {
    all.iter().map(measure).sum::<f32>() / all.len() as f32
}
