//! What a search asks, and what it gets.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use signalbox_ingest::{Metadata, Values};
use signalbox_search::Weight;

use crate::error::{Error, Result};

/// The most hits that one search returns.
pub const MAX_K: usize = 1000;
const MAX_FILTER_KEYS: usize = 32;

/// A route's `retrieval:` key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RetrievalOptions {
    /// How many passages.
    pub k: usize,
    /// How keyword and vector scores are merged. By default as the knowledge base says.
    pub weight: Option<Weight>,
    /// Whether the knowledge base's `reranker` reorders the first hits.
    pub rerank: bool,
    /// Metadata that a document must have: every key, with any of its values.
    pub filter: BTreeMap<String, Values>,
    /// Whether to search again from the best hit, for questions that span documents.
    pub second_hop: bool,
    /// The least `relevance` of a passage that is injected, from 0 to 1.
    pub min_relevance: f32,
}

impl Default for RetrievalOptions {
    fn default() -> Self {
        Self {
            k: 4,
            weight: None,
            rerank: false,
            filter: BTreeMap::new(),
            second_hop: false,
            min_relevance: 0.33,
        }
    }
}

impl RetrievalOptions {
    pub(crate) fn validate(&self, has_reranker: bool) -> Result<()> {
        let cause = if !(1..=MAX_K).contains(&self.k) {
            format!("`k` must be between 1 and {MAX_K}")
        } else if !(0.0..=1.0).contains(&self.min_relevance) {
            "`min_relevance` must be between 0 and 1".to_owned()
        } else if self.filter.len() > MAX_FILTER_KEYS {
            format!("`filter` may have {MAX_FILTER_KEYS} keys")
        } else if self.rerank && !has_reranker {
            "`rerank` needs a `reranker` in the knowledge base; \
             `reranker: {}` takes the default model"
                .to_owned()
        } else {
            return Ok(());
        };
        Err(Error::Invalid(cause))
    }
}

/// One search.
#[derive(Debug, Clone, Copy)]
pub struct Query<'a> {
    /// The user's words. No character in them is special.
    pub text: &'a str,
    /// How to search.
    pub options: &'a RetrievalOptions,
    /// Who asks. Where there are tenants, a query without one sees only shared documents.
    pub tenant: Option<&'a str>,
    /// The classifier's uncertainty about the intent, from 0 to 1.
    pub intent_entropy: f32,
}

impl<'a> Query<'a> {
    /// A query from no tenant, whose intent is certain.
    pub fn new(text: &'a str, options: &'a RetrievalOptions) -> Self {
        Self {
            text,
            options,
            tenant: None,
            intent_entropy: 0.0,
        }
    }
}

/// A chunk that a search found.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Hit {
    /// Its document.
    pub doc_id: String,
    /// Sixteen hex digits that stay the same for as long as the chunk's document, heading and text
    /// do.
    pub chunk_id: String,
    /// What the hits are ordered by. It says nothing across queries.
    pub score: f32,
    /// The chunk's text.
    pub text: String,
    /// The document's title and the headings above the chunk, joined by ` > `.
    pub title: String,
    /// The keyword score.
    pub bm25: f32,
    /// The vector score.
    pub cosine: f32,
    /// Evidence that the chunk bears on the query at all, from 0 to 1.
    pub relevance: f32,
    /// The reranker's logit, if it read the chunk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerank: Option<f32>,
    /// Whether the second hop found it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub second_hop: bool,
    /// The file that it came from, or `api`.
    pub source: String,
    /// Its first and last line there: paragraphs in a DOCX, and lines of the page in a PDF.
    pub lines: [u32; 2],
    /// Its page in a PDF.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<u32>,
    /// The hash of its document's content.
    pub hash: String,
    /// Its document's metadata.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: Metadata,
}
