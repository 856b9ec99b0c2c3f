//! Proposes timeouts and concurrency caps from the audit log.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use serde::Serialize;
use signalbox_files::FileError;

use crate::{Status, descriptor::MAX_TIMEOUT_MS, executor::audit::Record};

/// Fewer calls than this say too little about a tail.
const MIN_CALLS: usize = 100;
const CONCURRENCY_HEADROOM: f64 = 1.5;

/// What the log says of one tool.
#[derive(Debug, Serialize)]
pub struct Advice {
    /// The tool's name.
    pub tool: String,
    /// The calls that reached it.
    pub calls: usize,
    /// The median duration.
    pub p50_ms: f64,
    /// The 95th percentile.
    pub p95_ms: f64,
    /// The 99th percentile.
    pub p99_ms: f64,
    /// The proposal: max(1.5·p99, 2·p95), up to the limit of 30 s.
    pub timeout_ms: u64,
    /// The most calls that were in flight at once.
    pub peak_concurrency: u64,
    /// The proposal: half as much again.
    pub max_concurrency: u64,
    /// Reasons to doubt the proposals.
    pub notes: Vec<String>,
}

#[derive(Default)]
struct History {
    /// Each call's start, in microseconds, and duration.
    calls: Vec<(i64, f64)>,
    timed_out: usize,
    overloaded: usize,
}

/// Reads an audit log. Other lines may be mixed in, as when it went to standard error.
pub fn advise(log: &Path) -> Result<Vec<Advice>, FileError> {
    let unreadable = |error| FileError::new(log, error);
    let mut histories = BTreeMap::<String, History>::new();
    for line in BufReader::new(File::open(log).map_err(unreadable)?).split(b'\n') {
        let line = line.map_err(unreadable)?;
        let Ok(record) = serde_json::from_slice::<Record>(line.trim_prefix("\u{feff}".as_bytes()))
        else {
            continue;
        };
        let history = histories.entry(record.tool).or_default();
        history.timed_out += usize::from(record.status == Status::Timeout);
        history.overloaded += usize::from(record.status == Status::Overloaded);
        if record.sent && !record.cache_hit && record.fallback.is_none() {
            history
                .calls
                .push((record.time.as_microsecond(), record.duration_ms));
        }
    }
    if histories.is_empty() {
        return Err(FileError::new(
            log,
            "there are no audit records in this file",
        ));
    }
    let called = histories
        .into_iter()
        .filter(|(_, history)| !history.calls.is_empty());
    Ok(called.map(|(tool, history)| history.advice(tool)).collect())
}

impl History {
    fn advice(&self, tool: String) -> Advice {
        let mut durations: Vec<f64> = self.calls.iter().map(|(_, duration)| *duration).collect();
        durations.sort_by(f64::total_cmp);
        let calls = durations.len();
        let [p50_ms, p95_ms, p99_ms] =
            [50, 95, 99].map(|percent| durations[(calls * percent).div_ceil(100) - 1]);
        let timeout_ms = (1.5 * p99_ms).max(2.0 * p95_ms).ceil() as u64;
        let peak_concurrency = self.peak_concurrency();
        let notes = [
            (
                calls < MIN_CALLS,
                format!("only {calls} calls; the percentiles are rough"),
            ),
            (
                self.timed_out * 100 > calls,
                format!(
                    "{} calls timed out, so the true tail is longer",
                    self.timed_out
                ),
            ),
            (
                self.overloaded > 0,
                format!(
                    "{} calls found no free slot, so the true peak is higher",
                    self.overloaded
                ),
            ),
            (
                timeout_ms > MAX_TIMEOUT_MS,
                "too slow for a timeout of 30 s; have it answer 202".to_owned(),
            ),
        ];
        Advice {
            timeout_ms: timeout_ms.clamp(1, MAX_TIMEOUT_MS),
            max_concurrency: (peak_concurrency as f64 * CONCURRENCY_HEADROOM).ceil() as u64,
            notes: notes
                .into_iter()
                .filter(|(applies, _)| *applies)
                .map(|(_, note)| note)
                .collect(),
            tool,
            calls,
            p50_ms,
            p95_ms,
            p99_ms,
            peak_concurrency,
        }
    }

    fn peak_concurrency(&self) -> u64 {
        let edges = |&(start, ms): &(i64, f64)| {
            [
                (start, 1),
                (start.saturating_add(((ms * 1000.0) as i64).max(1)), -1),
            ]
        };
        let mut edges: Vec<(i64, i64)> = self.calls.iter().flat_map(edges).collect();
        edges.sort_unstable();
        let in_flight = edges.iter().scan(0, |in_flight, (_, change)| {
            *in_flight += change;
            Some(*in_flight)
        });
        in_flight.max().unwrap_or_default().unsigned_abs()
    }
}
