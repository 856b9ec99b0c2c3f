//! Keeps feedback in the store.

use std::mem;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::report::Report;
use super::{Feedback, MAX_FIELD_BYTES, Rating, Record};
use crate::error::Result;
use crate::models::LazyModels;
use crate::query::Query;
use crate::store::{Store, decode, encode};

const FEEDBACK: &str = "feedback";
/// Kept apart, so that a flood of them cannot push out what people took the trouble to say.
const UNANSWERED: &str = "unanswered";
const MAX_FEEDBACK_OBJECTS: usize = 10_000;
const MAX_UNANSWERED_OBJECTS: usize = 2_000;
/// How many unanswered queries wait to be saved. More than that within one poll are counted but not
/// kept.
const QUEUE_CAPACITY: usize = 20;

/// Queries that found nothing, on their way to the store, so that no search waits for a write.
pub struct UnansweredQueue {
    enabled: bool,
    records: Mutex<Vec<Record>>,
}

impl UnansweredQueue {
    pub fn new(enabled: bool) -> Self {
        Self {
            enabled,
            records: Mutex::default(),
        }
    }

    pub fn push(&self, query: &Query, version: &str) {
        if !self.enabled {
            return;
        }
        let mut records = self.records.lock();
        if records.len() >= QUEUE_CAPACITY {
            return;
        }
        let text = &query.text[..query.text.floor_char_boundary(MAX_FIELD_BYTES)];
        let feedback = Feedback {
            rating: Rating::Unanswered,
            version: version.to_owned(),
            sources: Vec::new(),
            query: Some(text.to_owned()),
            expected_doc_id: None,
            intent: None,
            comment: None,
            tenant: query.tenant.map(str::to_owned),
        };
        records.push(Record::new(feedback, Vec::new()));
    }

    fn take(&self) -> Vec<Record> {
        mem::take(&mut *self.records.lock())
    }
}

pub struct FeedbackLog {
    store: Arc<dyn Store>,
    unanswered: Arc<UnansweredQueue>,
}

impl FeedbackLog {
    pub(crate) fn new(store: Arc<dyn Store>, unanswered: Arc<UnansweredQueue>) -> Self {
        Self { store, unanswered }
    }

    pub fn append(&self, feedback: Feedback, doc_ids: Vec<String>) -> Result<()> {
        self.save(FEEDBACK, &[Record::new(feedback, doc_ids)])
    }

    pub fn flush_unanswered(&self) -> Result<()> {
        let records = self.unanswered.take();
        if records.is_empty() {
            return Ok(());
        }
        self.save(UNANSWERED, &records)
    }

    /// Keys sort by time, and their random part keeps replicas from overwriting each other.
    fn save(&self, folder: &str, records: &[Record]) -> Result<()> {
        let time = Timestamp::now().as_microsecond();
        let key = format!("{folder}/{time:016}-{:016x}.json", fastrand::u64(..));
        self.store.put(&key, encode(&records))
    }

    /// Deletes the objects beyond each folder's limit.
    pub fn remove_oldest(&self) -> Result<()> {
        self.truncate(FEEDBACK, MAX_FEEDBACK_OBJECTS)?;
        self.truncate(UNANSWERED, MAX_UNANSWERED_OBJECTS)
    }

    fn truncate(&self, folder: &str, keep: usize) -> Result<()> {
        for key in self.store.list_keys(folder)?.iter().rev().skip(keep) {
            self.store.delete(key)?;
        }
        Ok(())
    }

    pub(crate) fn report(&self, models: &LazyModels) -> Result<Report> {
        self.flush_unanswered()?;
        let mut keys = self.store.list_keys(FEEDBACK)?;
        keys.extend(self.store.list_keys(UNANSWERED)?);
        let mut records = Vec::new();
        for bytes in self.store.get_all(&keys)?.into_iter().flatten() {
            records.extend(decode::<Vec<Record>>(FEEDBACK, &bytes)?);
        }
        records.sort_by_key(|record| record.at);
        Report::new(records, models)
    }
}
