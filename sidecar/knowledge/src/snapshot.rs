//! Searches one version.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use moka::sync::Cache;
use signalbox_inference::Reranker;
use signalbox_search::{Candidates, HybridIndex, Probe, RowSet, Scored, Weight};

use crate::document::{Digest, digest, hex};
use crate::engine::Engine;
use crate::version::{Facet, Version};
use crate::{Error, Hit, Notes, Query, Result, Summary, Values, metrics};

const ROW_SET_BYTES: u64 = 32 << 20;
/// The second hop starts from this many of the first hits, each counting for less, and takes two
/// rows from each.
const HOP_DISCOUNTS: [f32; 2] = [0.95, 0.85];
const ROWS_PER_HOP: usize = 2;
/// The reranker's share in the order of the hits that it reads. The fused score still knows what it
/// does not.
const RERANK_SHARE: f32 = 0.5;

/// One immutable version, ready to search. Hold it for a whole request.
pub struct Snapshot {
    pub(crate) engine: Arc<Engine>,
    pub(crate) version: Version,
    pub(crate) index: HybridIndex,
    row_sets: Cache<Digest, Arc<RowSet>>,
    latency: prometheus::Histogram,
}

#[derive(Clone, Copy)]
struct Ranked {
    row: u32,
    scored: Scored,
    rerank: Option<f32>,
    second_hop: bool,
}

impl Snapshot {
    pub(crate) fn open(engine: Arc<Engine>, version: Version) -> Result<Self> {
        let sealed = &version.sealed;
        let (dimensions, groups) = (
            sealed.entry.summary.dimensions,
            sealed.manifest.groups.clone(),
        );
        let index = HybridIndex::open(&sealed.folder, dimensions, groups, engine.terms.clone())?;
        let weigher = |_: &Digest, rows: &Arc<RowSet>| rows.as_bytes().len() as u32 + 256;
        let row_sets = Cache::builder()
            .weigher(weigher)
            .max_capacity(ROW_SET_BYTES)
            .build();
        let latency = metrics::SEARCH_SECONDS.with_label_values(&[&engine.name]);
        let snapshot = Self {
            engine,
            version,
            index,
            row_sets,
            latency,
        };
        snapshot.warm()?;
        Ok(snapshot)
    }

    /// Searches for a few of its own chunks, so that no request pays for the first page faults.
    fn warm(&self) -> Result<()> {
        let chunks = self.summary().chunks;
        for row in (0..chunks as u32).step_by(chunks.div_ceil(4).max(1)) {
            let (text, vector) = (
                self.version.chunk(row)?.1.heading,
                self.index.vectors().gather([row]),
            );
            let probe = Probe {
                text: &text,
                vector: &vector,
                k: 1,
                allowed: None,
                intent_entropy: 0.0,
                understood: 1.0,
                baseline: 0.0,
            };
            self.index.candidates(&probe)?;
        }
        Ok(())
    }

    /// The version's id.
    pub fn version(&self) -> &str {
        &self.summary().id
    }

    /// What the version holds.
    pub fn summary(&self) -> &Summary {
        &self.version.sealed.entry.summary
    }

    /// What its build noticed.
    pub fn notes(&self) -> &Notes {
        &self.version.sealed.manifest.notes
    }

    /// The `k` best chunks that the tenant may see, best first, however weak they are.
    pub fn search(&self, query: &Query) -> Result<Vec<Hit>> {
        self.hits(query, None, query.options.k)
    }

    /// As [`search`](Self::search), with a vector that the same embedder made of the query.
    pub fn search_with(&self, query: &Query, vector: &[f32]) -> Result<Vec<Hit>> {
        let (length, dimensions) = (
            signalbox_search::dot(vector, vector).sqrt(),
            self.summary().dimensions,
        );
        if vector.len() != dimensions || !length.is_normal() {
            return Err(Error::Invalid(format!(
                "`vector` must hold {dimensions} finite numbers, not all zero"
            )));
        }
        self.hits(
            query,
            Some(vector.iter().map(|value| value / length).collect()),
            query.options.k,
        )
    }

