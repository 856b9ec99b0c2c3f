//! What users said of answers, and the queries that found nothing.

mod cluster;
mod log;
mod report;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use signalbox_ingest::Values;

pub use self::cluster::Cluster;
pub(crate) use self::log::{FeedbackLog, UnansweredQueue};
pub use self::report::{DocumentRecord, Report};
use crate::error::{Error, Result};

const MAX_FIELD_BYTES: usize = 2048;
const MAX_SOURCES: usize = 100;

/// What became of a question.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rating {
    /// The answer was wrong.
    Wrong,
    /// The answer helped.
    Helpful,
    /// The knowledge base had nothing on it.
    Unanswered,
}

impl Rating {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Wrong => "wrong",
            Self::Helpful => "helpful",
            Self::Unanswered => "unanswered",
        }
    }
}

/// A rating of one answer, with the values that came back in its response headers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feedback {
    /// What became of the question.
    #[serde(rename = "verdict")]
    pub rating: Rating,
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

impl Feedback {
    pub(crate) fn validate(&self) -> Result<()> {
        let optional = [
            &self.query,
            &self.expected_doc_id,
            &self.intent,
            &self.comment,
            &self.tenant,
        ];
        let mut fields = optional
            .into_iter()
            .flatten()
            .chain([&self.version])
            .chain(&self.sources);
        if self.sources.len() > MAX_SOURCES || fields.any(|text| text.len() > MAX_FIELD_BYTES) {
            return Err(Error::Invalid(format!(
                "feedback may have {MAX_SOURCES} sources, and {MAX_FIELD_BYTES} bytes a field"
            )));
        }
        Ok(())
    }
}

fn chunk_ids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let Values(lists) = Values::deserialize(deserializer)?;
    let ids = lists.iter().flat_map(|list| list.split([',', ' ']));
    Ok(ids.filter(|id| !id.is_empty()).map(str::to_owned).collect())
}

/// Feedback as it is stored.
#[derive(Serialize, Deserialize)]
struct Record {
    at: Timestamp,
    feedback: Feedback,
    /// The documents of its sources, since their version will not be kept for ever.
    doc_ids: Vec<String>,
}

impl Record {
    fn new(feedback: Feedback, doc_ids: Vec<String>) -> Self {
        Self {
            at: Timestamp::now(),
            feedback,
            doc_ids,
        }
    }
}
