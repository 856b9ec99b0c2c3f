//! Searches a conversation's older turns.

use signalbox_inference::Embedder;
use signalbox_search::SmallIndex;

use super::embedding::JobResult;
use super::store::Entry;

/// An older turn is recalled if it is this close in meaning.
const MIN_COSINE: f32 = 0.35;
/// It is also recalled if it has this share of the query's rare words.
const MIN_COVERAGE: f32 = 0.5;
/// How many turns are ranked for each one that may be recalled.
const CANDIDATES_PER_RESULT: usize = 4;

pub struct Search {
    pub query: String,
    /// The turns to search, oldest first.
    pub turns: Vec<Entry>,
    pub max_results: usize,
    pub now_ms: u64,
    pub daily_decay: f64,
}

struct Hit {
    /// The turn's position in [`Search::turns`].
    position: usize,
    score: f64,
}

impl Search {
    /// The best turns by relevance and weight, oldest first. Blocks.
    pub fn run(&self, embedder: &Embedder) -> JobResult<Vec<Entry>> {
        let index = self.build_index(embedder)?;
        let query_vector = embedder.embed_query(&self.query)?;
        let depth = self
            .max_results
            .saturating_mul(CANDIDATES_PER_RESULT)
            .min(self.turns.len());
        let probe = embedder.probe(&self.query, &query_vector, depth)?;

        let mut hits = Vec::new();
        for (&position, relevance) in index.search(probe, |_| true)? {
            if relevance.cosine >= MIN_COSINE || relevance.coverage >= MIN_COVERAGE {
                let weight = self.turns[position]
                    .item
                    .weight(self.now_ms, self.daily_decay);
                let score = f64::from(relevance.score) * (1.0 + weight.ln_1p());
                hits.push(Hit { position, score });
            }
        }
        hits.sort_by(|a, b| b.score.total_cmp(&a.score));
        hits.truncate(self.max_results);
        hits.sort_by_key(|hit| hit.position);
        Ok(hits
            .iter()
            .map(|hit| self.turns[hit.position].clone())
            .collect())
    }

    fn build_index(&self, embedder: &Embedder) -> JobResult<SmallIndex<usize>> {
        let dimensions = embedder.dimensions();
        let rows = self.turns.iter().enumerate().map(|(position, turn)| {
            // A turn without a vector from this embedder can still be found by its words.
            let vector = turn
                .item
                .vector(embedder.fingerprint())
                .unwrap_or_else(|| vec![0.0; dimensions]);
            (position, turn.item.content.text(), vector)
        });
        Ok(SmallIndex::new(dimensions, rows)?)
    }
}
