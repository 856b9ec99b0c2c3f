//! Searches one version.

mod filter;
mod ranking;

use std::collections::BTreeMap;
use std::sync::Arc;

use signalbox_inference::Reranker;
use signalbox_ingest::hex;
use signalbox_search::{Candidates, HybridIndex, Probe, RowSet, Scored, dot};

use self::filter::RowFilter;
use self::ranking::RankedRow;
use crate::error::{Error, Result};
use crate::feedback::UnansweredQueue;
use crate::head::Summary;
use crate::metrics;
use crate::models::Models;
use crate::query::{Hit, Query};
use crate::version::{Facet, Notes, Version};

const WARM_UP_SEARCHES: usize = 4;
/// Passages are chosen from more hits than are wanted, since copies are dropped.
const HITS_PER_PASSAGE: usize = 2;
const MIN_HITS_FOR_PASSAGES: usize = 16;
/// Above this share of chunks that the embedder cannot read, only keywords rank.
const MAX_UNREADABLE_PERCENT: usize = 90;

/// One immutable version, ready to search. Hold it for a whole request.
pub struct Snapshot {
    /// The knowledge base's name.
    name: String,
    pub(crate) models: Arc<Models>,
    pub(crate) version: Version,
    index: HybridIndex,
    filter: RowFilter,
    unanswered: Arc<UnansweredQueue>,
    latency: prometheus::Histogram,
}

impl Snapshot {
    pub(crate) fn open(
        name: &str,
        version: Version,
        models: Arc<Models>,
        unanswered: Arc<UnansweredQueue>,
    ) -> Result<Self> {
        let index = HybridIndex::open(
            &version.files.folder,
            version.summary().dimensions,
            version.files.manifest.groups.clone(),
            models.terms.clone(),
        )?;
        let snapshot = Self {
            name: name.to_owned(),
            models,
            version,
            index,
            filter: RowFilter::new(),
            unanswered,
            latency: metrics::SEARCH_SECONDS.with_label_values(&[name]),
        };
        snapshot.warm_up()?;
        Ok(snapshot)
    }

    /// Searches for a few of its own chunks, so that no request pays for the first page faults.
    fn warm_up(&self) -> Result<()> {
        let chunks = self.summary().chunks;
        let step = chunks.div_ceil(WARM_UP_SEARCHES).max(1);
        for row in (0..chunks as u32).step_by(step) {
            self.index.candidates(&Probe {
                text: &self.version.chunk(row)?.chunk.heading,
                vector: &self.index.vectors().gather([row]),
                k: 1,
                allowed: None,
                intent_entropy: 0.0,
                understood: 1.0,
                baseline: 0.0,
            })?;
        }
        Ok(())
    }

    /// The version's id.
    pub fn version(&self) -> &str {
        &self.summary().id
    }

    /// What the version holds.
    pub fn summary(&self) -> &Summary {
        self.version.summary()
    }

    /// What its build noticed.
    pub fn notes(&self) -> &Notes {
        &self.version.files.manifest.notes
    }

    /// The `k` best chunks that the tenant may see, best first, however weak they are.
    pub fn search(&self, query: &Query) -> Result<Vec<Hit>> {
        self.top_hits(query, None, query.options.k)
    }

    /// As [`search`](Self::search), with a vector that the same embedder made of the query.
    pub fn search_with(&self, query: &Query, vector: &[f32]) -> Result<Vec<Hit>> {
        let dimensions = self.summary().dimensions;
        let length = dot(vector, vector).sqrt();
        if vector.len() != dimensions || !length.is_normal() {
            return Err(Error::Invalid(format!(
                "`vector` must hold {dimensions} finite numbers, not all zero"
            )));
        }
        let unit_vector = vector.iter().map(|value| value / length).collect();
        self.top_hits(query, Some(unit_vector), query.options.k)
    }

    /// At most `k` passages to put before a model: relevant, and none a copy of another. Often
    /// there are none.
    pub fn passages(&self, query: &Query) -> Result<Vec<Hit>> {
        let options = query.options;
        let count = options
            .k
            .saturating_mul(HITS_PER_PASSAGE)
            .max(MIN_HITS_FOR_PASSAGES);
        let mut passages = Vec::new();
        let mut kept_texts: Vec<String> = Vec::new();
        for hit in self.top_hits(query, None, count)? {
            if passages.len() == options.k {
                break;
            }
            if hit.relevance < options.min_relevance {
                continue;
            }
            let text = normalize_words(&hit.text);
            if !kept_texts.iter().any(|kept| kept.contains(&text)) {
                kept_texts.push(text);
                passages.push(hit);
            }
        }
        if passages.is_empty() {
            metrics::UNANSWERED.with_label_values(&[&self.name]).inc();
            self.unanswered.push(query, self.version());
        }
        Ok(passages)
    }

