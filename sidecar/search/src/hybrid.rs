//! The keyword index and the vector index over the same rows.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use tantivy::directory::{MmapDirectory, RamDirectory};

use crate::fusion::scaled;
use crate::keyword::{KeywordIndex, KeywordQuery, KeywordWriter};
use crate::{
    Candidates, DenseIndex, Error, Result, RowSet, Scored, Signals, TermList, Vectors, Weight,
    terms,
};

const VECTORS_FILE: &str = "vectors.i16";
const FAISS_FILE: &str = "vectors.faiss";
/// Each index proposes at least this many rows, since the best fused row is not always near the top
/// of either.
const LEAST_DEPTH: usize = 40;
/// The rest of a longer query is not read.
const LONGEST_QUERY: usize = 16 << 10;
/// How many of a passage's rarest terms may lead to the next one.
const BRIDGE_TERMS: usize = 12;

/// One search.
#[derive(Debug, Clone, Copy)]
pub struct Probe<'a> {
    /// The query.
    pub text: &'a str,
    /// Its unit vector.
    pub vector: &'a [f32],
    /// How many rows the caller wants.
    pub k: usize,
    /// The rows that may be returned, if not all.
    pub allowed: Option<&'a RowSet>,
    /// The classifier's doubt about the query's intent, from 0 to 1.
    pub intent_entropy: f32,
    /// How far the embedder can be trusted with the query's script, from 0 to 1.
    pub understood: f32,
    /// The cosine that the embedder gives to unrelated texts.
    pub baseline: f32,
}

impl<'a> Probe<'a> {
    /// A search of all rows, with a vector that can be trusted in full.
    pub fn new(text: &'a str, vector: &'a [f32], k: usize) -> Self {
        let text = &text[..text.floor_char_boundary(LONGEST_QUERY)];
        Self {
            text,
            vector,
            k,
            allowed: None,
            intent_entropy: 0.0,
            understood: 1.0,
            baseline: 0.0,
        }
    }
}

/// Writes an index into a folder, a row at a time.
pub struct HybridWriter {
    folder: PathBuf,
    dimensions: usize,
    keywords: KeywordWriter,
    vectors: BufWriter<File>,
}

impl HybridWriter {
    /// Starts an index in `folder`, which must exist.
    pub fn create(folder: &Path, dimensions: usize) -> Result<Self> {
        let keywords =
            KeywordWriter::new(MmapDirectory::open(folder).map_err(tantivy::TantivyError::from)?)?;
        let vectors = BufWriter::with_capacity(1 << 20, File::create(folder.join(VECTORS_FILE))?);
        Ok(Self {
            folder: folder.to_owned(),
            dimensions,
            keywords,
            vectors,
        })
    }

    /// Adds the next row.
    pub fn add(&mut self, text: &str, vector: &[f32]) -> Result<()> {
        check_length(vector, self.dimensions)?;
        self.vectors
            .write_all(bytemuck::cast_slice(&Vectors::encode(vector)))?;
        self.keywords.add(text)
    }

    /// Builds and writes what remains.
    pub fn finish(mut self) -> Result<()> {
        self.vectors.flush()?;
        self.keywords.finish()?;
        DenseIndex::prepare(
            HybridIndex::stored_vectors(&self.folder, self.dimensions)?,
            &self.folder.join(FAISS_FILE),
        )
    }
}

fn check_length(vector: &[f32], dimensions: usize) -> Result<()> {
    let wrong = || {
        Error::Vector(format!(
            "a vector has {} values where {dimensions} are expected",
            vector.len()
        ))
    };
    (vector.len() == dimensions).ok_or_else(wrong)
}

/// An immutable index of numbered rows.
pub struct HybridIndex {
    keywords: KeywordIndex,
    dense: DenseIndex,
    domain: TermList,
}

