//! One record for each chat request: what was decided, what the answer drew on, and who was at
//! fault. None holds text.

mod fault;
mod log;
mod observe;
mod record;

use std::collections::VecDeque;

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use signalbox_protocol::policy::Policy;
use signalbox_protocol::report::Record;

pub use self::fault::Fault;
use self::log::DecisionLog;
pub use self::record::DecisionRecord;
use crate::metrics::FAULTS;

/// How many records the API can look up.
const MAX_RECENT: usize = 16_384;

/// The newest records, and the log of all of them.
pub struct Decisions {
    /// Oldest first.
    recent: Mutex<VecDeque<DecisionRecord>>,
    log: Option<DecisionLog>,
}

impl Decisions {
    pub fn from_environment() -> Result<Self> {
        Ok(Self {
            recent: Mutex::default(),
            log: DecisionLog::from_environment()?,
        })
    }

    /// Counts, logs and keeps what a filter reported.
    pub fn add(&self, records: Vec<Record>, policy: &Policy) {
        let now = Timestamp::now();
        for record in records {
            observe::request(&record);
            let decision = DecisionRecord::new(record, policy, now);
            if let Some(fault) = decision.fault {
                FAULTS.with_label_values(&[fault.as_str()]).inc();
            }
            if let Some(log) = &self.log {
                log.append(decision.clone());
            }
            let mut recent = self.recent.lock();
            if recent.len() == MAX_RECENT {
                recent.pop_front();
            }
            recent.push_back(decision);
        }
    }

    /// The newest `limit` records that match, newest first.
    pub fn find(
        &self,
        limit: usize,
        matches: impl Fn(&DecisionRecord) -> bool,
    ) -> Vec<DecisionRecord> {
        self.recent
            .lock()
            .iter()
            .rev()
            .filter(|decision| matches(decision))
            .take(limit)
            .cloned()
            .collect()
    }

    /// Waits until the records so far are in the log, unless it is a whole queue behind.
    pub async fn flush(&self) {
        if let Some(log) = &self.log {
            log.flush().await;
        }
    }
}
