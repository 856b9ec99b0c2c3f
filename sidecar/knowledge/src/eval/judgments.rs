//! Reads queries and relevance judgments in BEIR's layout.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use signalbox_files::{FileError, Row, read_rows};
use signalbox_ingest::Values;

use crate::error::Result;

/// Queries, each with the documents that answer it.
#[derive(Debug, Clone)]
pub struct Judgments {
    pub(super) queries: Vec<JudgedQuery>,
}

#[derive(Debug, Clone)]
pub(super) struct JudgedQuery {
    pub text: String,
    pub tenant: Option<String>,
    /// How relevant each relevant document is, by its id.
    pub gains: HashMap<String, f32>,
}

#[derive(Deserialize)]
struct QueryRow {
    #[serde(rename = "_id", alias = "id")]
    id: Values,
    text: String,
    tenant: Option<String>,
}

#[derive(Deserialize)]
struct JudgmentRow {
    #[serde(rename = "query-id")]
    query: Values,
    #[serde(rename = "corpus-id")]
    document: Values,
    score: Option<Values>,
}

impl JudgmentRow {
    /// A row without a score means that the document is relevant.
    fn gain(&self) -> Result<f32, String> {
        let Some(score) = &self.score else {
            return Ok(1.0);
        };
        let score = score.0.concat();
        match score.parse::<f32>() {
            Ok(gain) if gain.is_finite() => Ok(gain),
            _ => Err(format!("the score `{score}` is not a number")),
        }
    }
}

impl Judgments {
    /// Reads rows of `_id` and `text`, and rows of `query-id`, `corpus-id` and `score`. Unjudged
    /// queries are left out.
    pub fn read(queries: &Path, qrels: &Path) -> Result<Self> {
        let mut judged = Vec::new();
        let mut positions = HashMap::new();
        let query_rows: Vec<Row<QueryRow>> = read_rows(queries, &["text"])?;
        for Row { line, value: row } in query_rows {
            let id = row.id.0.concat();
            if positions.contains_key(&id) {
                let cause = format!("the id `{id}` is used twice");
                return Err(FileError::at(queries, line, cause).into());
            }
            positions.insert(id, judged.len());
            judged.push(JudgedQuery {
                text: row.text,
                tenant: row.tenant.filter(|tenant| !tenant.is_empty()),
                gains: HashMap::new(),
            });
        }
        let judgment_rows: Vec<Row<JudgmentRow>> = read_rows(qrels, &["query-id", "corpus-id"])?;
        for Row { line, value: row } in judgment_rows {
            let id = row.query.0.concat();
            let Some(&position) = positions.get(&id) else {
                let cause = format!("no query has the id `{id}`");
                return Err(FileError::at(qrels, line, cause).into());
            };
            let gain = row
                .gain()
                .map_err(|cause| FileError::at(qrels, line, cause))?;
            if gain > 0.0 {
                judged[position].gains.insert(row.document.0.concat(), gain);
            }
        }
        judged.retain(|query| !query.gains.is_empty());
        if judged.is_empty() {
            return Err(FileError::new(qrels, "no query has a relevant document").into());
        }
        Ok(Self { queries: judged })
    }
}