impl HybridIndex {
    /// Indexes texts and their vectors without touching the disk.
    pub fn in_memory<'a>(
        dimensions: usize,
        rows: impl IntoIterator<Item = (&'a str, &'a [f32])>,
    ) -> Result<Self> {
        let (mut keywords, mut values) = (KeywordWriter::new(RamDirectory::create())?, Vec::new());
        for (text, vector) in rows {
            check_length(vector, dimensions)?;
            keywords.add(text)?;
            values.extend_from_slice(vector);
        }
        let dense = DenseIndex::build(Vectors::new(dimensions, &values))?;
        Ok(Self {
            keywords: KeywordIndex::open(&keywords.finish()?, Vec::new())?,
            dense,
            domain: TermList::default(),
        })
    }

    /// Opens what a [`HybridWriter`] wrote. `groups` lists where each run of rows with its own IDF
    /// ends.
    pub fn open(
        folder: &Path,
        dimensions: usize,
        groups: Vec<u32>,
        domain: TermList,
    ) -> Result<Self> {
        let keywords = KeywordIndex::open(&tantivy::Index::open_in_dir(folder)?, groups)?;
        let dense = DenseIndex::open(
            Self::stored_vectors(folder, dimensions)?,
            &folder.join(FAISS_FILE),
        )?;
        Ok(Self {
            keywords,
            dense,
            domain,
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
        let query = self.keywords.query(phrase, &self.domain)?;
        let Some(rarest) = query.terms.first() else {
            return Ok(false);
        };
        let holders = KeywordQuery {
            terms: vec![rarest.clone()],
            ..KeywordQuery::default()
        };
        let rows = sorted_rows(self.keywords.top(&holders, usize::MAX, None)?);
        Ok(self
            .keywords
            .score(&query, &rows)?
            .iter()
            .any(|found| found.coverage > 0.999))
    }

    /// Asks each index for its best rows among all that are allowed, and scores every one of them
    /// both ways.
    pub fn candidates(&self, probe: &Probe) -> Result<Candidates> {
        check_length(probe.vector, self.vectors().dimensions())?;
        let query = self.keywords.query(probe.text, &self.domain)?;
        let depth = LEAST_DEPTH.max(probe.k.saturating_mul(2));
        let mut proposed = self.keywords.top(&query, depth, probe.allowed)?;
        proposed.extend(self.dense.nearest(probe.vector, depth, probe.allowed)?);
        self.score(probe, &query, sorted_rows(proposed))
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
            query: probe.vector.to_vec(),
            baseline: probe.baseline,
            signals: Signals {
                intent_entropy,
                understood: probe.understood,
                ..query.signals
            },
        })
    }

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
        let query = self.keywords.query(probe.text, &self.domain)?;
        let held: HashSet<String> = terms(passage.1).into_iter().collect();
        let mut unanswered = KeywordQuery {
            terms: query.terms.clone(),
            ..KeywordQuery::default()
        };
        unanswered.terms.retain(|term| !held.contains(&term.text));
        let mut bridge = KeywordQuery::default();
        for text in held
            .iter()
            .filter(|&text| query.terms.iter().all(|term| term.text != *text))
        {
            bridge.terms.extend(
                self.keywords
                    .term(text, 1.0)?
                    .filter(|term| term.info.doc_freq > 1),
            );
        }
        bridge
            .terms
            .sort_by(|a, b| (a.info.doc_freq, &a.text).cmp(&(b.info.doc_freq, &b.text)));
        bridge.terms.truncate(BRIDGE_TERMS);

        let mut proposed = Vec::new();
        for leg in [&query, &unanswered, &bridge] {
            proposed.extend(self.keywords.top(leg, LEAST_DEPTH, probe.allowed)?);
        }
        let rows = sorted_rows(proposed);
        let leg_scores = |leg| -> Result<Vec<f32>> {
            let matches = self.keywords.score(leg, &rows)?;
            Ok(scaled(
                rows.iter()
                    .zip(&matches)
                    .map(|(&row, found)| if row == passage.0 { 0.0 } else { found.score }),
            )
            .collect())
        };
        let (unanswered, bridge) = (leg_scores(&unanswered)?, leg_scores(&bridge)?);
        let mut ranked = self.score(probe, &query, rows.clone())?.rank(weight);
        ranked.retain(|&(row, _)| row != passage.0);
        for (row, scored) in &mut ranked {
            let at = rows.partition_point(|other| other < row);
            scored.score = 0.46 * scored.score + 0.27 * unanswered[at] + 0.27 * bridge[at];
        }
        ranked.sort_by(|(_, a), (_, b)| b.score.total_cmp(&a.score));
        Ok(ranked)
    }
}

fn sorted_rows(scored: Vec<(u32, f32)>) -> Vec<u32> {
    let mut rows: Vec<u32> = scored.into_iter().map(|(row, _)| row).collect();
    rows.sort_unstable();
    rows.dedup();
    rows
}
