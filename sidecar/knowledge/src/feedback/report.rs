//! Sums up the feedback, and exports it as data to train and evaluate on.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;
use serde_json::json;
use signalbox_files::write_atomically;
use signalbox_ingest::{digest, hex};

use super::cluster::{Cluster, cluster, count_unanswered};
use super::{Rating, Record};
use crate::error::{AtPath, Result};
use crate::models::LazyModels;

const QUERY_ID_DIGITS: usize = 12;
/// Keeps three decimals of a document's blame in an integer.
const BLAME_SCALE: usize = 1000;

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

impl DocumentRecord {
    /// High if it is often wrong and seldom helpful. A document that is in every answer is not to
    /// blame for a few.
    fn blame(&self) -> usize {
        BLAME_SCALE * self.wrong * self.wrong / (self.wrong + self.helpful)
    }
}

/// Where a knowledge base lets its users down.
#[derive(Serialize)]
pub struct Report {
    /// The documents behind wrong answers, worst first.
    pub documents: Vec<DocumentRecord>,
    /// The queries that found nothing, most often first.
    pub unanswered: Vec<Cluster>,
    #[serde(skip)]
    records: Vec<Record>,
}

impl Report {
    /// Loads the models only if there are unanswered queries to cluster.
    pub(super) fn new(records: Vec<Record>, models: &LazyModels) -> Result<Self> {
        let queries = count_unanswered(&records);
        let unanswered = if queries.is_empty() {
            Vec::new()
        } else {
            cluster(&queries, &models.get()?.embedder)?
        };
        Ok(Self {
            documents: documents_behind_wrong_answers(&records),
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
        let mut examples = BTreeSet::new();
        let mut queries = BTreeSet::new();
        let mut judgments = BTreeSet::new();
        for record in &self.records {
            let feedback = &record.feedback;
            let Some(query) = &feedback.query else {
                continue;
            };
            if let Some(intent) = &feedback.intent {
                examples.insert(example_line(query, intent));
            }
            if let Some(doc_id) = relevant_document(record) {
                let tenant = &feedback.tenant;
                let id = &hex(&digest(&(tenant, query)))[..QUERY_ID_DIGITS];
                queries.insert(json!({"_id": id, "text": query, "tenant": tenant}).to_string());
                judgments.insert(format!("{id}\t\"{}\"\t1", doc_id.replace('"', "\"\"")));
            }
        }
        for (number, cluster) in (1..).zip(&self.unanswered) {
            let label = format!("unanswered_{number}");
            examples.extend(
                cluster
                    .queries
                    .iter()
                    .map(|query| example_line(query, &label)),
            );
        }
        write_lines(&folder.join("examples.jsonl"), "", &examples)?;
        write_lines(&folder.join("queries.jsonl"), "", &queries)?;
        write_lines(
            &folder.join("qrels.tsv"),
            "query-id\tcorpus-id\tscore\n",
            &judgments,
        )
    }
}

fn documents_behind_wrong_answers(records: &[Record]) -> Vec<DocumentRecord> {
    let mut by_key = BTreeMap::new();
    for Record {
        feedback, doc_ids, ..
    } in records
    {
        for doc_id in doc_ids {
            let key = (&feedback.tenant, doc_id);
            let document = by_key.entry(key).or_insert_with(|| DocumentRecord {
                doc_id: doc_id.clone(),
                tenant: feedback.tenant.clone(),
                ..DocumentRecord::default()
            });
            match feedback.rating {
                Rating::Helpful => document.helpful += 1,
                Rating::Wrong => {
                    document.wrong += 1;
                    document.versions.insert(feedback.version.clone());
                    document.comments.extend(feedback.comment.clone());
                }
                Rating::Unanswered => {}
            }
        }
    }
    let mut documents: Vec<_> = by_key.into_values().collect();
    documents.retain(|document| document.wrong > 0);
    documents.sort_by_key(|document| Reverse(document.blame()));
    documents
}

/// The document that the user named, or else the first source of a helpful answer.
fn relevant_document(record: &Record) -> Option<&String> {
    match &record.feedback.expected_doc_id {
        Some(expected) => Some(expected),
        None if record.feedback.rating == Rating::Helpful => record.doc_ids.first(),
        None => None,
    }
}

fn example_line(text: &str, label: &str) -> String {
    json!({"text": text, "label": label}).to_string()
}

fn write_lines(path: &Path, header: &str, lines: &BTreeSet<String>) -> Result<()> {
    let mut text = header.to_owned();
    for line in lines {
        text.push_str(line);
        text.push('\n');
    }
    Ok(write_atomically(path, text.as_bytes()).at(path)?)
}
