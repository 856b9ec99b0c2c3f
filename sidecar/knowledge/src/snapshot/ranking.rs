//! The optional steps after fusion: reranking, and the second hop.

use signalbox_inference::Reranker;
use signalbox_search::{HybridIndex, Probe, Scored, Weight};

use crate::error::Result;
use crate::metrics;
use crate::version::Version;

/// The reranker's share in the order of the hits that it reads. The fused score still knows what it
/// does not.
const RERANK_SHARE: f32 = 0.5;
/// About how far apart a reranker's lowest and highest logits are.
const LOGIT_SPAN: f32 = 20.0;
/// The second hop starts from this many of the first hits, each counting for less.
const HOP_DISCOUNTS: [f32; 2] = [0.95, 0.85];
const ROWS_PER_HOP: usize = 2;

#[derive(Clone, Copy)]
pub struct RankedRow {
    pub row: u32,
    pub scored: Scored,
    pub rerank_logit: Option<f32>,
    pub from_second_hop: bool,
}

impl RankedRow {
    pub fn new(row: u32, scored: Scored) -> Self {
        Self {
            row,
            scored,
            rerank_logit: None,
            from_second_hop: false,
        }
    }
}

/// Reorders the first hits among themselves. Each place keeps its score, so the list stays sorted.
pub fn rerank(
    knowledge: &str,
    version: &Version,
    reranker: &Reranker,
    query: &str,
    ranked: &mut [RankedRow],
) -> Result<()> {
    let mut texts = Vec::new();
    for candidate in ranked.iter().take(reranker.candidates()) {
        texts.push(version.chunk(candidate.row)?.chunk.indexed_text());
    }
    let logits = reranker.score(query, &texts)?;
    if logits.len() < texts.len() {
        metrics::RERANK_DEADLINES
            .with_label_values(&[knowledge])
            .inc();
    }
    let reranked = &mut ranked[..logits.len()];
    let scores_by_place: Vec<f32> = reranked.iter().map(|hit| hit.scored.score).collect();
    for (hit, logit) in reranked.iter_mut().zip(logits) {
        hit.rerank_logit = Some(logit);
        hit.scored.score =
            RERANK_SHARE * logit / LOGIT_SPAN + (1.0 - RERANK_SHARE) * hit.scored.score;
    }
    sort_best_first(reranked);
    for (hit, score) in reranked.iter_mut().zip(scores_by_place) {
        hit.scored.score = score;
    }
    Ok(())
}

/// Places just behind each of the first hits the rows of other documents that best continue from
/// it.
pub fn add_second_hop(
    version: &Version,
    index: &HybridIndex,
    probe: &Probe,
    weight: &Weight,
    ranked: &mut Vec<RankedRow>,
) -> Result<()> {
    let seeds: Vec<_> = ranked.iter().copied().zip(HOP_DISCOUNTS).collect();
    for (seed, discount) in seeds {
        let stored = version.chunk(seed.row)?;
        let own_rows = version.document(stored.document_number)?.rows;
        let mut next = index.follow(probe, weight, (seed.row, &stored.chunk.indexed_text()))?;
        next.retain(|(row, _)| !own_rows.contains(row));
        let Some((_, best)) = next.first() else {
            continue;
        };
        let best_score = best.score.max(f32::EPSILON);
        for (row, mut scored) in next.into_iter().take(ROWS_PER_HOP) {
            // It bears on the query through the seed, not by its own words.
            let share = discount * scored.score / best_score;
            scored.score = share * seed.scored.score;
            scored.relevance = scored.relevance.max(share * seed.scored.relevance);
            let mut found = RankedRow::new(row, scored);
            found.from_second_hop = true;
            insert_or_raise(ranked, found);
        }
    }
    sort_best_first(ranked);
    Ok(())
}

fn insert_or_raise(ranked: &mut Vec<RankedRow>, found: RankedRow) {
    match ranked.iter_mut().find(|known| known.row == found.row) {
        Some(known) if known.scored.score < found.scored.score => *known = found,
        Some(_) => {}
        None => ranked.push(found),
    }
}

fn sort_best_first(ranked: &mut [RankedRow]) {
    ranked.sort_by(|a, b| b.scored.score.total_cmp(&a.scored.score));
}
