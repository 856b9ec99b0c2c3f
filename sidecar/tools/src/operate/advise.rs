//! Proposes timeouts and concurrency caps from the audit log.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::Serialize;
use signalbox_files::FileError;

use crate::descriptor::MAX_TIMEOUT_MS;
use crate::executor::audit::Record;
use crate::status::Status;

/// Fewer calls than this say too little about a tail.
const MIN_CALLS: usize = 100;
const CONCURRENCY_HEADROOM: f64 = 1.5;
const P99_HEADROOM: f64 = 1.5;
const P95_HEADROOM: f64 = 2.0;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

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

/// Reads an audit log. Other lines may be mixed in, as when it went to standard error.
pub fn advise(log: &Path) -> Result<Vec<Advice>, FileError> {
    let unreadable = |error| FileError::new(log, error);
    let file = File::open(log).map_err(unreadable)?;
    let mut histories = BTreeMap::<String, History>::new();
    for line in BufReader::new(file).split(b'\n') {
        let line = line.map_err(unreadable)?;
        if let Ok(record) = serde_json::from_slice::<Record>(line.trim_prefix(BYTE_ORDER_MARK)) {
            let history = histories.entry(record.tool.clone()).or_default();
            history.add(&record);
        }
    }
    if histories.is_empty() {
        let cause = "there are no audit records in this file";
        return Err(FileError::new(log, cause));
    }
    histories.retain(|_, history| !history.calls.is_empty());
    Ok(histories
        .into_iter()
        .map(|(tool, history)| history.advice(tool))
        .collect())
}

/// One tool's records.
#[derive(Default)]
struct History {
    /// The calls that reached the tool.
    calls: Vec<Timing>,
    timed_out: usize,
    overloaded: usize,
}

struct Timing {
    start_us: i64,
    duration_ms: f64,
}

impl History {
    fn add(&mut self, record: &Record) {
        match record.status {
            Status::Timeout => self.timed_out += 1,
            Status::Overloaded => self.overloaded += 1,
            _ => {}
        }
        if record.sent && !record.cache_hit && record.fallback.is_none() {
            self.calls.push(Timing {
                start_us: record.time.as_microsecond(),
                duration_ms: record.duration_ms,
            });
        }
    }

    fn advice(&self, tool: String) -> Advice {
        let mut durations: Vec<f64> = self.calls.iter().map(|call| call.duration_ms).collect();
        durations.sort_by(f64::total_cmp);
        let p95_ms = percentile(&durations, 95);
        let p99_ms = percentile(&durations, 99);
        let timeout_ms = (P99_HEADROOM * p99_ms).max(P95_HEADROOM * p95_ms).ceil() as u64;
        let peak_concurrency = self.peak_concurrency();
        Advice {
            tool,
            calls: self.calls.len(),
            p50_ms: percentile(&durations, 50),
            p95_ms,
            p99_ms,
            timeout_ms: timeout_ms.clamp(1, MAX_TIMEOUT_MS),
            peak_concurrency,
            max_concurrency: (peak_concurrency as f64 * CONCURRENCY_HEADROOM).ceil() as u64,
            notes: self.notes(timeout_ms),
        }
    }

    fn notes(&self, timeout_ms: u64) -> Vec<String> {
        let calls = self.calls.len();
        let mut notes = Vec::new();
        if calls < MIN_CALLS {
            notes.push(format!("only {calls} calls; the percentiles are rough"));
        }
        // More than one in a hundred hides the 99th percentile.
        if self.timed_out * 100 > calls {
            notes.push(format!(
                "{} calls timed out, so the true tail is longer",
                self.timed_out
            ));
        }
        if self.overloaded > 0 {
            notes.push(format!(
                "{} calls found no free slot, so the true peak is higher",
                self.overloaded
            ));
        }
        if timeout_ms > MAX_TIMEOUT_MS {
            notes.push("too slow for a timeout of 30 s; have it answer 202".to_owned());
        }
        notes
    }

    fn peak_concurrency(&self) -> u64 {
        let mut changes: Vec<(i64, i64)> = Vec::new();
        for call in &self.calls {
            let duration_us = ((call.duration_ms * 1000.0) as i64).max(1);
            changes.push((call.start_us, 1));
            changes.push((call.start_us.saturating_add(duration_us), -1));
        }
        changes.sort_unstable();
        let mut in_flight = 0;
        let mut peak: i64 = 0;
        for (_, change) in changes {
            in_flight += change;
            peak = peak.max(in_flight);
        }
        peak.unsigned_abs()
    }
}

fn percentile(sorted: &[f64], percent: usize) -> f64 {
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}
