//! The statistics that both reports use.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// The share of `outcomes` that are true, if there are any.
pub fn share(outcomes: impl Iterator<Item = bool>) -> Option<f64> {
    mean(outcomes.map(f64::from))
}

pub fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut sum = 0.0;
    let mut count = 0.0;
    for value in values {
        sum += value;
        count += 1.0;
    }
    (count > 0.0).then(|| sum / count)
}

pub fn percent(share: Option<f64>) -> String {
    match share {
        Some(share) => format!("{:.1}%", 100.0 * share),
        None => "-".to_owned(),
    }
}

/// How long rows took in this process, in microseconds.
#[derive(Debug, Serialize)]
pub struct Latency {
    p50_us: f64,
    p99_us: f64,
}

impl Latency {
    pub fn of(times: impl Iterator<Item = Duration>) -> Self {
        let mut times: Vec<Duration> = times.collect();
        times.sort_unstable();
        Self {
            p50_us: percentile_us(&times, 50),
            p99_us: percentile_us(&times, 99),
        }
    }
}

fn percentile_us(sorted: &[Duration], percentile: usize) -> f64 {
    let time = sorted.get(sorted.len() * percentile / 100);
    time.map_or(0.0, |time| time.as_nanos() as f64 / 1e3)
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "median {:.0} µs, p99 {:.0} µs", self.p50_us, self.p99_us)
    }
}
