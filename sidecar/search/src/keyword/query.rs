//! Turns a text into weighted terms, and tells what kind of query it is.

use foldhash::HashSet;
use tantivy::Term;
use tantivy::postings::TermInfo;

use super::{KeywordIndex, TEXT_FIELD};
use crate::analysis::{TermKind, TermList, analyze};
use crate::error::Result;
use crate::signals::Signals;

/// A longer query keeps its rarest terms.
const MAX_TERMS: usize = 64;
/// The factor on the weight of a term that is in the domain's [`TermList`].
const DOMAIN_BOOST: f32 = 1.5;

#[derive(Debug, Clone)]
pub struct QueryTerm {
    pub text: String,
    pub info: TermInfo,
    /// IDF over all rows, times any boost.
    pub weight: f32,
    /// The weight within each group, or nothing if there is only one.
    pub group_weights: Vec<f32>,
}

impl QueryTerm {
    /// No row can get more than this from the term.
    pub fn max_score(&self) -> f32 {
        self.group_weights
            .iter()
            .copied()
            .fold(self.weight, f32::max)
    }
}

#[derive(Debug, Clone, Default)]
pub struct KeywordQuery {
    /// The distinct terms that some row holds, heaviest first.
    pub terms: Vec<QueryTerm>,
    /// The pairs of `terms` that stand side by side in the text.
    pub adjacent_pairs: Vec<(usize, usize)>,
    /// The weight of all distinct terms, with those that no row holds.
    pub total_weight: f32,
    /// The signals that the keyword index can tell.
    pub signals: Signals,
}

impl KeywordQuery {
    /// A query for `terms` alone. It gives BM25, but neither proximity, coverage nor signals.
    pub fn from_terms(terms: Vec<QueryTerm>) -> Self {
        Self {
            terms,
            ..Self::default()
        }
    }

    /// Where `text` is among the terms.
    pub fn position(&self, text: &str) -> Option<usize> {
        self.terms.iter().position(|term| term.text == text)
    }

    /// The distinct pairs of terms that stand side by side among `texts`.
    fn find_adjacent_pairs(&self, texts: &[String], kinds: &[TermKind]) -> Vec<(usize, usize)> {
        let mut pairs = Vec::new();
        let mut previous = None;
        for (text, kind) in texts.iter().zip(kinds) {
            // Overlapping pairs of ideographs reward proximity by themselves.
            if matches!(kind, TermKind::Word | TermKind::Exact) {
                let current = self.position(text);
                pairs.extend(previous.zip(current));
                previous = current;
            }
        }
        pairs.sort_unstable();
        pairs.dedup();
        pairs
    }
}

fn idf(doc_freq: u32, rows: u32) -> f32 {
    (1.0 + (rows.saturating_sub(doc_freq) as f32 + 0.5) / (doc_freq as f32 + 0.5)).ln()
}

impl KeywordIndex {
    /// Analyses `text`, and looks its terms up.
    pub fn query(&self, text: &str, domain_terms: &TermList) -> Result<KeywordQuery> {
        let mut texts = Vec::new();
        let mut kinds = Vec::new();
        analyze(text, |term, _, kind| {
            if kind != TermKind::IndexOnly {
                texts.push(term.to_owned());
                kinds.push(kind);
            }
        });

        let max_idf = idf(1, self.rows());
        let mut query = KeywordQuery::default();
        let mut seen = HashSet::default();
        let mut exact_terms: usize = 0;
        let mut domain_phrase_end = 0;
        for (index, (text, kind)) in texts.iter().zip(&kinds).enumerate() {
            let phrase_length = domain_terms.longest_match(&texts[index..]);
            domain_phrase_end = domain_phrase_end.max(index + phrase_length);
            if !seen.insert(text) {
                continue;
            }
            let is_domain_term = index < domain_phrase_end;
            if is_domain_term || matches!(kind, TermKind::Exact | TermKind::Identifier) {
                exact_terms += 1;
            }
            let boost = if is_domain_term { DOMAIN_BOOST } else { 1.0 };
            match self.term(text, boost)? {
                Some(term) => {
                    query.total_weight += term.weight;
                    query.terms.push(term);
                }
                None => query.total_weight += max_idf,
            }
        }

        let known_terms = query.terms.len() as f32;
        let all_terms = seen.len().max(1) as f32;
        let known_weight: f32 = query.terms.iter().map(|term| term.weight).sum();
        let mean_idf = known_weight / known_terms.max(1.0);
        query.signals = Signals {
            term_density: exact_terms as f32 / all_terms,
            ambiguity: (1.0 - mean_idf / max_idf).clamp(0.0, 1.0),
            known_terms: known_terms / all_terms,
            ..Signals::default()
        };

        query.terms.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        query.terms.truncate(MAX_TERMS);
        query.adjacent_pairs = query.find_adjacent_pairs(&texts, &kinds);
        Ok(query)
    }

    /// Looks a term up. In each group it weighs the more of its IDF there and its IDF overall, so a
    /// word that fills thousands of guides still tells a few regulations apart.
    pub fn term(&self, text: &str, boost: f32) -> Result<Option<QueryTerm>> {
        let term = Term::from_field_text(TEXT_FIELD, text);
        let Some(info) = self.inverted_index.get_term_info(&term)? else {
            return Ok(None);
        };
        let overall_idf = idf(info.doc_freq, self.rows());
        let mut group_weights = Vec::new();
        if self.group_ends.len() > 1 {
            let mut list = self.block_postings(&info)?;
            let mut start = 0;
            let mut matches_before_start = 0;
            for &end in &self.group_ends {
                let matches_before_end = list.rank(end);
                let doc_freq = (matches_before_end - matches_before_start).max(1);
                group_weights.push(boost * overall_idf.max(idf(doc_freq, end - start)));
                start = end;
                matches_before_start = matches_before_end;
            }
        }
        Ok(Some(QueryTerm {
            text: text.to_owned(),
            info,
            weight: boost * overall_idf,
            group_weights,
        }))
    }
}
