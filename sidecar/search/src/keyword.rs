//! BM25 over tantivy's postings.
//!
//! Tantivy stores and compresses; scoring is done here, because it needs what tantivy's queries
//! lack: IDF within a group of rows, exact scores for rows that the vector index found, and
//! proximity. No text meets a query parser.

mod query;
mod tokenizer;
mod window;

use std::sync::Arc;

use tantivy::fieldnorm::FieldNormReader;
use tantivy::postings::{BlockSegmentPostings, Postings, TermInfo};
use tantivy::schema::{Field, IndexRecordOption, Schema, TextFieldIndexing, TextOptions};
use tantivy::tokenizer::TokenizerManager;
use tantivy::{
    Directory, DocSet, Index, InvertedIndexReader, SegmentReader, SingleSegmentIndexWriter,
    TantivyDocument,
};

pub use self::query::{KeywordQuery, QueryTerm};
use self::window::Window;
use crate::rows::best;
use crate::{Result, RowSet};

const K1: f32 = 1.2;
const B: f32 = 0.75;
/// The worth of two query terms that stand side by side in a row, as a share of their mean weight.
const PROXIMITY: f32 = 0.5;
const TEXT: Field = Field::from_field_id(0);

/// Writes one segment, in which a row's number is its document id.
pub struct KeywordWriter(SingleSegmentIndexWriter);

impl KeywordWriter {
    pub fn new(directory: impl Directory) -> Result<Self> {
        let indexing = TextFieldIndexing::default()
            .set_tokenizer("terms")
            .set_index_option(IndexRecordOption::WithFreqsAndPositions);
        let mut schema = Schema::builder();
        schema.add_text_field(
            "text",
            TextOptions::default().set_indexing_options(indexing),
        );
        let tokenizers = TokenizerManager::new();
        tokenizers.register("terms", tokenizer::Terms::default());
        let index = Index::builder()
            .schema(schema.build())
            .tokenizers(tokenizers);
        Ok(Self(index.single_segment_index_writer(directory, 1 << 20)?))
    }

    pub fn add(&mut self, text: &str) -> Result<()> {
        let mut document = TantivyDocument::new();
        document.add_text(TEXT, text);
        Ok(self.0.add_document(document)?)
    }

    pub fn finish(self) -> Result<Index> {
        Ok(self.0.finalize()?)
    }
}

/// How well one row matches a query.
#[derive(Debug, Clone, Copy, Default)]
pub struct Match {
    /// BM25 with the bonus for proximity.
    pub score: f32,
    /// The share of the query's IDF that the row holds.
    pub coverage: f32,
}

pub struct KeywordIndex {
    postings: Arc<InvertedIndexReader>,
    /// Each row's length, in tantivy's one-byte code.
    lengths: Vec<u8>,
    /// BM25's length term for each code.
    saturation: [f32; 256],
    /// Where each group of rows ends.
    groups: Vec<u32>,
}

impl KeywordIndex {
    pub fn open(index: &Index, groups: Vec<u32>) -> Result<Self> {
        let segment = index
            .searchable_segments()?
            .pop()
            .ok_or_else(|| std::io::Error::other("no keyword segment"))?;
        let segment = SegmentReader::open(&segment)?;
        let (postings, norms) = (
            segment.inverted_index(TEXT)?,
            segment.get_fieldnorms_reader(TEXT)?,
        );
        let mean_length =
            (postings.total_num_tokens() as f32 / segment.max_doc().max(1) as f32).max(1.0);
        let saturation = |code| {
            K1 * (1.0 - B + B * FieldNormReader::id_to_fieldnorm(code as u8) as f32 / mean_length)
        };
        let lengths = (0..segment.max_doc())
            .map(|row| norms.fieldnorm_id(row))
            .collect();
        Ok(Self {
            postings,
            lengths,
            saturation: std::array::from_fn(saturation),
            groups,
        })
    }

    /// BM25's term-frequency factor, which stays under one.
    #[inline]
    fn frequency_factor(&self, row: u32, frequency: u32) -> f32 {
        frequency as f32
            / (frequency as f32 + self.saturation[usize::from(self.lengths[row as usize])])
    }

