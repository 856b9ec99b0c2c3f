//! Keeps `previous_response_id` working. A Responses stream keeps the id of the first turn that it
//! showed, but only the provider's stored response for the last turn can be continued.

use std::time::Duration;

use signalbox_protocol::policy::Api;
use signalbox_state::State;
use tracing::{debug, warn};

use super::job::Job;
use crate::digest::digest;

/// As long as OpenAI stores a response.
const LIFETIME: Duration = Duration::from_secs(30 * 86_400);

/// Notes that the response which the client knows as `client_id` is the provider's `provider_id`.
pub async fn save(state: &State, job: &Job, client_id: &str, provider_id: &str) {
    if job.api() != Api::Responses || client_id == provider_id {
        return;
    }
    let key = state_key(job, client_id);
    if let Err(error) = state
        .or_local()
        .set(&key, provider_id.as_bytes(), LIFETIME)
        .await
    {
        warn!(%error, "a response cannot be continued by its id");
    }
}

/// The provider's id for the response that the client knows as `client_id`.
pub async fn resolve(state: &State, job: &Job, client_id: String) -> String {
    let key = state_key(job, &client_id);
    match state.or_local().get(&key).await {
        Ok(Some(provider_id)) => String::from_utf8(provider_id.into()).unwrap_or(client_id),
        Ok(None) => client_id,
        Err(error) => {
            debug!(%error, "passing `previous_response_id` on as it is");
            client_id
        }
    }
}

fn state_key(job: &Job, client_id: &str) -> String {
    format!(
        "loop-response-1:{}",
        digest(&(&job.ticket.caller, client_id))
    )
}
