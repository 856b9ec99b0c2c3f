//! Measures selection on labelled requests.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use signalbox_files::{FileError, read_rows, unknown_name};
use signalbox_inference::Embedder;

use crate::card::Card;
use crate::error::Error;
use crate::select::Ranker;

/// How well selection found the tools that requests need.
#[derive(Debug, Serialize)]
pub struct Recall {
    /// The tools chosen from.
    pub tools: usize,
    /// The requests that need a tool.
    pub queries: usize,
    /// The tools kept for each.
    pub k: usize,
    /// The mean share of a request's tools that were kept.
    pub recall: f64,
    /// The share of requests whose tools were all kept.
    pub complete: f64,
    /// The share of requests whose first choice was right.
    pub top_1: f64,
    /// The mean time of a selection.
    pub ms_per_query: f64,
}

#[derive(Deserialize)]
struct Query {
    text: String,
    tools: Names,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a list of tool names, or names with commas between them"
)]
enum Names {
    List(Vec<String>),
    /// Names with commas between them, as in a cell of a CSV file.
    Cell(String),
}

impl Names {
    fn to_vec(&self) -> Vec<&str> {
        match self {
            Self::List(names) => names.iter().map(String::as_str).collect(),
            Self::Cell(cell) => cell
                .split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .collect(),
        }
    }
}

/// A request, with the positions of the cards that it needs.
struct Case {
    text: String,
    needed: Vec<usize>,
}

/// Ranks the cards for each row of `{text, tools}` in `queries`, as selection does. It blocks.
///
/// `origin` is where the cards come from, under which their vectors are cached.
pub fn recall(
    embedder: Arc<Embedder>,
    cards: &[Card],
    origin: &Path,
    queries: &Path,
    k: usize,
) -> Result<Recall, Error> {
    let cases = read_cases(queries, cards)?;
    let ranker = Ranker::new(embedder, cards, origin)?;
    let started = Instant::now();
    let mut recall = 0.0;
    let mut complete = 0.0;
    let mut top_1 = 0.0;
    for Case { text, needed } in &cases {
        let kept = ranker.rank(text, k, |_| true)?;
        let found = needed.iter().filter(|tool| kept.contains(tool)).count();
        recall += found as f64 / needed.len() as f64;
        complete += f64::from(found == needed.len());
        top_1 += f64::from(kept.first().is_some_and(|first| needed.contains(first)));
    }
    let count = cases.len() as f64;
    Ok(Recall {
        tools: cards.len(),
        queries: cases.len(),
        k,
        recall: recall / count,
        complete: complete / count,
        top_1: top_1 / count,
        ms_per_query: started.elapsed().as_secs_f64() * 1000.0 / count,
    })
}

/// The rows that name a tool.
fn read_cases(path: &Path, cards: &[Card]) -> Result<Vec<Case>, FileError> {
    let mut positions = HashMap::new();
    for (position, card) in cards.iter().enumerate() {
        positions.insert(card.name.as_str(), position);
    }
    let mut cases = Vec::new();
    for row in read_rows::<Query>(path, &["text", "tools"])? {
        let mut needed = Vec::new();
        for name in row.value.tools.to_vec() {
            let Some(&position) = positions.get(name) else {
                let cause = unknown_name("tool", name, positions.keys());
                return Err(FileError::at(path, row.line, cause));
            };
            needed.push(position);
        }
        if !needed.is_empty() {
            let text = row.value.text;
            cases.push(Case { text, needed });
        }
    }
    if cases.is_empty() {
        return Err(FileError::new(path, "no row names a tool"));
    }
    Ok(cases)
}