    #[inline]
    fn term_score(&self, term: &QueryTerm, row: u32, frequency: u32) -> f32 {
        let weight = match term.group_weights.as_slice() {
            [] => term.weight,
            weights => weights[self.groups.partition_point(|&end| end <= row)],
        };
        weight * self.frequency_factor(row, frequency)
    }

    fn blocks(&self, info: &TermInfo) -> Result<BlockSegmentPostings> {
        Ok(self
            .postings
            .read_block_postings_from_terminfo(info, IndexRecordOption::WithFreqs)?)
    }

    /// The `k` allowed rows with the highest BM25, exactly.
    ///
    /// This is MaxScore over windows of rows that fit the processor's cache. Once the lightest
    /// terms together could not lift a row into the first `k`, their long lists are only probed for
    /// rows that the other terms propose.
    pub fn top(
        &self,
        query: &KeywordQuery,
        k: usize,
        allowed: Option<&RowSet>,
    ) -> Result<Vec<(u32, f32)>> {
        let mut terms: Vec<&QueryTerm> = query.terms.iter().collect();
        terms.sort_by(|a, b| b.ceiling().total_cmp(&a.ceiling()));
        let mut lists = terms
            .iter()
            .map(|term| self.blocks(&term.info))
            .collect::<Result<Vec<_>>>()?;
        // The most that each term and those after it can add.
        let ceilings: Vec<f32> = (0..terms.len())
            .map(|at| terms[at..].iter().map(|term| term.ceiling()).sum())
            .collect();

        let (mut window, mut leaders, mut bar) = (Window::default(), Vec::new(), 0.0);
        for start in (0..self.lengths.len() as u32).step_by(window::ROWS) {
            let proposers = ceilings.partition_point(|&ceiling| ceiling > bar);
            for (term, list) in terms.iter().zip(&mut lists).take(proposers) {
                window.add(start, list, |row, frequency| {
                    self.term_score(term, row, frequency)
                });
            }
            window.drain(start, |row, mut score| {
                if allowed.is_some_and(|allowed| !allowed.contains(row)) {
                    return;
                }
                for at in proposers..terms.len() {
                    if score + ceilings[at] <= bar {
                        return;
                    }
                    let found = lists[at].seek(row);
                    if lists[at].doc(found) == row {
                        score += self.term_score(terms[at], row, lists[at].freq(found));
                    }
                }
                if score > bar {
                    leaders.push((row, score));
                    if leaders.len() / 2 >= k {
                        leaders = best(std::mem::take(&mut leaders), k);
                        bar = leaders.last().map_or(bar, |&(_, last)| last);
                    }
                }
            });
        }
        Ok(best(leaders, k))
    }

    /// Scores `rows`, which must be in order.
    pub fn score(&self, query: &KeywordQuery, rows: &[u32]) -> Result<Vec<Match>> {
        let with_positions = IndexRecordOption::WithFreqsAndPositions;
        let open = |term: &QueryTerm| {
            self.postings
                .read_postings_from_terminfo(&term.info, with_positions)
        };
        let mut lists = query
            .terms
            .iter()
            .map(open)
            .collect::<Result<Vec<_>, _>>()?;
        let (mut firsts, mut seconds) = (Vec::new(), Vec::new());
        let score_row = |&row: &u32| {
            let mut found = Match::default();
            for (term, list) in query.terms.iter().zip(&mut lists) {
                if list.doc() == row || (list.doc() < row && list.seek(row) == row) {
                    found.score += self.term_score(term, row, list.term_freq());
                    found.coverage += term.weight / query.total_weight;
                }
            }
            for &(first, second) in &query.neighbours {
                if lists[first].doc() == row && lists[second].doc() == row {
                    lists[first].positions_with_offset(1, &mut firsts);
                    lists[second].positions(&mut seconds);
                    let together = firsts
                        .iter()
                        .filter(|at| seconds.binary_search(at).is_ok())
                        .count();
                    let weight = (query.terms[first].weight + query.terms[second].weight) / 2.0;
                    found.score += PROXIMITY * weight * self.frequency_factor(row, together as u32);
                }
            }
            found
        };
        Ok(rows.iter().map(score_row).collect())
    }
}
