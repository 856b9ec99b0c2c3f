//! Finds earlier calls whose text argument means the same as a call's.
//!
//! Embeddings barely tell `order 1234` from `order 1243`, or today from tomorrow. So texts are
//! compared only within a group that has the same literals, in the same order, and the same other
//! arguments.

mod literals;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use signalbox_search::dot;

pub(super) use self::literals::literals;
use crate::metrics;
use crate::select::Selector;
use crate::tool::Tool;

const MAX_TEXTS: u64 = 20_000;
const MAX_TEXTS_PER_GROUP: usize = 512;
const MAX_TOOLS: u64 = 10_000;
/// A longer text may differ past the point at which the embedder stops reading.
const MAX_TEXT_BYTES: usize = 400;
/// Below this the embedder cannot read the text's script, and all such texts look alike to it.
const MIN_UNDERSTOOD: f32 = 0.9;
/// After a disagreement, the threshold is set this far above the similarity that misled.
const TIGHTENING: f32 = 0.01;

pub(super) struct Embedding {
    pub vector: Vec<f32>,
    /// The embedder's fingerprint.
    pub model: String,
}

/// Embeds `text`, if the embedder can be trusted with it and answers in time.
pub(super) async fn embed(
    selector: &Arc<Selector>,
    text: &str,
    timeout: Duration,
) -> Option<Embedding> {
    if text.len() > MAX_TEXT_BYTES {
        return None;
    }
    let text = text.to_owned();
    let job = selector.run_blocking(timeout, move |selector| {
        let embedder = selector.embedder().ok()?;
        if embedder.understands(&text) < MIN_UNDERSTOOD {
            return None;
        }
        Some(Embedding {
            vector: embedder.embed_query(&text).ok()?,
            model: embedder.fingerprint().to_owned(),
        })
    });
    job.await.flatten()
}

/// The texts that this replica has seen. The results themselves are in the shared cache.
pub(super) struct SemanticIndex {
    /// Each group's entries, newest first.
    groups: Cache<String, Arc<VecDeque<Arc<Entry>>>>,
    /// Thresholds that disagreements have raised, by the tool's revision.
    raised_thresholds: Cache<String, f32>,
}

struct Entry {
    vector: Vec<f32>,
    cache_key: String,
}

/// A call's text, and the group within which it is compared.
pub(super) struct Query {
    pub group: String,
    pub vector: Vec<f32>,
}

pub(super) struct Neighbor {
    pub similarity: f32,
    entry: Arc<Entry>,
}

impl Neighbor {
    pub fn cache_key(&self) -> &str {
        &self.entry.cache_key
    }
}

impl Default for SemanticIndex {
    fn default() -> Self {
        let groups = Cache::builder()
            .max_capacity(MAX_TEXTS)
            .weigher(|_, entries: &Arc<VecDeque<_>>| entries.len() as u32)
            .build();
        Self {
            groups,
            raised_thresholds: Cache::new(MAX_TOOLS),
        }
    }
}

impl SemanticIndex {
    pub fn insert(&self, query: Query, cache_key: &str) {
        let entry = Arc::new(Entry {
            vector: query.vector,
            cache_key: cache_key.to_owned(),
        });
        self.groups.entry(query.group).and_upsert_with(|group| {
            let mut entries = group.map_or_default(|group| VecDeque::clone(group.value()));
            entries.retain(|other| other.cache_key != cache_key);
            entries.push_front(entry);
            entries.truncate(MAX_TEXTS_PER_GROUP);
            Arc::new(entries)
        });
    }

    /// The texts that reach `threshold`, or the tool's raised one, nearest first.
    pub fn search(&self, query: &Query, tool: &Tool, threshold: f32) -> Vec<Neighbor> {
        let threshold = self
            .raised_thresholds
            .get(&tool.revision)
            .unwrap_or(threshold);
        let Some(entries) = self.groups.get(&query.group) else {
            return Vec::new();
        };
        let mut neighbors = Vec::new();
        for entry in entries.iter() {
            let similarity = dot(&entry.vector, &query.vector);
            if similarity >= threshold {
                neighbors.push(Neighbor {
                    similarity,
                    entry: entry.clone(),
                });
            }
        }
        neighbors.sort_by(|a, b| b.similarity.total_cmp(&a.similarity));
        neighbors
    }

    /// Records whether a real call agreed with a match. If not, the tool's threshold is raised.
    pub fn record_check(&self, tool: &Tool, similarity: f32, agrees: bool) {
        let result = if agrees { "agreed" } else { "disagreed" };
        metrics::SEMANTIC_CHECKS
            .with_label_values(&[tool.name(), result])
            .inc();
        if agrees {
            return;
        }
        let needed = similarity + TIGHTENING;
        let threshold = self
            .raised_thresholds
            .entry_by_ref(&tool.revision)
            .and_upsert_with(|old| old.map_or(needed, |old| old.value().max(needed)))
            .into_value();
        tracing::info!(
            tool = tool.name(),
            threshold,
            "a semantic match was wrong, so the threshold is raised"
        );
    }
}
