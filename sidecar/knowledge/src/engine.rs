//! The models and settings that a knowledge base's versions are built and searched with.

use std::sync::Arc;

use signalbox_inference::{Embedder, Reranker};
use signalbox_search::{TermList, Weight};

use crate::document::{digest, hex};
use crate::feedback::Unanswered;
use crate::{Error, Head, KnowledgeConfig, Result, Site, Summary, VersionEntry, store, version};

const DEFAULT_CHUNK_TOKENS: usize = 256;
const FEWEST_CHUNK_TOKENS: usize = 32;

pub(crate) struct Engine {
    pub name: String,
    pub embedder: Arc<Embedder>,
    pub reranker: Option<Reranker>,
    pub weight: Weight,
    pub terms: TermList,
    pub unanswered: Unanswered,
    pub chunk_tokens: usize,
    /// What every version that this config builds has in common.
    pub recipe: Summary,
    only_follows: bool,
}

impl Engine {
    pub fn load(name: &str, config: &KnowledgeConfig, site: &Site) -> Result<Self> {
        let embedder = Embedder::open(&config.embedder, &site.base_dir)?;
        let (limit, most) = (embedder.max_document_tokens(), embedder.max_tokens());
        let chunk_tokens = config
            .chunk_tokens
            .unwrap_or(DEFAULT_CHUNK_TOKENS.min(limit));
        // A model's advertised length counts its special tokens, and is accepted as a way to say
        // "all of it".
        if !(FEWEST_CHUNK_TOKENS.min(limit)..=most).contains(&chunk_tokens) {
            let fault = format!(
                "`chunk_tokens` must be between {FEWEST_CHUNK_TOKENS} and the embedder's {most}"
            );
            return Err(Error::Invalid(fault));
        }
        let chunk_tokens = chunk_tokens.min(limit);
        let recipe = Summary {
            sources: hex(&digest(&store::encode(&config.sources))),
            settings: hex(&digest(&(
                version::FORMAT,
                embedder.fingerprint(),
                chunk_tokens,
                site.multi_tenant,
            ))),
            embedder: embedder.fingerprint().to_owned(),
            dimensions: embedder.dimensions(),
            multi_tenant: site.multi_tenant,
            ..Summary::default()
        };
        Ok(Self {
            name: name.to_owned(),
            embedder,
            reranker: config
                .reranker
                .as_ref()
                .map(|reranker| Reranker::open(reranker, &site.base_dir))
                .transpose()?,
            weight: config.weight,
            terms: TermList::new(&config.terms),
            unanswered: Unanswered::new(config.record_unanswered),
            chunk_tokens,
            recipe,
            only_follows: config.only_follows(),
        })
    }

    /// Whether this config may search the version. One built without tenants would show everything
    /// to each of them.
    pub fn can_serve(&self, entry: &VersionEntry) -> bool {
        entry.summary.embedder == self.recipe.embedder
            && entry.summary.multi_tenant == self.recipe.multi_tenant
    }

    /// The versions that this process would serve, best first. What another config builds under the
    /// same name is passed over, unless an operator chose it or this replica only follows.
    pub fn servable<'h>(&self, head: &'h Head) -> impl Iterator<Item = &'h VersionEntry> {
        head.serving_order().filter(move |entry| {
            let is_own = entry.summary.settings == self.recipe.settings
                && entry.summary.sources == self.recipe.sources;
            let is_chosen = head.pinned && head.current.as_deref() == Some(entry.id());
            is_own || is_chosen || self.only_follows
        })
    }
}
