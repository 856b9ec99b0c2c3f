//! Measures selection on labelled requests.

use std::{collections::HashMap, path::Path, sync::Arc, time::Instant};

use serde::{Deserialize, Serialize};
use signalbox_files::{FileError, read_rows, unknown_name};
use signalbox_inference::Embedder;

use crate::{Card, Error, select::Ranker};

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
    Cell(String),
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
    let positions: HashMap<&str, usize> = cards
        .iter()
        .map(|card| card.name.as_str())
        .zip(0..)
        .collect();
    let mut cases = Vec::new();
    for row in read_rows::<Query>(queries, &["text", "tools"])? {
        let names = match &row.value.tools {
            Names::List(names) => names.iter().map(String::as_str).collect::<Vec<_>>(),
            Names::Cell(cell) => cell
                .split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .collect(),
        };
        let unknown = |name| {
            FileError::at(
                queries,
                row.line,
                unknown_name("tool", name, positions.keys()),
            )
        };
        let needed = names
            .into_iter()
            .map(|name| positions.get(name).copied().ok_or_else(|| unknown(name)));
        cases.push((needed.collect::<Result<Vec<usize>, _>>()?, row.value.text));
    }
    cases.retain(|(needed, _)| !needed.is_empty());
    if cases.is_empty() {
        return Err(FileError::new(queries, "no row names a tool").into());
    }

    let ranker = Ranker::new(embedder, cards, origin)?;
    let started = Instant::now();
    let (mut recall, mut complete, mut top_1) = (0.0, 0.0, 0.0);
    for (needed, text) in &cases {
        let kept = ranker.rank(text, k, |_| true)?;
        let found = needed.iter().filter(|tool| kept.contains(tool)).count();
        recall += found as f64 / needed.len() as f64;
        complete += f64::from(found == needed.len());
        top_1 += f64::from(kept.first().is_some_and(|first| needed.contains(first)));
    }
    let mean = |sum: f64| sum / cases.len() as f64;
    Ok(Recall {
        tools: cards.len(),
        queries: cases.len(),
        k,
        recall: mean(recall),
        complete: mean(complete),
        top_1: mean(top_1),
        ms_per_query: mean(started.elapsed().as_secs_f64() * 1000.0),
    })
}
