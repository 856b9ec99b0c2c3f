//! A request's passages, and the headers that tell the client about them.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use signalbox_core::prepare::Prepared;
use signalbox_protocol::callout::{Grounding, Skipped};
use signalbox_protocol::headers;
use signalbox_protocol::refusal::Refusal;
use tracing::debug;

use super::job::Job;
use super::response::Headers;

/// What must be escaped in an item of a header's comma-separated list.
const ESCAPED_IN_LIST: &AsciiSet = &CONTROLS.add(b',').add(b'%').add(b' ');

/// How the search of the route's knowledge base went.
pub enum Retrieval {
    /// The route has no knowledge base, or it has not been searched yet.
    NotSearched,
    Found(Grounding),
    /// The search failed, and the route allows an answer without it.
    Skipped,
}

impl Retrieval {
    pub async fn search(job: &Job) -> Result<Self, Refusal> {
        let target = &job.route.target;
        if target.knowledge.is_none() {
            return Ok(Self::NotSearched);
        }
        match job.host.ground().await {
            Ok(grounding) => Ok(Self::Found(grounding)),
            Err(refusal) if target.knowledge_optional => {
                debug!(cause = refusal.cause.code(), "answering without passages");
                Ok(Self::Skipped)
            }
            Err(refusal) => Err(refusal),
        }
    }

    pub fn grounding(&self) -> Option<&Grounding> {
        match self {
            Self::Found(grounding) => Some(grounding),
            Self::NotSearched | Self::Skipped => None,
        }
    }

    pub fn is_skipped(&self) -> bool {
        matches!(self, Self::Skipped)
    }

    /// The value of `x-signalbox-sources` when the model was shown this many passages.
    pub fn sources(&self, passages_shown: usize) -> String {
        let Some(grounding) = self.grounding() else {
            return String::new();
        };
        let ids: Vec<_> = grounding
            .passages
            .iter()
            .take(passages_shown)
            .map(|passage| utf8_percent_encode(&passage.chunk_id, ESCAPED_IN_LIST).to_string())
            .collect();
        ids.join(",")
    }

    /// The headers that the filter would have given the client, had it prepared the request.
    pub fn response_headers(&self, prepared: &Prepared) -> Headers {
        let mut response_headers = Headers::new();
        let sources = self.sources(prepared.passages);
        if !sources.is_empty() {
            response_headers.push((headers::SOURCES, sources));
        }
        if let Some(trimmed) = &prepared.trimmed {
            response_headers.push((headers::TRIMMED, trimmed.messages.to_string()));
        }
        let has_passages = self
            .grounding()
            .is_some_and(|grounding| !grounding.passages.is_empty());
        let no_passage_fit = has_passages && prepared.passages == 0;
        if self.is_skipped() || no_passage_fit {
            response_headers.push((headers::DEGRADED, Skipped::Knowledge.as_str().to_owned()));
        }
        response_headers
    }
}
