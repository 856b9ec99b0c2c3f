//! The answer cache.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use signalbox_protocol::headers;

use super::{Job, Run};
use crate::wire::Turn;

/// Says `hit` when the answer came from the cache.
const CACHE_HEADER: &str = "x-signalbox-cache";

#[derive(Serialize, Deserialize)]
struct Cached {
    text: String,
    sources: String,
}

impl Job {
    /// A client's credential is part of the key, since without `identity` it is all that tells
    /// callers apart.
    fn cache_key(&self) -> String {
        let Self { ticket, route, .. } = self;
        let credentials =
            headers::CREDENTIALS.map(|name| self.headers.get(name).map(|value| value.as_bytes()));
        let config = (
            &ticket.bundle,
            ticket.route,
            &route.revision,
            &ticket.kb_version,
        );
        format!(
            "answer-1:{}",
            crate::digest(&(
                &ticket.caller,
                credentials,
                config,
                ticket.api,
                &ticket.digest
            ))
        )
    }

    fn cache_control(&self, directive: &str) -> bool {
        self.header("cache-control").is_some_and(|value| {
            value
                .split(',')
                .any(|it| it.trim().eq_ignore_ascii_case(directive))
        })
    }
}

impl Run {
    pub(super) async fn answer_from_cache(&mut self) -> bool {
        let job = &self.job;
        if job.route.cache_ttl.is_none()
            || job.cache_control("no-cache")
            || job.cache_control("no-store")
        {
            return false;
        }
        let stored = self
            .loops
            .state
            .or_local()
            .get(&job.cache_key())
            .await
            .ok()
            .flatten();
        let Some(Cached { text, sources }) =
            stored.and_then(|json| serde_json::from_slice(&json).ok())
        else {
            return false;
        };
        // The key holds the current knowledge version, unless the route's agents have stayed on an
        // earlier one. That one may have gone since, with a document that was erased.
        if job.route.capability.is_some()
            && job.ticket.kb_version.is_some()
            && job.host.ground().await.is_err()
        {
            return false;
        }
        let notes = [
            (CACHE_HEADER, "hit".to_owned()),
            (headers::SOURCES, sources),
        ];
        self.client
            .note(
                notes
                    .into_iter()
                    .filter(|(_, value)| !value.is_empty())
                    .collect(),
            )
            .await;
        self.client.say(&text, Value::Null).await;
        true
    }

    /// Keeps only an answer that can stand for another run: nothing was written, failed, or was
    /// skipped or left to a stand-in.
    pub(super) async fn store_in_cache(&self, turn: &Turn, passages: usize) {
        let is_exceptional = self.has_written
            || self.has_failed_call
            || self.is_degraded
            || self.has_fallen_back
            || self.first_pause.is_some();
        let Some(ttl) = self.job.route.cache_ttl else {
            return;
        };
        if is_exceptional || turn.text.is_empty() || self.job.cache_control("no-store") {
            return;
        }
        let cached = Cached {
            text: turn.text.clone(),
            sources: self.sources(passages),
        };
        let json = serde_json::to_vec(&cached).unwrap_or_default();
        if let Err(error) = self
            .loops
            .state
            .or_local()
            .set(&self.job.cache_key(), &json, ttl)
            .await
        {
            tracing::debug!(%error, "an answer was not cached");
        }
    }
}
