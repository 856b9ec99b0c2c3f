//! The models and settings that a knowledge base's versions are built and searched with.

use std::sync::{Arc, OnceLock};

use signalbox_inference::{Embedder, Reranker};
use signalbox_ingest::{digest, hex};
use signalbox_search::{TermList, Weight};

use crate::error::{Error, Result};
use crate::head::{Summary, VersionEntry};
use crate::spec::Spec;
use crate::{store, version};

const DEFAULT_CHUNK_TOKENS: usize = 256;
const MIN_CHUNK_TOKENS: usize = 32;

pub(crate) struct Models {
    pub embedder: Arc<Embedder>,
    pub reranker: Option<Reranker>,
    pub weight: Weight,
    pub terms: TermList,
    pub chunk_tokens: usize,
    /// What every version that this config builds has in common. Its id and counts are blank.
    pub summary_template: Summary,
}

impl Models {
    fn load(spec: &Spec) -> Result<Self> {
        let Spec { config, site, .. } = spec;
        let embedder = Embedder::open(&config.embedder, &site.base_dir)?;
        let chunk_tokens = chunk_size(config.chunk_tokens, &embedder)?;
        let settings = (
            version::FORMAT,
            embedder.fingerprint(),
            chunk_tokens,
            site.multi_tenant,
        );
        let summary_template = Summary {
            sources: hex(&digest(&store::encode(&config.sources))),
            settings: hex(&digest(&settings)),
            embedder: embedder.fingerprint().to_owned(),
            dimensions: embedder.dimensions(),
            multi_tenant: site.multi_tenant,
            ..Summary::default()
        };
        let reranker = match &config.reranker {
            Some(reranker) => Some(Reranker::open(reranker, &site.base_dir)?),
            None => None,
        };
        Ok(Self {
            embedder,
            reranker,
            weight: config.weight,
            terms: TermList::new(&config.terms),
            chunk_tokens,
            summary_template,
        })
    }

    /// Whether this config may search the version. One built without tenants would show everything
    /// to each of them.
    pub fn can_search(&self, entry: &VersionEntry) -> bool {
        entry.summary.embedder == self.summary_template.embedder
            && entry.summary.multi_tenant == self.summary_template.multi_tenant
    }

    /// Whether the version was built from this config's sources, with its settings.
    pub fn matches_config(&self, entry: &VersionEntry) -> bool {
        entry.summary.settings == self.summary_template.settings
            && entry.summary.sources == self.summary_template.sources
    }
}

fn chunk_size(configured: Option<usize>, embedder: &Embedder) -> Result<usize> {
    let usable = embedder.max_document_tokens();
    // A model's advertised length counts its special tokens, and is accepted as a way to say "all
    // of it".
    let advertised = embedder.max_tokens();
    let tokens = configured.unwrap_or(DEFAULT_CHUNK_TOKENS.min(usable));
    if !(MIN_CHUNK_TOKENS.min(usable)..=advertised).contains(&tokens) {
        return Err(Error::Invalid(format!(
            "`chunk_tokens` must be between {MIN_CHUNK_TOKENS} and the embedder's {advertised}"
        )));
    }
    Ok(tokens.min(usable))
}

/// Loads the models at first use, so that listing and comparing versions need none.
pub(crate) struct LazyModels {
    spec: Arc<Spec>,
    loaded: OnceLock<Arc<Models>>,
}

impl LazyModels {
    pub fn new(spec: Arc<Spec>) -> Self {
        Self {
            spec,
            loaded: OnceLock::new(),
        }
    }

    pub fn get(&self) -> Result<&Arc<Models>> {
        if let Some(models) = self.loaded.get() {
            return Ok(models);
        }
        let models = Models::load(&self.spec)?;
        Ok(self.loaded.get_or_init(|| Arc::new(models)))
    }
}
