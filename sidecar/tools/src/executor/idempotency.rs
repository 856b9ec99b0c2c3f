//! Makes a repeated idempotency key return the first outcome.
//!
//! A write's key is claimed before anything is sent, and is never dropped early. If the claim
//! cannot be stored, the write is refused. An idempotent tool is safe to repeat, so only its
//! successes are kept, and only while there is room.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use signalbox_state::{Error, State};
use tokio::time::{Instant, sleep};

use super::invocation::Attempted;
use crate::{Outcome, Status, digest::digest, failure::Failure};

/// How often a repeat looks whether the first call has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Ledger<'a> {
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

#[derive(Serialize, Deserialize)]
struct Line<O> {
    arguments: String,
    /// None while the first call is in flight, and for good if its replica died.
    outcome: Option<O>,
}

impl<'a> Ledger<'a> {
    pub fn new(
        state: &'a State,
        key: &str,
        arguments: &Value,
        safe_to_repeat: bool,
        ttl: Duration,
    ) -> Self {
        let key = format!(
            "{}:{key}",
            if safe_to_repeat {
                "tool-replay"
            } else {
                "tool-write"
            }
        );
        Self {
            state,
            key,
            arguments: digest([arguments]).to_string(),
            safe_to_repeat,
            ttl,
        }
    }

    fn line(&self, outcome: Option<&Outcome>) -> Vec<u8> {
        serde_json::json!(Line {
            arguments: self.arguments.clone(),
            outcome
        })
        .to_string()
        .into_bytes()
    }

    pub async fn claim(&self, deadline: Instant) -> Result<Claim, Failure> {
        let unknown = || {
            Failure::not_sent(
                Status::OutcomeUnknown,
                "An earlier call with this key has no outcome yet.",
            )
        };
        loop {
            match self.claim_or_read().await {
                Ok(Some(stored)) => match serde_json::from_slice::<Line<Outcome>>(&stored) {
                    Ok(line) if line.arguments != self.arguments => {
                        return Err(Failure::not_sent(
                            Status::KeyConflict,
                            "This key was used with other arguments.",
                        ));
                    }
                    Ok(Line {
                        outcome: Some(mut outcome),
                        ..
                    }) => {
                        outcome.meta.replayed = true;
                        return Ok(Claim::Repeated(outcome.into()));
                    }
                    _ if Instant::now() + POLL_INTERVAL < deadline => sleep(POLL_INTERVAL).await,
                    _ => return Err(unknown()),
                },
                Ok(None) => return Ok(Claim::First),
                Err(_) if self.safe_to_repeat => return Ok(Claim::First),
                Err(error) => {
                    tracing::warn!(%error, "a write was refused, since its idempotency key cannot be stored");
                    let message =
                        "The idempotency key cannot be checked, so this call was not sent.";
                    return Err(Failure::not_sent(Status::Unavailable, message));
                }
            }
        }
    }

    /// Nothing if the key is now this call's, and else what is stored under it.
    async fn claim_or_read(&self) -> Result<Option<signalbox_state::Bytes>, Error> {
        if self.safe_to_repeat {
            return self.state.get(&self.key).await;
        }
        if self
            .state
            .set_if_absent(&self.key, &self.line(None), self.ttl)
            .await?
        {
            return Ok(None);
        }
        // A claim that was released just now reads as empty, which makes the caller try again.
        Ok(Some(self.state.get(&self.key).await?.unwrap_or_default()))
    }

    /// Keeps the outcome, or frees the key if nothing was sent.
    pub async fn settle(&self, Attempted { outcome, sent, .. }: &Attempted) {
        let (state, key, line) = (self.state, &self.key, self.line(Some(outcome)));
        let settled = match (self.safe_to_repeat, sent) {
            (true, _) if matches!(outcome.status, Status::Ok | Status::Pending) => {
                state.set(key, &line, self.ttl).await
            }
            (true, _) => Ok(()),
            (false, true) => state
                .compare_and_swap(key, Some(&self.line(None)), &line, self.ttl)
                .await
                .map(drop),
            (false, false) => state.delete_if(key, &self.line(None)).await.map(drop),
        };
        if let Err(error) = settled {
            tracing::warn!(%error, "an outcome was not kept under its idempotency key");
        }
    }
}
