//! One entry of the config's `knowledge:` map.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use signalbox_files::{NameOr, Secret};
use signalbox_inference::{EmbedderConfig, RerankerConfig};
use signalbox_ingest::Source;
use signalbox_search::Weight;

/// Where a knowledge base runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Site {
    /// The folder that the config's paths are relative to.
    pub base_dir: PathBuf,
    /// Where versions and written documents are kept.
    pub state_dir: PathBuf,
    /// Whether the config has tenants, in which case every document must belong to one or be
    /// declared shared.
    pub multi_tenant: bool,
}

/// A knowledge base.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KnowledgeConfig {
    /// Folders and files. A base that is filled only over HTTP needs none.
    pub sources: Vec<NameOr<Source>>,
    /// The embedding model.
    pub embedder: EmbedderConfig,
    /// A chunk's largest size in the embedder's tokens, heading included. By default 256, or the
    /// embedder's limit.
    pub chunk_tokens: Option<usize>,
    /// The domain's own words and phrases, which a search takes literally and weighs more.
    pub terms: Vec<String>,
    /// How keyword and vector scores are merged, unless a route says otherwise.
    pub weight: Weight,
    /// The cross-encoder for routes that set `rerank: true`.
    pub reranker: Option<RerankerConfig>,
    /// What a new version must pass before it serves.
    pub checks: Checks,
    /// How many versions are kept.
    pub keep: usize,
    /// Whether queries that found nothing are stored for `kb report`. They are users' text, so this
    /// is off by default.
    pub record_unanswered: bool,
    /// Storage that replicas share.
    pub storage: Option<Storage>,
}

impl Default for KnowledgeConfig {
    fn default() -> Self {
        Self {
            sources: Vec::new(),
            embedder: EmbedderConfig::default(),
            chunk_tokens: None,
            terms: Vec::new(),
            weight: Weight::default(),
            reranker: None,
            checks: Checks::default(),
            keep: 5,
            record_unanswered: false,
            storage: None,
        }
    }
}

/// What a new version must pass before it serves.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Checks {
    /// Words and phrases that some chunk must hold.
    pub required_terms: Vec<String>,
    /// Queries that must find their documents.
    pub golden: Vec<GoldenQuery>,
    /// The least share of the serving version's documents that the same sources must still hold.
    pub min_document_ratio: f32,
}

impl Default for Checks {
    fn default() -> Self {
        Self {
            required_terms: Vec::new(),
            golden: Vec::new(),
            min_document_ratio: 0.5,
        }
    }
}

/// A query that must find a document.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GoldenQuery {
    /// The query.
    pub query: String,
    /// The document that it must find.
    pub doc_id: String,
    /// Among how many hits. By default as many as a route injects.
    pub k: Option<usize>,
    /// Who asks.
    pub tenant: Option<String>,
}

/// Storage that replicas share.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Storage {
    /// `s3://bucket/prefix`, or a folder on a shared volume. The usual `AWS_*` variables apply.
    pub url: String,
    /// The address of an S3-compatible server.
    pub endpoint: Option<String>,
    /// The bucket's region.
    pub region: Option<String>,
    /// The access key's id.
    pub access_key_id: Option<Secret>,
    /// The access key's secret.
    pub secret_access_key: Option<Secret>,
    /// Whether this replica only follows what others build. It then needs no sources.
    #[serde(default)]
    pub follow: bool,
}
