//! `signalbox eval rewrite`.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use signalbox_intent::table::Key;
use signalbox_intent::text::{Text, normalise};
use signalbox_runtime::Progress;

use super::{Evaluator, Latency, Said, labelled_rows, mean, percent, share};
use crate::Result;

const WORST_SHOWN: usize = 10;

#[derive(Deserialize)]
struct Row {
    query: String,
    rewrite: String,
    #[serde(default)]
    history: Vec<Said>,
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

impl Evaluator<'_> {
    /// Rewrites a file's rows of `query`, `rewrite` and, optionally, `history` and `topic`.
    pub async fn rewrite(&self, file: &Path) -> Result<RewriteReport> {
        let (mut cases, mut outcomes) = (Vec::new(), Vec::new());
        let rows = labelled_rows(file, &["query", "rewrite"])?;
        let progress = Progress::items("evaluating rows", rows.len());
        for Row {
            query,
            rewrite,
            mut history,
            topic,
        } in rows
        {
            progress.advance(1);
            history.splice(
                ..0,
                topic.map(|content| Said {
                    role: "user".to_owned(),
                    content,
                }),
            );
            let outcome = self.run(&query, &history).await;
            let found = outcome.last.query.clone();
            cases.push(Case {
                token_f1: token_f1(&found, &rewrite),
                query,
                expected: rewrite,
                found,
            });
            outcomes.push(outcome);
        }
        let unchanged = |case: &Case| token_f1(&case.query, &case.expected);
        let mut report = RewriteReport {
            rows: cases.len(),
            token_f1: mean(cases.iter().map(|case| case.token_f1)).unwrap_or_default(),
            unchanged_token_f1: mean(cases.iter().map(unchanged)).unwrap_or_default(),
            accuracy: share(cases.iter().map(|case| case.token_f1 == 1.0)),
            left_alone: share(
                cases
                    .iter()
                    .filter(|case| unchanged(case) == 1.0)
                    .map(|case| case.token_f1 == 1.0),
            ),
            left_filter: share(outcomes.iter().map(|outcome| outcome.filter.wants_sidecar)),
            degraded: outcomes
                .iter()
                .filter(|outcome| outcome.is_degraded)
                .count(),
            latency: Latency::of(outcomes.iter().map(|outcome| outcome.filter_time)),
            worst: cases,
        };
        report.worst.retain(|case| case.token_f1 < 1.0);
        report
            .worst
            .sort_by(|a, b| a.token_f1.total_cmp(&b.token_f1));
        report.worst.truncate(WORST_SHOWN);
        Ok(report)
    }
}

fn token_f1(found: &str, expected: &str) -> f64 {
    let mut counts: HashMap<Key, [u32; 2]> = HashMap::new();
    for (side, text) in [found, expected].into_iter().enumerate() {
        Text::new(normalise(text))
            .view()
            .words()
            .for_each(|word| counts.entry(word.key).or_default()[side] += 1);
    }
    let (shared, all) = counts.values().fold((0, 0), |(shared, all), &[a, b]| {
        (shared + a.min(b), all + a + b)
    });
    if all == 0 {
        1.0
    } else {
        f64::from(2 * shared) / f64::from(all)
    }
}

impl fmt::Display for RewriteReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Case {
            query,
            expected,
            found,
            token_f1,
        } in &self.worst
        {
            writeln!(
                f,
                "{token_f1:.2}  {query:?}\n      expected {expected:?}\n      found    {found:?}"
            )?;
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
