use std::sync::Arc;

use crate::{Embedder, HybridIndex, Probe, Result, RowSet, Scored, Weight};

/// A hybrid index in memory, over texts with the caller's own ids. An id may have several texts, each ranked alone.
pub struct SmallIndex<Id> {
    embedder: Arc<Embedder>,
    ids: Vec<Id>,
    index: HybridIndex,
}

impl<Id> SmallIndex<Id> {
    /// Embeds and indexes the texts.
    pub fn build(embedder: Arc<Embedder>, entries: impl IntoIterator<Item = (Id, String)>) -> Result<Self> {
        let entries: Vec<_> = entries.into_iter().collect();
        let vectors = embedder.embed_documents(&entries.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>())?;
        Self::from_vectors(embedder, entries.into_iter().zip(vectors).map(|((id, text), vector)| (id, text, vector)))
    }

    /// Indexes texts that `embedder` has embedded before.
    pub fn from_vectors(
        embedder: Arc<Embedder>,
        entries: impl IntoIterator<Item = (Id, String, Vec<f32>)>,
    ) -> Result<Self> {
        let entries: Vec<_> = entries.into_iter().collect();
        let rows = entries.iter().map(|(_, text, vector)| (text.as_str(), vector.as_slice()));
        let index = HybridIndex::in_memory(embedder.dimensions(), rows)?;
        Ok(Self { embedder, ids: entries.into_iter().map(|(id, ..)| id).collect(), index })
    }

    /// The `k` best texts among those whose id is allowed, best first.
    pub fn search(&self, query: &str, k: usize, allow: impl Fn(&Id) -> bool) -> Result<Vec<(&Id, Scored)>> {
        self.search_with(query, &self.embedder.embed_query(query)?, k, None, allow)
    }

    /// As [`search`](Self::search), with the query's vector at hand and, if given, a fixed share for BM25.
    pub fn search_with(
        &self,
        query: &str,
        vector: &[f32],
        k: usize,
        keyword_weight: Option<f32>,
        allow: impl Fn(&Id) -> bool,
    ) -> Result<Vec<(&Id, Scored)>> {
        let allowed = RowSet::of(self.ids.len(), (0..).zip(&self.ids).filter(|(_, id)| allow(id)).map(|(row, _)| row));
        let allowed = Some(&allowed).filter(|allowed| allowed.len() < self.ids.len());
        let probe = Probe { allowed, ..Probe::new(&self.embedder, query, vector, k)? };
        let ranked = self.index.candidates(&probe)?.rank(&keyword_weight.map(Weight::Fixed).unwrap_or_default());
        Ok(ranked.into_iter().take(k).map(|(row, scored)| (&self.ids[row as usize], scored)).collect())
    }
}
