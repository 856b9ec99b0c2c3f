//! Makes a repeated idempotency key return the first outcome.
//!
//! A write's key is claimed before anything is sent, and is never dropped early. If the claim
//! cannot be stored, the write is refused. An idempotent tool is safe to repeat, so only its
//! successes are kept, and only while there is room.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use signalbox_state::{Bytes, Error, State};
use tokio::time::{Instant, sleep};

use super::execution::Execution;
use crate::digest::digest;
use crate::failure::Failure;
use crate::outcome::Outcome;
use crate::status::Status;

/// How often a repeat looks whether the first call has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// One call's key in the shared state.
pub(super) struct IdempotencyKey<'a> {
    state: &'a State,
    key: String,
    /// A digest: arguments themselves are not stored.
    arguments: String,
    safe_to_repeat: bool,
    ttl: Duration,
}

pub(super) enum Claim {
    First,
    Repeated(Box<Outcome>),
}

/// What is stored under a key.
#[derive(Deserialize)]
struct Entry {
    arguments: String,
    /// None while the first call is in flight, and for good if its replica died.
    outcome: Option<Outcome>,
}

impl<'a> IdempotencyKey<'a> {
    pub fn new(
        state: &'a State,
        key: &str,
        arguments: &Value,
        safe_to_repeat: bool,
        ttl: Duration,
    ) -> Self {
        let prefix = if safe_to_repeat {
            "tool-replay"
        } else {
            "tool-write"
        };
        Self {
            state,
            key: format!("{prefix}:{key}"),
            arguments: digest([arguments]).to_string(),
            safe_to_repeat,
            ttl,
        }
    }

    /// Claims the key, or waits for the outcome of the call that has.
    pub async fn claim(&self, deadline: Instant) -> Result<Claim, Failure> {
        loop {
            let stored = match self.claim_or_read().await {
                Ok(Some(stored)) => stored,
                Ok(None) => return Ok(Claim::First),
                Err(_) if self.safe_to_repeat => return Ok(Claim::First),
                Err(error) => {
                    tracing::warn!(
                        %error,
                        "a write was refused, since its idempotency key cannot be stored"
                    );
                    let message =
                        "The idempotency key cannot be checked, so this call was not sent.";
                    return Err(Failure::not_sent(Status::Unavailable, message));
                }
            };
            if let Ok(entry) = serde_json::from_slice::<Entry>(&stored) {
                if entry.arguments != self.arguments {
                    let message = "This key was used with other arguments.";
                    return Err(Failure::not_sent(Status::KeyConflict, message));
                }
                if let Some(mut outcome) = entry.outcome {
                    outcome.meta.replayed = true;
                    return Ok(Claim::Repeated(Box::new(outcome)));
                }
            }
            if Instant::now() + POLL_INTERVAL >= deadline {
                let message = "An earlier call with this key has no outcome yet.";
                return Err(Failure::not_sent(Status::OutcomeUnknown, message));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Nothing if this call has got the key, and else what is stored under it.
    async fn claim_or_read(&self) -> Result<Option<Bytes>, Error> {
        if self.safe_to_repeat {
            return self.state.get(&self.key).await;
        }
        let claim = self.encode_entry(None);
        if self
            .state
            .set_if_absent(&self.key, &claim, self.ttl)
            .await?
        {
            return Ok(None);
        }
        // A claim that was released a moment ago reads as empty, which makes the caller try again.
        Ok(Some(self.state.get(&self.key).await?.unwrap_or_default()))
    }

    /// Keeps the outcome, or frees the key if nothing was sent.
    pub async fn finish(&self, execution: &Execution) {
        if let Err(error) = self.store(execution).await {
            tracing::warn!(%error, "an outcome was not kept under its idempotency key");
        }
    }

    async fn store(&self, execution: &Execution) -> Result<(), Error> {
        let entry = self.encode_entry(Some(&execution.outcome));
        if self.safe_to_repeat {
            if matches!(execution.outcome.status, Status::Ok | Status::Pending) {
                self.state.set(&self.key, &entry, self.ttl).await?;
            }
            return Ok(());
        }
        let claim = self.encode_entry(None);
        if execution.sent {
            self.state
                .compare_and_swap(&self.key, Some(&claim), &entry, self.ttl)
                .await?;
        } else {
            self.state.delete_if(&self.key, &claim).await?;
        }
        Ok(())
    }

    /// The stored form of an [`Entry`].
    fn encode_entry(&self, outcome: Option<&Outcome>) -> Vec<u8> {
        let entry = json!({"arguments": self.arguments, "outcome": outcome});
        entry.to_string().into_bytes()
    }
}
