use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;
use serde_json::json;
use signalbox_files::write_atomically;
use signalbox_inference::Embedder;
use signalbox_search::{dot, terms};

use super::{Record, Verdict};
use crate::document::{digest, hex};
use crate::error::AtPath;
use crate::{Library, Result};

/// Only the most frequent of the distinct unanswered queries are embedded.
const CLUSTERED_QUERIES: usize = 2000;
/// How alike two queries of one cluster are, between unrelated at 0 and the same at 1.
const SAME_TOPIC: f32 = 0.5;

/// How a document has fared in answers.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct DocumentRecord {
    /// The document.
    pub doc_id: String,
    /// The tenant whose users gave the feedback.
    pub tenant: Option<String>,
    /// How many wrong answers drew on it.
    pub wrong: usize,
    /// How many helpful answers drew on it.
    pub helpful: usize,
    /// The versions that gave the wrong answers.
    pub versions: BTreeSet<String>,
    /// What users said of them.
    pub comments: Vec<String>,
}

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

/// Where a knowledge base lets its users down.
#[derive(Serialize)]
pub struct Report {
    /// The documents behind wrong answers, worst first.
    pub documents: Vec<DocumentRecord>,
    /// What was asked in vain, most often first.
    pub unanswered: Vec<Cluster>,
    #[serde(skip)]
    records: Vec<Record>,
}

impl Report {
    pub(super) fn of(records: Vec<Record>, library: &Library) -> Result<Self> {
        let (mut documents, mut asked) = (BTreeMap::new(), BTreeMap::new());
        for Record {
            feedback, doc_ids, ..
        } in &records
        {
            if let (Verdict::Unanswered, Some(query)) = (feedback.verdict, &feedback.query) {
                *asked.entry((&feedback.tenant, query.trim())).or_insert(0) += 1;
            }
            for doc_id in doc_ids {
                let new = || DocumentRecord {
                    doc_id: doc_id.clone(),
                    tenant: feedback.tenant.clone(),
                    ..Default::default()
                };
                let document = documents
                    .entry((&feedback.tenant, doc_id))
                    .or_insert_with(new);
                document.helpful += usize::from(feedback.verdict == Verdict::Helpful);
                if feedback.verdict == Verdict::Wrong {
                    document.wrong += 1;
                    document.versions.insert(feedback.version.clone());
                    document.comments.extend(feedback.comment.clone());
                }
            }
        }
        let mut documents: Vec<_> = documents
            .into_values()
            .filter(|document| document.wrong > 0)
            .collect();
        // Often wrong and seldom helpful: a document that is in every answer is not to blame for a
        // few.
        documents.sort_by_key(|document| {
            Reverse(1000 * document.wrong * document.wrong / (document.wrong + document.helpful))
        });
        let unanswered = match asked.is_empty() {
            true => Vec::new(),
            false => cluster(asked.into_iter().collect(), &library.engine()?.embedder)?,
        };
        Ok(Self {
            documents,
            unanswered,
            records,
        })
    }

    /// Writes `examples.jsonl` for `intents.examples`, and `queries.jsonl` with `qrels.tsv` for
    /// `eval retrieval`.
    ///
    /// A judgment comes from a query with an expected document or a helpful answer. An example
    /// comes from a query with an intent; each cluster of unanswered queries gets a label to
    /// rename.
    pub fn export(&self, folder: &Path) -> Result<()> {
        let (mut examples, mut queries, mut judgments) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for Record {
            feedback, doc_ids, ..
        } in &self.records
        {
            let Some(query) = &feedback.query else {
                continue;
            };
            examples.extend(
                feedback
                    .intent
                    .iter()
                    .map(|label| json!({"text": query, "label": label}).to_string()),
            );
            let helped = doc_ids
                .first()
                .filter(|_| feedback.verdict == Verdict::Helpful);
            let Some(doc_id) = feedback.expected_doc_id.as_ref().or(helped) else {
                continue;
            };
            let id = &hex(&digest(&(&feedback.tenant, query)))[..12];
            queries
                .insert(json!({"_id": id, "text": query, "tenant": feedback.tenant}).to_string());
            judgments.insert(format!("{id}\t\"{}\"\t1", doc_id.replace('"', "\"\"")));
        }
        for (number, cluster) in (1..).zip(&self.unanswered) {
            let example =
                |query| json!({"text": query, "label": format!("unanswered_{number}")}).to_string();
            examples.extend(cluster.queries.iter().map(example));
        }
        for (name, header, lines) in [
            ("examples.jsonl", "", examples),
            ("queries.jsonl", "", queries),
            ("qrels.tsv", "query-id\tcorpus-id\tscore\n", judgments),
        ] {
            let text = lines
                .into_iter()
                .fold(header.to_owned(), |text, line| text + &line + "\n");
            write_atomically(&folder.join(name), text.as_bytes()).at(folder.join(name))?;
        }
        Ok(())
    }
}

type Asked<'a> = ((&'a Option<String>, &'a str), usize);

/// Each query joins the cluster whose most frequent query it is most like, or starts one.
fn cluster(mut asked: Vec<Asked>, embedder: &Embedder) -> Result<Vec<Cluster>> {
    asked.sort_by_key(|&(_, count)| Reverse(count));
    asked.truncate(CLUSTERED_QUERIES);
    let mut clusters: Vec<(Cluster, Vec<f32>, BTreeSet<String>)> = Vec::new();
    for ((tenant, query), count) in asked {
        let (vector, baseline) = (embedder.embed_query(query)?, embedder.baseline()?);
        let (words, readable) = (
            BTreeSet::from_iter(terms(query)),
            embedder.understands(query) > 0.7,
        );
        let likeness =
            |(_, other_vector, other_words): &(Cluster, Vec<f32>, BTreeSet<String>)| match readable
            {
                true => (dot(&vector, other_vector) - baseline) / (1.0 - baseline),
                false => {
                    words.intersection(other_words).count() as f32
                        / words.len().min(other_words.len()).max(1) as f32
                }
            };
        let own = clusters
            .iter_mut()
            .filter(|(cluster, ..)| cluster.tenant == *tenant)
            .map(|known| (likeness(known), known));
        match own
            .filter(|(likeness, _)| *likeness >= SAME_TOPIC)
            .max_by(|a, b| a.0.total_cmp(&b.0))
        {
            Some((_, (cluster, ..))) => {
                cluster.count += count;
                cluster.queries.push(query.to_owned());
            }
            None => clusters.push((
                Cluster {
                    tenant: tenant.clone(),
                    count,
                    queries: vec![query.to_owned()],
                },
                vector,
                words,
            )),
        }
    }
    clusters.sort_by_key(|(cluster, ..)| Reverse(cluster.count));
    Ok(clusters.into_iter().map(|(cluster, ..)| cluster).collect())
}