    /// At most `k` passages to put before a model: relevant, and none a copy of another. Often
    /// there are none.
    pub fn passages(&self, query: &Query) -> Result<Vec<Hit>> {
        let options = query.options;
        let (mut passages, mut texts) = (Vec::new(), Vec::<String>::new());
        for hit in self.hits(query, None, options.k.saturating_mul(2).max(16))? {
            if hit.relevance < options.min_relevance || passages.len() == options.k {
                continue;
            }
            let words = hit.text.split_whitespace().flat_map(|word| [" ", word]);
            let text = words.chain([" "]).collect::<String>().to_lowercase();
            if !texts.iter().any(|kept| kept.contains(&text)) {
                texts.push(text);
                passages.push(hit);
            }
        }
        if passages.is_empty() {
            metrics::UNANSWERED
                .with_label_values(&[&self.engine.name])
                .inc();
            self.engine.unanswered.note(query, self.version());
        }
        Ok(passages)
    }

    /// The chunk with this id, if the tenant may see it. Its scores are zero.
    pub fn chunk(&self, chunk_id: &str, tenant: Option<&str>) -> Result<Option<Hit>> {
        let allowed = self.allowed(tenant, &BTreeMap::new());
        let id = u64::from_str_radix(chunk_id, 16).ok();
        let mut rows = id
            .into_iter()
            .flat_map(|id| self.version.facets.rows(Facet::Chunk(id)));
        let row = rows.find(|&row| allowed.as_ref().is_none_or(|allowed| allowed.contains(row)));
        row.map(|row| {
            self.hit(Ranked {
                row,
                scored: Scored::default(),
                rerank: None,
                second_hop: false,
            })
        })
        .transpose()
    }

    pub(crate) fn hits(
        &self,
        query: &Query,
        vector: Option<Vec<f32>>,
        count: usize,
    ) -> Result<Vec<Hit>> {
        let (options, engine) = (query.options, &self.engine);
        options.validate(engine.reranker.is_some())?;
        let _timer = self.latency.start_timer();
        let allowed = self.allowed(query.tenant, &options.filter);
        if query.text.trim().is_empty()
            || allowed.as_ref().is_some_and(|allowed| allowed.is_empty())
        {
            return Ok(Vec::new());
        }
        let vector = vector.map_or_else(|| engine.embedder.embed_query(query.text), Ok)?;
        let reranker = engine
            .reranker
            .as_ref()
            .filter(|reranker| options.rerank && reranker.reads(query.text));
        let probe = self.probe(
            query,
            &vector,
            count.max(reranker.map_or(0, Reranker::candidates)),
            allowed.as_deref(),
        )?;
        let weight = options.weight.unwrap_or(engine.weight);
        let fused = self.index.candidates(&probe)?.rank(&weight).into_iter();
        let mut ranked: Vec<_> = fused
            .map(|(row, scored)| Ranked {
                row,
                scored,
                rerank: None,
                second_hop: false,
            })
            .collect();
        if let Some(reranker) = reranker {
            self.rerank(reranker, probe.text, &mut ranked)?;
        }
        if options.second_hop {
            self.hop(&probe, &weight, &mut ranked)?;
        }
        ranked
            .into_iter()
            .take(count)
            .map(|ranked| self.hit(ranked))
            .collect()
    }

    /// What any weight would choose from, for fitting one.
    pub(crate) fn candidates(&self, query: &Query, vector: &[f32]) -> Result<Candidates> {
        let allowed = self.allowed(query.tenant, &query.options.filter);
        Ok(self.index.candidates(&self.probe(
            query,
            vector,
            query.options.k,
            allowed.as_deref(),
        )?)?)
    }

