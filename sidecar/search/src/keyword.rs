//! BM25 over tantivy's postings.
//!
//! Tantivy stores and compresses; scoring is done here, because it needs what tantivy's queries
//! lack: IDF within a group of rows, exact scores for rows that the vector index found, and
//! proximity. No text meets a query parser.

mod query;
mod tokenizer;
mod window;
mod writer;

use std::sync::Arc;

use tantivy::fieldnorm::FieldNormReader;
use tantivy::postings::{BlockSegmentPostings, Postings, TermInfo};
use tantivy::schema::{Field, IndexRecordOption};
use tantivy::{DocSet, Index, InvertedIndexReader, SegmentReader};

pub use self::query::{KeywordQuery, QueryTerm};
use self::window::Window;
pub use self::writer::KeywordWriter;
use crate::error::Result;
use crate::hit::{Hit, top_k};
use crate::row_set::RowSet;

/// BM25's parameters, at their usual values.
const K1: f32 = 1.2;
const B: f32 = 0.75;
/// The worth of two query terms that stand side by side in a row, as a share of their mean weight.
const PROXIMITY_BONUS: f32 = 0.5;
/// The schema's only field.
const TEXT_FIELD: Field = Field::from_field_id(0);

/// How well one row matches a query.
#[derive(Debug, Clone, Copy, Default)]
pub struct KeywordMatch {
    /// BM25 with the bonus for proximity.
    pub score: f32,
    /// The share of the query's IDF that the row holds.
    pub coverage: f32,
}

pub struct KeywordIndex {
    inverted_index: Arc<InvertedIndexReader>,
    /// Each row's length, in tantivy's one-byte code.
    fieldnorm_ids: Vec<u8>,
    /// BM25's length term for each code.
    length_norms: [f32; 256],
    /// Where each group of rows with its own IDF ends.
    group_ends: Vec<u32>,
}

impl KeywordIndex {
    pub fn open(index: &Index, group_ends: Vec<u32>) -> Result<Self> {
        let Some(segment) = index.searchable_segments()?.pop() else {
            return Err(std::io::Error::other("no keyword segment").into());
        };
        let segment = SegmentReader::open(&segment)?;
        let inverted_index = segment.inverted_index(TEXT_FIELD)?;
        let fieldnorms = segment.get_fieldnorms_reader(TEXT_FIELD)?;

        let rows = segment.max_doc();
        let mean_length = (inverted_index.total_num_tokens() as f32 / rows.max(1) as f32).max(1.0);
        let length_norms = std::array::from_fn(|id| {
            let length = FieldNormReader::id_to_fieldnorm(id as u8) as f32;
            K1 * (1.0 - B + B * length / mean_length)
        });
        Ok(Self {
            inverted_index,
            fieldnorm_ids: (0..rows).map(|row| fieldnorms.fieldnorm_id(row)).collect(),
            length_norms,
            group_ends,
        })
    }

    fn rows(&self) -> u32 {
        self.fieldnorm_ids.len() as u32
    }

    /// BM25's term-frequency factor, which stays under one.
    #[inline]
    fn frequency_factor(&self, row: u32, frequency: u32) -> f32 {
        let length_norm = self.length_norms[usize::from(self.fieldnorm_ids[row as usize])];
        frequency as f32 / (frequency as f32 + length_norm)
    }

    #[inline]
    fn term_score(&self, term: &QueryTerm, row: u32, frequency: u32) -> f32 {
        let weight = match term.group_weights.as_slice() {
            [] => term.weight,
            weights => weights[self.group_ends.partition_point(|&end| end <= row)],
        };
        weight * self.frequency_factor(row, frequency)
    }

    fn block_postings(&self, info: &TermInfo) -> std::io::Result<BlockSegmentPostings> {
        self.inverted_index
            .read_block_postings_from_terminfo(info, IndexRecordOption::WithFreqs)
    }

    /// The `k` allowed rows with the highest BM25, exactly.
    ///
    /// This is MaxScore over windows of rows that fit the processor's cache. Once the lightest
    /// terms together could not lift a row into the first `k`, their long lists are only probed for
    /// rows that the other, essential, terms propose.
    pub fn top(
        &self,
        query: &KeywordQuery,
        k: usize,
        allowed: Option<&RowSet>,
    ) -> Result<Vec<Hit>> {
        let mut terms: Vec<&QueryTerm> = query.terms.iter().collect();
        terms.sort_by(|a, b| b.max_score().total_cmp(&a.max_score()));
        let mut lists = Vec::with_capacity(terms.len());
        for term in &terms {
            lists.push(self.block_postings(&term.info)?);
        }
        // The most that each term and those after it can add.
        let upper_bounds: Vec<f32> = (0..terms.len())
            .map(|first| terms[first..].iter().map(|term| term.max_score()).sum())
            .collect();

        let mut window = Window::default();
        let mut hits = Vec::new();
        // The score that a row must beat to be among the first `k`.
        let mut threshold = 0.0;
        for start in (0..self.rows()).step_by(window::ROWS) {
            let essential = upper_bounds.partition_point(|&bound| bound > threshold);
            for (term, list) in terms.iter().zip(&mut lists).take(essential) {
                window.add(start, list, |row, frequency| {
                    self.term_score(term, row, frequency)
                });
            }
            window.drain(start, |row, mut score| {
                if allowed.is_some_and(|allowed| !allowed.contains(row)) {
                    return;
                }
                for index in essential..terms.len() {
                    if score + upper_bounds[index] <= threshold {
                        return;
                    }
                    let list = &mut lists[index];
                    let found = list.seek(row);
                    if list.doc(found) == row {
                        score += self.term_score(terms[index], row, list.freq(found));
                    }
                }
                if score > threshold {
                    hits.push(Hit { row, score });
                    if hits.len() / 2 >= k {
                        hits = top_k(std::mem::take(&mut hits), k);
                        threshold = hits.last().map_or(threshold, |last| last.score);
                    }
                }
            });
        }
        Ok(top_k(hits, k))
    }

    /// Scores `rows`, which must be in ascending order.
    pub fn score(&self, query: &KeywordQuery, rows: &[u32]) -> Result<Vec<KeywordMatch>> {
        let with_positions = IndexRecordOption::WithFreqsAndPositions;
        let mut lists = Vec::with_capacity(query.terms.len());
        for term in &query.terms {
            lists.push(
                self.inverted_index
                    .read_postings_from_terminfo(&term.info, with_positions)?,
            );
        }

        let mut matches = Vec::with_capacity(rows.len());
        let mut after_first = Vec::new();
        let mut second_positions = Vec::new();
        for &row in rows {
            let mut found = KeywordMatch::default();
            for (term, list) in query.terms.iter().zip(&mut lists) {
                if list.doc() == row || (list.doc() < row && list.seek(row) == row) {
                    found.score += self.term_score(term, row, list.term_freq());
                    found.coverage += term.weight / query.total_weight;
                }
            }
            for &(first, second) in &query.adjacent_pairs {
                if lists[first].doc() != row || lists[second].doc() != row {
                    continue;
                }
                lists[first].positions_with_offset(1, &mut after_first);
                lists[second].positions(&mut second_positions);
                let adjacent = after_first
                    .iter()
                    .filter(|position| second_positions.binary_search(position).is_ok())
                    .count();
                let weight = (query.terms[first].weight + query.terms[second].weight) / 2.0;
                found.score +=
                    PROXIMITY_BONUS * weight * self.frequency_factor(row, adjacent as u32);
            }
            matches.push(found);
        }
        Ok(matches)
    }
}
