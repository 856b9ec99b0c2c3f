//! Groups unanswered queries by topic.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use signalbox_inference::Embedder;
use signalbox_search::{dot, terms};

use super::{Rating, Record};
use crate::error::Result;

/// Only the most frequent of the distinct unanswered queries are embedded.
const MAX_CLUSTERED_QUERIES: usize = 2000;
/// How alike two queries of one cluster are, between unrelated at 0 and the same at 1.
const MIN_SIMILARITY: f32 = 0.5;
/// A query is compared by its vector if the embedder understands more than this share of it, and
/// otherwise by its words.
const MIN_UNDERSTOOD: f32 = 0.7;

/// Unanswered queries on one topic.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Cluster {
    /// Who asked.
    pub tenant: Option<String>,
    /// How often.
    pub count: usize,
    /// The distinct queries, most frequent first.
    pub queries: Vec<String>,
}

/// A distinct query of one tenant.
pub(super) struct CountedQuery<'a> {
    tenant: &'a Option<String>,
    text: &'a str,
    count: usize,
}

/// The distinct unanswered queries, most frequent first.
pub(super) fn count_unanswered(records: &[Record]) -> Vec<CountedQuery<'_>> {
    let mut counts = BTreeMap::new();
    for Record { feedback, .. } in records {
        if feedback.rating == Rating::Unanswered
            && let Some(query) = &feedback.query
        {
            *counts.entry((&feedback.tenant, query.trim())).or_insert(0) += 1;
        }
    }
    let mut queries: Vec<_> = counts
        .into_iter()
        .map(|((tenant, text), count)| CountedQuery {
            tenant,
            text,
            count,
        })
        .collect();
    queries.sort_by_key(|query| Reverse(query.count));
    queries
}

/// Each query joins the cluster whose most frequent query it is most like, or starts one.
pub(super) fn cluster(queries: &[CountedQuery], embedder: &Embedder) -> Result<Vec<Cluster>> {
    let mut topics: Vec<Topic> = Vec::new();
    for query in queries.iter().take(MAX_CLUSTERED_QUERIES) {
        let features = Features::of(query.text, embedder)?;
        let baseline = embedder.baseline()?;
        let nearest = topics
            .iter_mut()
            .filter(|topic| topic.cluster.tenant == *query.tenant)
            .map(|topic| (features.similarity(&topic.leader, baseline), topic))
            .filter(|(similarity, _)| *similarity >= MIN_SIMILARITY)
            .max_by(|(a, _), (b, _)| a.total_cmp(b));
        match nearest {
            Some((_, topic)) => {
                topic.cluster.count += query.count;
                topic.cluster.queries.push(query.text.to_owned());
            }
            None => topics.push(Topic {
                leader: features,
                cluster: Cluster {
                    tenant: query.tenant.clone(),
                    count: query.count,
                    queries: vec![query.text.to_owned()],
                },
            }),
        }
    }
    topics.sort_by_key(|topic| Reverse(topic.cluster.count));
    Ok(topics.into_iter().map(|topic| topic.cluster).collect())
}

/// A cluster that is being formed.
struct Topic {
    cluster: Cluster,
    /// Its most frequent query.
    leader: Features,
}

struct Features {
    vector: Vec<f32>,
    words: BTreeSet<String>,
    is_understood: bool,
}

impl Features {
    fn of(query: &str, embedder: &Embedder) -> Result<Self> {
        Ok(Self {
            vector: embedder.embed_query(query)?,
            words: BTreeSet::from_iter(terms(query)),
            is_understood: embedder.understands(query) > MIN_UNDERSTOOD,
        })
    }

    /// `baseline` is the cosine that the embedder gives unrelated texts.
    fn similarity(&self, other: &Self, baseline: f32) -> f32 {
        if self.is_understood {
            return (dot(&self.vector, &other.vector) - baseline) / (1.0 - baseline);
        }
        let shared = self.words.intersection(&other.words).count();
        let possible = self.words.len().min(other.words.len()).max(1);
        shared as f32 / possible as f32
    }
}