    fn probe<'a>(
        &self,
        query: &Query<'a>,
        vector: &'a [f32],
        k: usize,
        allowed: Option<&'a RowSet>,
    ) -> Result<Probe<'a>> {
        let probe = self.engine.embedder.probe(query.text, vector, k)?;
        // Vectors of text that the embedder cannot read are noise, whatever the language of the
        // query.
        let mostly_unreadable = self.notes().unreadable_chunks * 10 > self.summary().chunks * 9;
        let understood = if mostly_unreadable {
            0.0
        } else {
            probe.understood
        };
        Ok(Probe {
            allowed,
            understood,
            intent_entropy: query.intent_entropy,
            ..probe
        })
    }

    /// The rows that pass the filter and that the tenant may see, or nothing if that is all of
    /// them.
    fn allowed(
        &self,
        tenant: Option<&str>,
        filter: &BTreeMap<String, Values>,
    ) -> Option<Arc<RowSet>> {
        let (rows, facets) = (self.summary().chunks, &self.version.facets);
        let owners = self.summary().multi_tenant.then_some([None, tenant]);
        if owners.is_none() && filter.is_empty() {
            return None;
        }
        Some(self.row_sets.get_with(digest(&(owners, filter)), || {
            let visible = owners.map(|owners| {
                RowSet::of(
                    rows,
                    owners
                        .iter()
                        .flat_map(|&owner| facets.rows(Facet::Owner(owner))),
                )
            });
            let matching = filter.iter().map(|(name, values)| {
                let wanted: BTreeSet<_> = values
                    .0
                    .iter()
                    .map(|value| Facet::field(name, value))
                    .collect();
                RowSet::of(
                    rows,
                    wanted.into_iter().flat_map(|facet| facets.rows(facet)),
                )
            });
            Arc::new(
                matching
                    .chain(visible)
                    .reduce(|a, b| a.intersection(&b))
                    .unwrap_or_else(|| RowSet::of(rows, [])),
            )
        }))
    }

    /// Reorders the first hits among themselves. Each place keeps its score, so the list stays
    /// sorted.
    fn rerank(&self, reranker: &Reranker, query: &str, ranked: &mut [Ranked]) -> Result<()> {
        let text = |ranked: &Ranked| {
            self.version
                .chunk(ranked.row)
                .map(|(_, chunk)| chunk.indexed_text())
        };
        let texts = ranked
            .iter()
            .take(reranker.candidates())
            .map(text)
            .collect::<Result<Vec<_>>>()?;
        let logits = reranker.score(query, &texts)?;
        if logits.len() < texts.len() {
            metrics::RERANK_DEADLINES
                .with_label_values(&[&self.engine.name])
                .inc();
        }
        let read = &mut ranked[..logits.len()];
        let scores: Vec<f32> = read.iter().map(|ranked| ranked.scored.score).collect();
        for (ranked, logit) in read.iter_mut().zip(logits) {
            ranked.rerank = Some(logit);
            // Logits span about twenty.
            ranked.scored.score =
                RERANK_SHARE * logit / 20.0 + (1.0 - RERANK_SHARE) * ranked.scored.score;
        }
        sort(read);
        read.iter_mut()
            .zip(scores)
            .for_each(|(ranked, score)| ranked.scored.score = score);
        Ok(())
    }

    /// Places just behind each of the first hits the rows of other documents that best continue
    /// from it.
    fn hop(&self, probe: &Probe, weight: &Weight, ranked: &mut Vec<Ranked>) -> Result<()> {
        let seeds: Vec<_> = ranked.iter().copied().zip(HOP_DISCOUNTS).collect();
        for (seed, discount) in seeds {
            let (document, chunk) = self.version.chunk(seed.row)?;
            let own_rows = self.version.document(document)?.rows;
            let mut next = self
                .index
                .follow(probe, weight, (seed.row, &chunk.indexed_text()))?;
            next.retain(|(row, _)| !own_rows.contains(row));
            let best = next
                .first()
                .map_or(1.0, |(_, scored)| scored.score.max(f32::EPSILON));
            for (row, scored) in next.into_iter().take(ROWS_PER_HOP) {
                // It bears on the query through the seed, not by its own words.
                let share = discount * scored.score / best;
                let (score, relevance) = (
                    share * seed.scored.score,
                    scored.relevance.max(share * seed.scored.relevance),
                );
                let found = Ranked {
                    row,
                    scored: Scored {
                        score,
                        relevance,
                        ..scored
                    },
                    rerank: None,
                    second_hop: true,
                };
                match ranked.iter_mut().find(|known| known.row == row) {
                    Some(known) if known.scored.score < score => *known = found,
                    Some(_) => {}
                    None => ranked.push(found),
                }
            }
        }
        sort(ranked);
        Ok(())
    }

    fn hit(
        &self,
        Ranked {
            row,
            scored,
            rerank,
            second_hop,
        }: Ranked,
    ) -> Result<Hit> {
        let (number, chunk) = self.version.chunk(row)?;
        let document = self.version.document(number)?;
        Ok(Hit {
            doc_id: document.key.id,
            chunk_id: format!("{:016x}", chunk.id),
            score: scored.score,
            text: chunk.text,
            title: chunk.heading,
            bm25: scored.bm25,
            cosine: scored.cosine,
            relevance: scored.relevance,
            rerank,
            second_hop,
            source: document.source,
            lines: chunk.lines,
            page: chunk.page,
            hash: hex(&document.hash),
            metadata: document.metadata,
        })
    }
}

fn sort(ranked: &mut [Ranked]) {
    ranked.sort_by(|a, b| b.scored.score.total_cmp(&a.scored.score));
}
