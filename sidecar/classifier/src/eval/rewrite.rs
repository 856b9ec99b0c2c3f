//! `signalbox eval rewrite`.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use signalbox_intent::table::Key;
use signalbox_intent::text::{Text, normalise};
use signalbox_runtime::Progress;

use super::evaluator::{Evaluator, Outcome};
use super::rows::{self, Message};
use super::stats::{Latency, mean, percent, share};
use crate::error::Result;

const MAX_WORST_SHOWN: usize = 10;

#[derive(Deserialize)]
struct Row {
    query: String,
    rewrite: String,
    #[serde(default)]
    history: Vec<Message>,
    /// What the conversation is about, if no turn says so. It is taken as the user's first message.
    topic: Option<String>,
}

/// How close the rewrites of a labelled file came to its own. Scores run from 0 to 1.
#[derive(Debug, Serialize)]
pub struct RewriteReport {
    rows: usize,
    /// The mean F1 over words and Chinese characters, whatever their letter case.
    token_f1: f64,
    /// The same for the queries as they came.
    unchanged_token_f1: f64,
    /// The share of rows that have just the expected words.
    accuracy: Option<f64>,
    /// Of the rows that needed no rewrite, the share that got none.
    left_alone: Option<f64>,
    /// The share of rows for which the filter called the sidecar.
    left_filter: Option<f64>,
    /// The rows for which a later tier failed or was late.
    degraded: usize,
    /// In the filter.
    #[serde(flatten)]
    latency: Latency,
    worst: Vec<Case>,
}

#[derive(Debug, Serialize)]
struct Case {
    query: String,
    expected: String,
    found: String,
    token_f1: f64,
}

impl Case {
    fn is_exact(&self) -> bool {
        self.token_f1 == 1.0
    }

    fn unchanged_token_f1(&self) -> f64 {
        token_f1(&self.query, &self.expected)
    }
}

impl Evaluator<'_> {
    /// Rewrites a file's rows of `query`, `rewrite` and, optionally, `history` and `topic`.
    pub async fn rewrite(&self, file: &Path) -> Result<RewriteReport> {
        let rows: Vec<Row> = rows::read(file, &["query", "rewrite"])?;
        let progress = Progress::items("evaluating rows", rows.len());
        let mut cases = Vec::new();
        let mut outcomes = Vec::new();
        for mut row in rows {
            progress.advance(1);
            if let Some(content) = row.topic {
                let role = "user".to_owned();
                row.history.insert(0, Message { role, content });
            }
            let outcome = self.run(&row.query, &row.history).await;
            cases.push(Case {
                token_f1: token_f1(&outcome.last.query, &row.rewrite),
                query: row.query,
                expected: row.rewrite,
                found: outcome.last.query.clone(),
            });
            outcomes.push(outcome);
        }
        Ok(RewriteReport::new(cases, &outcomes))
    }
}

impl RewriteReport {
    fn new(cases: Vec<Case>, outcomes: &[Outcome]) -> Self {
        let needed_no_rewrite = cases.iter().filter(|case| case.unchanged_token_f1() == 1.0);
        let degraded = outcomes.iter().filter(|outcome| outcome.is_degraded);
        Self {
            rows: cases.len(),
            token_f1: mean(cases.iter().map(|case| case.token_f1)).unwrap_or_default(),
            unchanged_token_f1: mean(cases.iter().map(Case::unchanged_token_f1))
                .unwrap_or_default(),
            accuracy: share(cases.iter().map(Case::is_exact)),
            left_alone: share(needed_no_rewrite.map(Case::is_exact)),
            left_filter: share(outcomes.iter().map(|outcome| outcome.filter.wants_sidecar)),
            degraded: degraded.count(),
            latency: Latency::of(outcomes.iter().map(|outcome| outcome.filter_time)),
            worst: worst(cases),
        }
    }
}

fn worst(mut cases: Vec<Case>) -> Vec<Case> {
    cases.retain(|case| !case.is_exact());
    cases.sort_by(|a, b| a.token_f1.total_cmp(&b.token_f1));
    cases.truncate(MAX_WORST_SHOWN);
    cases
}

fn token_f1(found: &str, expected: &str) -> f64 {
    let found = word_counts(found);
    let expected = word_counts(expected);
    let total: u32 = found.values().chain(expected.values()).sum();
    if total == 0 {
        return 1.0;
    }
    let mut shared = 0;
    for (word, &count) in &found {
        shared += count.min(expected.get(word).copied().unwrap_or(0));
    }
    f64::from(2 * shared) / f64::from(total)
}

fn word_counts(text: &str) -> HashMap<Key, u32> {
    let mut counts = HashMap::new();
    for word in Text::new(normalise(text)).span().words() {
        *counts.entry(word.key).or_default() += 1;
    }
    counts
}

impl fmt::Display for RewriteReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for case in &self.worst {
            writeln!(f, "{:.2}  {:?}", case.token_f1, case.query)?;
            writeln!(f, "      expected {:?}", case.expected)?;
            writeln!(f, "      found    {:?}", case.found)?;
        }
        writeln!(f, "\nrows        {}", self.rows)?;
        writeln!(
            f,
            "token F1    {:.3} (unchanged: {:.3})",
            self.token_f1, self.unchanged_token_f1
        )?;
        writeln!(f, "exact       {}", percent(self.accuracy))?;
        writeln!(
            f,
            "left alone  {} of the queries that needed no rewrite",
            percent(self.left_alone)
        )?;
        writeln!(
            f,
            "sidecar     {} of rows, {} failed or late",
            percent(self.left_filter),
            self.degraded
        )?;
        writeln!(f, "latency     {} in the filter", self.latency)
    }
}
