//! Measures intents and rewrites on labelled files, with the code that serves requests.

mod intents;
mod rewrite;

use std::borrow::Cow;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use signalbox_core::bundle::Bundle;
use signalbox_files::{FileError, read_rows};
use signalbox_protocol::history::Turn;
use signalbox_protocol::understand::Understanding;

pub use self::intents::IntentReport;
pub use self::rewrite::RewriteReport;
use super::{Ask, Refiner, Result};

/// What is measured.
pub struct Evaluator<'a> {
    /// The filter's side.
    pub bundle: &'a Bundle,
    /// The tiers that follow.
    pub refiner: &'a Refiner,
    /// With none, the LLM judge and the LLM rewrite are left out.
    pub upstreams: Option<&'a dyn Ask>,
}

/// An earlier message in a labelled row's `history`.
#[derive(Deserialize)]
struct Said {
    role: String,
    content: String,
}

struct Outcome {
    filter: Understanding,
    last: Understanding,
    filter_time: Duration,
    total_time: Duration,
    is_degraded: bool,
}

impl Evaluator<'_> {
    async fn run(&self, text: &str, history: &[Said]) -> Outcome {
        let turns = history
            .iter()
            .filter(|said| ["user", "assistant"].contains(&said.role.as_str()));
        let history: Vec<Turn<'_>> = turns
            .map(|it| Turn {
                from_user: it.role == "user",
                text: Cow::Borrowed(&it.content),
            })
            .collect();
        let start = Instant::now();
        let mut filter = self.bundle.understand(text, &history);
        self.bundle.complete(&mut filter, &history);
        let filter_time = start.elapsed();
        let second = self
            .refiner
            .would_reconsider(&filter)
            .then(|| self.refiner.reconsider(filter.clone()));
        let mut is_degraded = second == Some(None);
        let mut last = second.flatten().unwrap_or_else(|| filter.clone());
        if let Some(upstreams) = self.upstreams {
            is_degraded |= !self
                .refiner
                .consult(&mut last, text, &history, upstreams)
                .await
                .is_empty();
        }
        let total_time = if filter.wants_sidecar {
            start.elapsed()
        } else {
            filter_time
        };
        Outcome {
            filter,
            last,
            filter_time,
            total_time,
            is_degraded,
        }
    }
}

fn labelled_rows<T: DeserializeOwned>(file: &Path, columns: &[&str]) -> Result<Vec<T>> {
    let rows: Vec<T> = read_rows(file, columns)?
        .into_iter()
        .map(|row| row.value)
        .collect();
    if rows.is_empty() {
        Err(FileError::new(file, "this file holds no rows").into())
    } else {
        Ok(rows)
    }
}

/// The share of `outcomes` that are true, if there are any.
fn share(outcomes: impl Iterator<Item = bool>) -> Option<f64> {
    mean(outcomes.map(f64::from))
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

fn percent(share: Option<f64>) -> String {
    share.map_or_else(|| "-".to_owned(), |share| format!("{:.1}%", 100.0 * share))
}

/// How long rows took, in this process.
#[derive(Debug, Serialize)]
pub struct Latency {
    /// The median, in microseconds.
    pub p50_us: f64,
    /// The 99th percentile, in microseconds.
    pub p99_us: f64,
}

impl Latency {
    fn of(times: impl Iterator<Item = Duration>) -> Self {
        let mut times: Vec<Duration> = times.collect();
        times.sort_unstable();
        let at = |percent: usize| {
            times
                .get(times.len() * percent / 100)
                .map_or(0.0, |it| it.as_nanos() as f64 / 1e3)
        };
        Self {
            p50_us: at(50),
            p99_us: at(99),
        }
    }
}

impl std::fmt::Display for Latency {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "median {:.0} µs, p99 {:.0} µs", self.p50_us, self.p99_us)
    }
}
