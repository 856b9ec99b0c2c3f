//! What users said of answers, and what they asked in vain.

mod report;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::report::{Cluster, DocumentRecord, Report};
use crate::store::{decode, encode};
use crate::{Error, KnowledgeBase, Library, Query, Result, metrics};

const FEEDBACK: &str = "feedback";
/// Kept apart, so that a flood of them cannot push out what people took the trouble to say.
const UNANSWERED: &str = "unanswered";
const KEPT_OBJECTS: usize = 10_000;
/// How many unanswered queries wait to be saved. More than that within one poll are counted but not
/// kept.
const QUEUED: usize = 20;
const LONGEST_TEXT: usize = 2048;
const MOST_SOURCES: usize = 100;

/// What became of a question.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The answer was wrong.
    Wrong,
    /// The answer helped.
    Helpful,
    /// The knowledge base had nothing on it.
    Unanswered,
}

/// A verdict on one answer, with the values that came back in its response headers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feedback {
    /// What became of the question.
    pub verdict: Verdict,
    /// From `x-signalbox-kb-version`.
    pub version: String,
    /// The chunk ids from `x-signalbox-sources`: the header as it is, or a list.
    #[serde(default, deserialize_with = "chunk_ids")]
    pub sources: Vec<String>,
    /// The question, which makes the feedback usable as a judgment.
    pub query: Option<String>,
    /// The document that holds the right answer.
    pub expected_doc_id: Option<String>,
    /// The intent that the question has.
    pub intent: Option<String>,
    /// The user's own words.
    pub comment: Option<String>,
    /// Who asked.
    pub tenant: Option<String>,
}

fn chunk_ids<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let lists = crate::Values::deserialize(deserializer)?.0;
    Ok(lists
        .iter()
        .flat_map(|list| list.split([',', ' ']))
        .filter(|id| !id.is_empty())
        .map(str::to_owned)
        .collect())
}

#[derive(Serialize, Deserialize)]
struct Record {
    at: Timestamp,
    feedback: Feedback,
    /// The documents of its sources, noted now since their version will not be kept for ever.
    doc_ids: Vec<String>,
}

/// Queries that found nothing, on their way to the store.
pub(crate) struct Unanswered(Option<Mutex<Vec<Record>>>);

impl Unanswered {
    pub fn new(recorded: bool) -> Self {
        Self(recorded.then(Mutex::default))
    }

    pub fn note(&self, query: &Query, version: &str) {
        let Some(mut queue) = self
            .0
            .as_ref()
            .map(Mutex::lock)
            .filter(|queue| queue.len() < QUEUED)
        else {
            return;
        };
        let feedback = Feedback {
            verdict: Verdict::Unanswered,
            version: version.to_owned(),
            sources: Vec::new(),
            query: Some(query.text[..query.text.floor_char_boundary(LONGEST_TEXT)].to_owned()),
            expected_doc_id: None,
            intent: None,
            comment: None,
            tenant: query.tenant.map(str::to_owned),
        };
        queue.push(Record {
            at: Timestamp::now(),
            feedback,
            doc_ids: Vec::new(),
        });
    }
}

impl KnowledgeBase {
    /// Stores feedback durably, and returns the documents that it concerns.
    pub fn record_feedback(&self, feedback: Feedback) -> Result<Vec<String>> {
        let Feedback {
            query,
            expected_doc_id,
            intent,
            comment,
            tenant,
            ..
        } = &feedback;
        let texts = [query, expected_doc_id, intent, comment, tenant]
            .into_iter()
            .flatten();
        if texts
            .chain([&feedback.version])
            .chain(&feedback.sources)
            .any(|text| text.len() > LONGEST_TEXT)
            || feedback.sources.len() > MOST_SOURCES
        {
            return Err(Error::Invalid(format!(
                "feedback may have {MOST_SOURCES} sources, and {LONGEST_TEXT} bytes a field"
            )));
        }
        // Chunk ids are stable, so the current version usually knows those of one that is no longer
        // kept.
        let (snapshot, mut doc_ids) = (
            self.at(&feedback.version).unwrap_or_else(|| self.current()),
            Vec::new(),
        );
        for chunk_id in &feedback.sources {
            let missing = || {
                Error::NotFound(format!(
                    "no chunk `{chunk_id}` is kept of version {}",
                    feedback.version
                ))
            };
            let doc_id = snapshot
                .chunk(chunk_id, tenant.as_deref())?
                .ok_or_else(missing)?
                .doc_id;
            if !doc_ids.contains(&doc_id) {
                doc_ids.push(doc_id);
            }
        }
        let verdict = format!("{:?}", feedback.verdict).to_lowercase();
        self.library.save(
            FEEDBACK,
            &[Record {
                at: Timestamp::now(),
                feedback,
                doc_ids: doc_ids.clone(),
            }],
        )?;
        metrics::FEEDBACK
            .with_label_values(&[self.library.name(), &verdict])
            .inc();
        Ok(doc_ids)
    }
}

impl Library {
    fn save(&self, folder: &str, records: &[Record]) -> Result<()> {
        let key = format!(
            "{folder}/{:016}-{:016x}.json",
            Timestamp::now().as_microsecond(),
            fastrand::u64(..)
        );
        self.store.put(key, encode(&records))
    }

    pub(crate) fn save_unanswered(&self) -> Result<()> {
        let queue = self
            .engine
            .get()
            .and_then(|engine| engine.unanswered.0.as_ref());
        let queued = queue
            .map(|queue| std::mem::take(&mut *queue.lock()))
            .unwrap_or_default();
        if queued.is_empty() {
            Ok(())
        } else {
            self.save(UNANSWERED, &queued)
        }
    }

    pub(crate) fn forget_old_feedback(&self) -> Result<()> {
        for (folder, kept) in [(FEEDBACK, KEPT_OBJECTS), (UNANSWERED, KEPT_OBJECTS / 5)] {
            self.store
                .list(folder)?
                .iter()
                .rev()
                .skip(kept)
                .try_for_each(|(key, _)| self.store.delete(key))?;
        }
        Ok(())
    }

    /// The documents behind wrong answers, and what was asked in vain.
    pub fn report(&self) -> Result<Report> {
        self.save_unanswered()?;
        let objects = [self.store.list(FEEDBACK)?, self.store.list(UNANSWERED)?].concat();
        let mut records = Vec::new();
        for bytes in self
            .store
            .get_all(
                &objects
                    .iter()
                    .map(|(key, _)| key.as_str())
                    .collect::<Vec<_>>(),
            )?
            .into_iter()
            .flatten()
        {
            records.extend(decode::<Vec<Record>>(FEEDBACK, &bytes)?);
        }
        records.sort_by_key(|record| record.at);
        Report::of(records, self)
    }
}
