//! Turns a text into weighted terms, and tells what kind of query it is.

use tantivy::Term;
use tantivy::postings::TermInfo;

use super::{KeywordIndex, TEXT};
use crate::analysis::{Kind, analyze};
use crate::{Result, Signals, TermList};

/// A longer query keeps its rarest terms.
const MOST_TERMS: usize = 64;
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
    pub fn ceiling(&self) -> f32 {
        self.group_weights
            .iter()
            .copied()
            .fold(self.weight, f32::max)
    }
}

#[derive(Debug, Clone, Default)]
pub struct KeywordQuery {
    /// The distinct terms that some row holds.
    pub terms: Vec<QueryTerm>,
    /// The pairs of `terms` that stand side by side in the text.
    pub neighbours: Vec<(usize, usize)>,
    /// The weight of all distinct terms, with those that no row holds.
    pub total_weight: f32,
    /// The signals that the keyword index can tell.
    pub signals: Signals,
}

fn idf(holders: u32, rows: u32) -> f32 {
    (1.0 + (rows.saturating_sub(holders) as f32 + 0.5) / (holders as f32 + 0.5)).ln()
}

impl KeywordIndex {
    pub fn query(&self, text: &str, domain: &TermList) -> Result<KeywordQuery> {
        let (mut texts, mut kinds) = (Vec::new(), Vec::new());
        analyze(text, |term, _, kind| {
            if kind != Kind::Character {
                texts.push(term.to_owned());
                kinds.push(kind);
            }
        });
        let highest_idf = idf(1, self.lengths.len() as u32);
        let mut query = KeywordQuery::default();
        let mut distinct = foldhash::HashSet::default();
        let (mut exact, mut domain_until) = (0, 0);
        for (at, (text, &kind)) in texts.iter().zip(&kinds).enumerate() {
            domain_until = domain_until.max(at + domain.longest_match(&texts[at..]));
            if distinct.insert(text) {
                let boost = if at < domain_until { DOMAIN_BOOST } else { 1.0 };
                exact +=
                    usize::from(at < domain_until || matches!(kind, Kind::Exact | Kind::Whole));
                let term = self.term(text, boost)?;
                query.total_weight += term.as_ref().map_or(highest_idf, |term| term.weight);
                query.terms.extend(term);
            }
        }
        let (known, all) = (query.terms.len() as f32, distinct.len().max(1) as f32);
        let mean_idf = query.terms.iter().map(|term| term.weight).sum::<f32>() / known.max(1.0);
        query.signals = Signals {
            term_density: exact as f32 / all,
            ambiguity: (1.0 - mean_idf / highest_idf).clamp(0.0, 1.0),
            known_terms: known / all,
            ..Signals::default()
        };
        query.terms.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        query.terms.truncate(MOST_TERMS);

        // Overlapping pairs of ideographs reward proximity by themselves.
        let words = texts
            .iter()
            .zip(kinds)
            .filter(|(_, kind)| matches!(kind, Kind::Word | Kind::Exact));
        let words: Vec<_> = words
            .map(|(text, _)| query.terms.iter().position(|term| term.text == *text))
            .collect();
        query.neighbours = words
            .array_windows()
            .filter_map(|[first, second]| first.zip(*second))
            .collect();
        query.neighbours.sort_unstable();
        query.neighbours.dedup();
        Ok(query)
    }

    /// Looks a term up. In each group it weighs the more of its IDF there and its IDF overall, so a
    /// word that fills thousands of guides still tells a few regulations apart.
    pub fn term(&self, text: &str, boost: f32) -> Result<Option<QueryTerm>> {
        let Some(info) = self
            .postings
            .get_term_info(&Term::from_field_text(TEXT, text))?
        else {
            return Ok(None);
        };
        let overall = idf(info.doc_freq, self.lengths.len() as u32);
        let mut group_weights = Vec::new();
        if self.groups.len() > 1 {
            let mut list = self.blocks(&info)?;
            let (mut start, mut holders_before) = (0, 0);
            for &end in &self.groups {
                let holders_so_far = list.rank(end);
                group_weights.push(
                    boost * overall.max(idf((holders_so_far - holders_before).max(1), end - start)),
                );
                (start, holders_before) = (end, holders_so_far);
            }
        }
        Ok(Some(QueryTerm {
            text: text.to_owned(),
            info,
            weight: boost * overall,
            group_weights,
        }))
    }
}
