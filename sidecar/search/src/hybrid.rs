//! The keyword index and the vector index over the same rows.

mod probe;
mod second_hop;
mod writer;

use std::path::Path;

use tantivy::directory::RamDirectory;

pub use self::probe::Probe;
pub use self::writer::HybridWriter;
use crate::analysis::TermList;
use crate::dense::{DenseIndex, Vectors};
use crate::error::{Error, Result};
use crate::fusion::Candidates;
use crate::hit::sorted_rows;
use crate::keyword::{KeywordIndex, KeywordQuery, KeywordWriter};
use crate::signals::Signals;

const VECTORS_FILE: &str = "vectors.i16";
const FAISS_FILE: &str = "vectors.faiss";
/// Each index proposes at least this many rows, since the best fused row is not always near the top
/// of either.
const MIN_CANDIDATES: usize = 40;
/// Coverage is a sum of fractions, so a row with every term may fall just short of 1.
const FULL_COVERAGE: f32 = 0.999;

/// An immutable index of numbered rows.
pub struct HybridIndex {
    keywords: KeywordIndex,
    dense: DenseIndex,
    domain_terms: TermList,
}

impl HybridIndex {
    /// Indexes texts and their vectors without touching the disk.
    pub fn in_memory<'a>(
        dimensions: usize,
        rows: impl IntoIterator<Item = (&'a str, &'a [f32])>,
    ) -> Result<Self> {
        let mut keywords = KeywordWriter::new(RamDirectory::create())?;
        let mut values = Vec::new();
        for (text, vector) in rows {
            check_dimensions(vector, dimensions)?;
            keywords.add(text)?;
            values.extend_from_slice(vector);
        }
        let dense = DenseIndex::build(Vectors::new(dimensions, &values))?;
        Ok(Self {
            keywords: KeywordIndex::open(&keywords.finish()?, Vec::new())?,
            dense,
            domain_terms: TermList::default(),
        })
    }

    /// Opens what a [`HybridWriter`] wrote. `group_ends` lists where each run of rows with its own
    /// IDF ends.
    pub fn open(
        folder: &Path,
        dimensions: usize,
        group_ends: Vec<u32>,
        domain_terms: TermList,
    ) -> Result<Self> {
        let keywords = KeywordIndex::open(&tantivy::Index::open_in_dir(folder)?, group_ends)?;
        let vectors = Self::stored_vectors(folder, dimensions)?;
        let dense = DenseIndex::open(vectors, &folder.join(FAISS_FILE))?;
        Ok(Self {
            keywords,
            dense,
            domain_terms,
        })
    }

    /// The vectors of the index in `folder`, without the cost of opening the rest.
    pub fn stored_vectors(folder: &Path, dimensions: usize) -> Result<Vectors> {
        Vectors::map(dimensions, &folder.join(VECTORS_FILE))
    }

    /// Each row's vector.
    pub fn vectors(&self) -> &Vectors {
        self.dense.vectors()
    }

    /// Whether some row holds every term of `phrase`.
    pub fn covers(&self, phrase: &str) -> Result<bool> {
        let query = self.keywords.query(phrase, &self.domain_terms)?;
        let Some(rarest) = query.terms.first() else {
            return Ok(false);
        };
        let rarest = KeywordQuery::from_terms(vec![rarest.clone()]);
        let rows = sorted_rows(self.keywords.top(&rarest, usize::MAX, None)?);
        let matches = self.keywords.score(&query, &rows)?;
        Ok(matches.iter().any(|found| found.coverage > FULL_COVERAGE))
    }

    /// Asks each index for its best rows among all that are allowed, and scores every one of them
    /// both ways.
    pub fn candidates(&self, probe: &Probe) -> Result<Candidates> {
        check_dimensions(probe.vector, self.vectors().dimensions())?;
        let query = self.keywords.query(probe.text, &self.domain_terms)?;
        let depth = MIN_CANDIDATES.max(probe.k.saturating_mul(2));
        let mut hits = self.keywords.top(&query, depth, probe.allowed)?;
        hits.extend(self.dense.nearest(probe.vector, depth, probe.allowed)?);
        self.score(probe, &query, sorted_rows(hits))
    }

    fn score(&self, probe: &Probe, query: &KeywordQuery, rows: Vec<u32>) -> Result<Candidates> {
        let intent_entropy = if probe.intent_entropy.is_nan() {
            0.0
        } else {
            probe.intent_entropy.clamp(0.0, 1.0)
        };
        Ok(Candidates {
            matches: self.keywords.score(query, &rows)?,
            vectors: self.vectors().gather(rows.iter().copied()),
            rows,
            query_vector: probe.vector.to_vec(),
            baseline: probe.baseline,
            signals: Signals {
                intent_entropy,
                understood: probe.understood,
                ..query.signals
            },
        })
    }
}

fn check_dimensions(vector: &[f32], dimensions: usize) -> Result<()> {
    if vector.len() != dimensions {
        return Err(Error::Vector(format!(
            "a vector has {} values where {dimensions} are expected",
            vector.len()
        )));
    }
    Ok(())
}