    /// The chunk with this id, if the tenant may see it. Its scores are zero.
    pub fn chunk(&self, chunk_id: &str, tenant: Option<&str>) -> Result<Option<Hit>> {
        let Ok(id) = u64::from_str_radix(chunk_id, 16) else {
            return Ok(None);
        };
        let allowed = self.filter.allowed(&self.version, tenant, &BTreeMap::new());
        for row in self.version.facets.rows(Facet::Chunk(id)) {
            if allowed.as_ref().is_none_or(|allowed| allowed.contains(row)) {
                return Ok(Some(self.hit(RankedRow::new(row, Scored::default()))?));
            }
        }
        Ok(None)
    }

    /// Whether some chunk holds the word or phrase.
    pub(crate) fn contains_term(&self, term: &str) -> Result<bool> {
        Ok(self.index.covers(term)?)
    }

    /// Filters, fuses, reranks and hops. Without `vector`, it embeds the query first.
    pub(crate) fn top_hits(
        &self,
        query: &Query,
        vector: Option<Vec<f32>>,
        count: usize,
    ) -> Result<Vec<Hit>> {
        let options = query.options;
        options.validate(self.models.reranker.is_some())?;
        let _timer = self.latency.start_timer();
        let allowed = self.allowed_rows(query);
        let allows_nothing = allowed.as_ref().is_some_and(|allowed| allowed.is_empty());
        if query.text.trim().is_empty() || allows_nothing {
            return Ok(Vec::new());
        }
        let vector = match vector {
            Some(vector) => vector,
            None => self.models.embedder.embed_query(query.text)?,
        };
        let reranker = self.reranker_for(query);
        let depth = count.max(reranker.map_or_default(Reranker::candidates));
        let probe = self.probe(query, &vector, depth, allowed.as_deref())?;
        let weight = options.weight.unwrap_or(self.models.weight);
        let fused = self.index.candidates(&probe)?.rank(&weight);
        let mut ranked: Vec<_> = fused
            .into_iter()
            .map(|(row, scored)| RankedRow::new(row, scored))
            .collect();
        if let Some(reranker) = reranker {
            ranking::rerank(&self.name, &self.version, reranker, probe.text, &mut ranked)?;
        }
        if options.second_hop {
            ranking::add_second_hop(&self.version, &self.index, &probe, &weight, &mut ranked)?;
        }
        ranked
            .into_iter()
            .take(count)
            .map(|ranked| self.hit(ranked))
            .collect()
    }

    /// What any weight would choose from, for fitting one.
    pub(crate) fn candidates(&self, query: &Query, vector: &[f32]) -> Result<Candidates> {
        let allowed = self.allowed_rows(query);
        let probe = self.probe(query, vector, query.options.k, allowed.as_deref())?;
        Ok(self.index.candidates(&probe)?)
    }

    fn allowed_rows(&self, query: &Query) -> Option<Arc<RowSet>> {
        self.filter
            .allowed(&self.version, query.tenant, &query.options.filter)
    }

    fn reranker_for(&self, query: &Query) -> Option<&Reranker> {
        let reranker = self.models.reranker.as_ref()?;
        (query.options.rerank && reranker.reads(query.text)).then_some(reranker)
    }

    fn probe<'a>(
        &self,
        query: &Query<'a>,
        vector: &'a [f32],
        k: usize,
        allowed: Option<&'a RowSet>,
    ) -> Result<Probe<'a>> {
        let mut probe = self.models.embedder.probe(query.text, vector, k)?;
        probe.allowed = allowed;
        probe.intent_entropy = query.intent_entropy;
        // Vectors of text that the embedder cannot read are noise, whatever the language of the
        // query.
        if self.notes().unreadable_chunks * 100 > self.summary().chunks * MAX_UNREADABLE_PERCENT {
            probe.understood = 0.0;
        }
        Ok(probe)
    }

    fn hit(&self, ranked: RankedRow) -> Result<Hit> {
        let stored = self.version.chunk(ranked.row)?;
        let document = self.version.document(stored.document_number)?;
        let chunk = stored.chunk;
        Ok(Hit {
            doc_id: document.key.id,
            chunk_id: chunk.hex_id(),
            score: ranked.scored.score,
            text: chunk.text,
            title: chunk.heading,
            bm25: ranked.scored.bm25,
            cosine: ranked.scored.cosine,
            relevance: ranked.scored.relevance,
            rerank: ranked.rerank_logit,
            second_hop: ranked.from_second_hop,
            source: document.source,
            lines: chunk.lines,
            page: chunk.page,
            hash: hex(&document.hash),
            metadata: document.metadata,
        })
    }
}

/// Lower-cases the text and puts one space around each word, so that one text contains another only
/// as whole words.
fn normalize_words(text: &str) -> String {
    let mut spaced = String::from(" ");
    for word in text.split_whitespace() {
        spaced.push_str(word);
        spaced.push(' ');
    }
    spaced.to_lowercase()
}
