//! A tool's concurrency cap, with a bounded queue.

use std::{
    sync::OnceLock,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use prometheus::IntGauge;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use crate::{Status, failure::Failure, metrics};

/// Calls that may wait for one tool's slots. Others are refused at once.
const MAX_WAITING: usize = 1024;

pub(super) struct Slots {
    cap: usize,
    free: Semaphore,
    /// Calls that hold a slot or wait for one.
    claimed: AtomicUsize,
    tool: String,
    /// Made at the first call, so that thousands of idle tools cost Prometheus no series.
    gauge: OnceLock<IntGauge>,
}

pub(super) struct Slot<'a> {
    slots: &'a Slots,
    permit: Option<SemaphorePermit<'a>>,
}

impl Slots {
    pub fn new(tool: &str, cap: usize) -> Self {
        Self {
            cap,
            free: Semaphore::new(cap),
            claimed: 0.into(),
            tool: tool.to_owned(),
            gauge: OnceLock::new(),
        }
    }

    pub fn cap(&self) -> usize {
        self.cap
    }

    fn gauge(&self) -> &IntGauge {
        self.gauge
            .get_or_init(|| metrics::IN_FLIGHT.with_label_values(&[&self.tool]))
    }

    pub async fn take(&self, patience: Duration) -> Result<Slot<'_>, Failure> {
        let mut slot = Slot {
            slots: self,
            permit: None,
        };
        self.gauge().inc();
        if self.claimed.fetch_add(1, Ordering::Relaxed) < self.cap + MAX_WAITING {
            slot.permit = timeout(patience, self.free.acquire())
                .await
                .ok()
                .and_then(Result::ok);
        }
        let overloaded =
            || Failure::not_sent(Status::Overloaded, "The tool has too many calls in flight.");
        if slot.permit.is_some() {
            Ok(slot)
        } else {
            Err(overloaded())
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.slots.claimed.fetch_sub(1, Ordering::Relaxed);
        self.slots.gauge().dec();
    }
}
