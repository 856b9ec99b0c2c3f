//! Keeps `previous_response_id` working. A Responses stream keeps the id of the first turn that it
//! showed, but only the provider's stored response for the last turn can be continued.

use std::time::Duration;

use signalbox_protocol::policy::Api;

use super::Run;
use crate::wire::Turn;

/// As long as OpenAI stores a response.
const LIFETIME: Duration = Duration::from_secs(30 * 86_400);

impl Run {
    fn alias_key(&self, shown: &str) -> String {
        format!(
            "loop-response-1:{}",
            crate::digest(&(&self.job.ticket.caller, shown))
        )
    }

    pub(super) async fn note_last_response(&self, last: &Turn) {
        let ids = self.client.stream_id().zip(last.whole["id"].as_str());
        if let Some((shown, stored)) =
            ids.filter(|(shown, stored)| self.job.ticket.api == Api::Responses && shown != stored)
            && let Err(error) = self
                .loops
                .state
                .or_local()
                .set(&self.alias_key(shown), stored.as_bytes(), LIFETIME)
                .await
        {
            tracing::warn!(%error, "a response cannot be continued by its id");
        }
    }

    /// The provider's id for the response that the client knows as `shown`.
    pub(super) async fn stored_response(&self, shown: String) -> String {
        let stored = self
            .loops
            .state
            .or_local()
            .get(&self.alias_key(&shown))
            .await
            .ok()
            .flatten();
        stored
            .and_then(|id| String::from_utf8(id.into()).ok())
            .unwrap_or(shown)
    }
}
