//! Which bundle each Envoy worker runs, as its polls say.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A worker polls about once a second.
const FORGET_AFTER: Duration = Duration::from_secs(10);
const MAX_WORKERS: usize = 65_536;

struct Sighting {
    proxy: String,
    bundle: String,
    at: Instant,
}

impl Sighting {
    fn is_recent(&self) -> bool {
        self.at.elapsed() < FORGET_AFTER
    }
}

#[derive(Default)]
pub struct Proxies(Mutex<HashMap<String, Sighting>>);

impl Proxies {
    pub fn saw(&self, proxy: &str, worker: &str, bundle: &str) {
        let mut workers = self.0.lock();
        if workers.len() >= MAX_WORKERS {
            workers.retain(|_, sighting| sighting.is_recent());
        }
        if workers.len() < MAX_WORKERS {
            workers.insert(
                worker.to_owned(),
                Sighting {
                    proxy: proxy.to_owned(),
                    bundle: bundle.to_owned(),
                    at: Instant::now(),
                },
            );
        }
    }

    /// How many workers of each proxy run each bundle.
    pub fn census(&self) -> BTreeMap<(String, String), usize> {
        let mut workers = self.0.lock();
        workers.retain(|_, sighting| sighting.is_recent());
        let mut counts = BTreeMap::new();
        for Sighting { proxy, bundle, .. } in workers.values() {
            *counts.entry((proxy.clone(), bundle.clone())).or_default() += 1;
        }
        counts
    }

    pub fn workers_running(&self, bundle: &str) -> usize {
        self.0
            .lock()
            .values()
            .filter(|sighting| sighting.bundle == bundle && sighting.is_recent())
            .count()
    }
}
