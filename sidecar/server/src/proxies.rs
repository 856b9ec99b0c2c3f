//! Which bundle each Envoy worker runs, as its polls say.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A worker polls about once a second.
const FORGET_AFTER: Duration = Duration::from_secs(10);
const MAX_WORKERS: usize = 65_536;

/// The workers that have polled lately.
#[derive(Default)]
pub struct Proxies {
    /// By the worker's id.
    last_polls: Mutex<HashMap<String, Poll>>,
}

/// The workers of one proxy that run one bundle.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerGroup {
    pub proxy: String,
    pub bundle: String,
}

struct Poll {
    proxy: String,
    bundle: String,
    at: Instant,
}

impl Poll {
    fn is_recent(&self) -> bool {
        self.at.elapsed() < FORGET_AFTER
    }
}

impl Proxies {
    pub fn record_poll(&self, proxy: &str, worker: &str, bundle: &str) {
        let mut polls = self.last_polls.lock();
        if polls.len() >= MAX_WORKERS {
            polls.retain(|_, poll| poll.is_recent());
        }
        if polls.len() < MAX_WORKERS {
            let poll = Poll {
                proxy: proxy.to_owned(),
                bundle: bundle.to_owned(),
                at: Instant::now(),
            };
            polls.insert(worker.to_owned(), poll);
        }
    }

    /// How many workers of each proxy run each bundle.
    pub fn worker_counts(&self) -> BTreeMap<WorkerGroup, usize> {
        let mut polls = self.last_polls.lock();
        polls.retain(|_, poll| poll.is_recent());
        let mut counts = BTreeMap::new();
        for poll in polls.values() {
            let group = WorkerGroup {
                proxy: poll.proxy.clone(),
                bundle: poll.bundle.clone(),
            };
            *counts.entry(group).or_default() += 1;
        }
        counts
    }

    pub fn workers_running(&self, bundle: &str) -> usize {
        self.last_polls
            .lock()
            .values()
            .filter(|poll| poll.bundle == bundle && poll.is_recent())
            .count()
    }
}
