//! The answer cache.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use signalbox_protocol::headers;
use signalbox_state::State;
use tracing::debug;

use super::job::Job;
use super::response::Headers;
use crate::digest::digest;

/// Says `hit` when the answer came from the cache.
const CACHE_HEADER: &str = "x-signalbox-cache";

#[derive(Serialize, Deserialize)]
pub struct CachedAnswer {
    pub text: String,
    /// The value of `x-signalbox-sources`.
    pub sources: String,
}

/// The headers of a response from the cache.
pub fn hit_headers(sources: String) -> Headers {
    let mut hit_headers = vec![(CACHE_HEADER, "hit".to_owned())];
    if !sources.is_empty() {
        hit_headers.push((headers::SOURCES, sources));
    }
    hit_headers
}

/// The cache, as one request may use it.
pub struct AnswerCache<'r> {
    state: State,
    job: &'r Job,
    ttl: Duration,
}

impl<'r> AnswerCache<'r> {
    /// `None` when the route has no cache, or the client has ruled it out.
    pub fn open(state: &State, job: &'r Job) -> Option<Self> {
        let ttl = job.route.cache_ttl?;
        if has_cache_directive(job, "no-store") {
            return None;
        }
        Some(Self {
            state: state.or_local(),
            job,
            ttl,
        })
    }

    pub async fn get(&self) -> Option<CachedAnswer> {
        let job = self.job;
        if has_cache_directive(job, "no-cache") {
            return None;
        }
        let stored = self.state.get(&self.key()).await.unwrap_or_else(|error| {
            debug!(%error, "skipping the answer cache");
            None
        });
        let answer = serde_json::from_slice(&stored?).ok()?;
        // The key holds the current knowledge version, unless the route's agents have stayed on an
        // earlier one. That one may have gone since, with a document that was erased.
        let may_be_old_version = job.route.capability.is_some() && job.ticket.kb_version.is_some();
        if may_be_old_version && job.host.ground().await.is_err() {
            debug!("skipping a cached answer whose knowledge version cannot be searched");
            return None;
        }
        Some(answer)
    }

    pub async fn put(&self, answer: &CachedAnswer) {
        let json = serde_json::to_vec(answer).unwrap_or_default();
        if let Err(error) = self.state.set(&self.key(), &json, self.ttl).await {
            debug!(%error, "an answer was not cached");
        }
    }

    /// A client's credential is part of the key, since without `identity` it is all that tells
    /// callers apart.
    fn key(&self) -> String {
        let job = self.job;
        let ticket = &job.ticket;
        let credentials =
            headers::CREDENTIALS.map(|name| job.headers.get(name).map(|value| value.as_bytes()));
        let config = (
            &ticket.bundle,
            ticket.route,
            &job.route.revision,
            &ticket.kb_version,
        );
        let parts = (
            &ticket.caller,
            credentials,
            config,
            ticket.api,
            &ticket.digest,
        );
        format!("answer-1:{}", digest(&parts))
    }
}

fn has_cache_directive(job: &Job, wanted: &str) -> bool {
    let Some(directives) = job.header("cache-control") else {
        return false;
    };
    directives
        .split(',')
        .any(|directive| directive.trim().eq_ignore_ascii_case(wanted))
}
