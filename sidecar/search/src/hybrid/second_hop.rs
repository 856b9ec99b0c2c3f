//! The second step of a multi-hop search, for a question that one passage answers only in part.

use foldhash::HashSet;

use super::{HybridIndex, MIN_CANDIDATES, Probe};
use crate::analysis::terms;
use crate::error::Result;
use crate::fusion::{Scored, divide_by_max};
use crate::hit::sorted_rows;
use crate::keyword::KeywordQuery;
use crate::weight::Weight;

/// How many of a passage's rarest terms may lead to the next one.
const MAX_BRIDGE_TERMS: usize = 12;

/// The shares of a row's score: its fit to the query, to the query's terms that the first passage
/// lacks, and to the first passage's rare terms.
const QUERY_SHARE: f32 = 0.46;
const MISSING_TERMS_SHARE: f32 = 0.27;
const BRIDGE_SHARE: f32 = 0.27;

impl HybridIndex {
    /// The rows that best continue from `passage`, a hit that answers part of the query, best
    /// first.
    ///
    /// A good next row fits the query, holds the terms that `passage` lacks, and shares a rare name
    /// with it.
    pub fn follow(
        &self,
        probe: &Probe,
        weight: &Weight,
        passage: (u32, &str),
    ) -> Result<Vec<(u32, Scored)>> {
        let (first_row, first_text) = passage;
        let query = self.keywords.query(probe.text, &self.domain_terms)?;
        let passage_terms: HashSet<String> = terms(first_text).into_iter().collect();
        let missing = missing_terms(&query, &passage_terms);
        let bridge = self.bridge_terms(&query, &passage_terms)?;

        let mut hits = Vec::new();
        for keywords in [&query, &missing, &bridge] {
            hits.extend(self.keywords.top(keywords, MIN_CANDIDATES, probe.allowed)?);
        }
        let rows = sorted_rows(hits);
        let missing_scores = self.scaled_bm25(&missing, &rows, first_row)?;
        let bridge_scores = self.scaled_bm25(&bridge, &rows, first_row)?;

        let mut ranked = self.score(probe, &query, rows.clone())?.rank(weight);
        ranked.retain(|&(row, _)| row != first_row);
        for (row, scored) in &mut ranked {
            let index = rows.partition_point(|other| other < row);
            scored.score = QUERY_SHARE * scored.score
                + MISSING_TERMS_SHARE * missing_scores[index]
                + BRIDGE_SHARE * bridge_scores[index];
        }
        ranked.sort_by(|(_, a), (_, b)| b.score.total_cmp(&a.score));
        Ok(ranked)
    }

    /// The passage's rarest terms that are in some other row, and not in the query.
    fn bridge_terms(
        &self,
        query: &KeywordQuery,
        passage_terms: &HashSet<String>,
    ) -> Result<KeywordQuery> {
        let mut bridge = Vec::new();
        for text in passage_terms {
            if query.position(text).is_none()
                && let Some(term) = self.keywords.term(text, 1.0)?
                && term.info.doc_freq > 1
            {
                bridge.push(term);
            }
        }
        bridge.sort_by(|a, b| (a.info.doc_freq, &a.text).cmp(&(b.info.doc_freq, &b.text)));
        bridge.truncate(MAX_BRIDGE_TERMS);
        Ok(KeywordQuery::from_terms(bridge))
    }

    /// Each row's BM25 as a share of the best one's. The row `excluded` scores zero.
    fn scaled_bm25(&self, query: &KeywordQuery, rows: &[u32], excluded: u32) -> Result<Vec<f32>> {
        let matches = self.keywords.score(query, rows)?;
        let scores = rows
            .iter()
            .zip(&matches)
            .map(|(&row, found)| if row == excluded { 0.0 } else { found.score });
        Ok(divide_by_max(scores).collect())
    }
}

/// The query's terms that the passage lacks.
fn missing_terms(query: &KeywordQuery, passage_terms: &HashSet<String>) -> KeywordQuery {
    let mut missing = query.terms.clone();
    missing.retain(|term| !passage_terms.contains(&term.text));
    KeywordQuery::from_terms(missing)
}
