//! A tool's concurrency limit, with a bounded queue.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use prometheus::IntGauge;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::failure::Failure;
use crate::metrics;
use crate::status::Status;

/// Calls that may wait for one tool. Others are refused at once.
const MAX_WAITING: usize = 1024;

pub(super) struct ConcurrencyLimit {
    capacity: usize,
    semaphore: Semaphore,
    /// Calls that run or wait.
    in_flight: AtomicUsize,
    tool: String,
    /// Made at the first call, so that thousands of idle tools cost Prometheus no series.
    gauge: OnceLock<IntGauge>,
}

/// Counts a call as in flight until it is dropped.
pub(super) struct Permit<'a> {
    limit: &'a ConcurrencyLimit,
    /// None while the call waits.
    acquired: Option<SemaphorePermit<'a>>,
}

impl ConcurrencyLimit {
    pub fn new(tool: &str, capacity: usize) -> Self {
        Self {
            capacity,
            semaphore: Semaphore::new(capacity),
            in_flight: AtomicUsize::new(0),
            tool: tool.to_owned(),
            gauge: OnceLock::new(),
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub async fn acquire(&self, max_wait: Duration) -> Result<Permit<'_>, Failure> {
        // The permit is made before the wait, so that a call which is cancelled is uncounted too.
        let mut permit = Permit {
            limit: self,
            acquired: None,
        };
        self.gauge().inc();
        let ahead = self.in_flight.fetch_add(1, Ordering::Relaxed);
        if ahead < self.capacity + MAX_WAITING
            && let Ok(Ok(acquired)) = timeout(max_wait, self.semaphore.acquire()).await
        {
            permit.acquired = Some(acquired);
            return Ok(permit);
        }
        let message = "The tool has too many calls in flight.";
        Err(Failure::not_sent(Status::Overloaded, message))
    }

    fn gauge(&self) -> &IntGauge {
        self.gauge
            .get_or_init(|| metrics::IN_FLIGHT.with_label_values(&[&self.tool]))
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.limit.in_flight.fetch_sub(1, Ordering::Relaxed);
        self.limit.gauge().dec();
    }
}
