//! Circuit breakers, kept in the shared state.
//!
//! A call passes two: the tool's, which counts only failures that no tenant can cause, and its
//! tenant's own for that tool, which counts the rest. Callers with no tenant count as one tenant.
//!
//! A breaker is one stored value. None, or a count of failures in a row, is *closed*. Any other
//! value is *open* until only [`RETENTION`] is left of its lifetime, and *half open* after that:
//! the call that swaps the value is the probe, and its swap opens the breaker again for the length
//! of one call. So a probe that never reports frees the breaker by itself, and replicas need no
//! clock but the store's.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use signalbox_state::{Bytes, Entry, Error, MAX_FIELDS, State};

use crate::descriptor::policy::BreakerPolicy;
use crate::failure::Failure;
use crate::metrics;
use crate::status::Status;

/// A breaker that is not updated for this long is closed.
const RETENTION: Duration = Duration::from_secs(600);
/// A failure that loses this many races goes uncounted: the winners have counted plenty.
const MAX_RACES: usize = 16;
/// Takes the place of a tool's name in the key that lists the open breakers.
const OPEN_LIST: &str = "(open)";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BreakerState {
    #[default]
    Closed,
    Open,
    HalfOpen,
}

/// What a call showed about the tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Up,
    DownForTenant,
    DownForAll,
    Untested,
}

/// What a call showed to one breaker.
#[derive(Clone, Copy)]
enum Observation {
    Success,
    Failure,
    Nothing,
}

/// The two breakers that one call passes.
pub(super) struct Breakers<'a> {
    tool: Breaker<'a>,
    tenant: Breaker<'a>,
}

/// Permission to call, with the token of each breaker whose probe this call is.
#[derive(Debug)]
pub(super) struct Permit {
    tool: Option<Bytes>,
    tenant: Option<Bytes>,
}

struct Breaker<'a> {
    state: &'a State,
    policy: &'a BreakerPolicy,
    tool: &'a str,
    /// None for the breaker that all tenants share.
    tenant: Option<&'a str>,
    key: String,
}

impl Permit {
    pub fn breaker_state(&self) -> BreakerState {
        if self.tool.is_some() || self.tenant.is_some() {
            BreakerState::HalfOpen
        } else {
            BreakerState::Closed
        }
    }
}

impl<'a> Breakers<'a> {
    pub fn new(
        state: &'a State,
        tool: &'a str,
        tenant: Option<&'a str>,
        policy: &'a BreakerPolicy,
    ) -> Self {
        Self {
            tool: Breaker::new(state, policy, tool, None),
            tenant: Breaker::new(state, policy, tool, Some(tenant.unwrap_or_default())),
        }
    }

    pub async fn admit(&self, call_timeout: Duration) -> Result<Permit, Failure> {
        let (unused, open) = match tokio::join!(
            self.tool.admit(call_timeout),
            self.tenant.admit(call_timeout)
        ) {
            (Ok(tool), Ok(tenant)) => return Ok(Permit { tool, tenant }),
            (Err(open), Err(_)) => return Err(open),
            (Ok(tool), Err(open)) => (Permit { tool, tenant: None }, open),
            (Err(open), Ok(tenant)) => (Permit { tool: None, tenant }, open),
        };
        // The call will not be made, so it hands back the other breaker's probe.
        self.report(unused, Health::Untested).await;
        Err(open)
    }

    pub async fn report(&self, permit: Permit, health: Health) {
        let for_tool = match health {
            Health::Up | Health::DownForTenant => Observation::Success,
            Health::DownForAll => Observation::Failure,
            Health::Untested => Observation::Nothing,
        };
        let for_tenant = match health {
            Health::Up => Observation::Success,
            Health::DownForTenant => Observation::Failure,
            Health::DownForAll | Health::Untested => Observation::Nothing,
        };
        let (tool, tenant) = tokio::join!(
            self.tool.report(permit.tool, for_tool),
            self.tenant.report(permit.tenant, for_tenant)
        );
        if let Err(error) = tool.and(tenant) {
            tracing::warn!(%error, "a breaker was not updated");
        }
    }
}

impl<'a> Breaker<'a> {
    fn new(
        state: &'a State,
        policy: &'a BreakerPolicy,
        tool: &'a str,
        tenant: Option<&'a str>,
    ) -> Self {
        Self {
            state,
            policy,
            tool,
            tenant,
            key: state_key(tool, tenant),
        }
    }

    /// Lets a call through, with its token if it is the probe.
    async fn admit(&self, call_timeout: Duration) -> Result<Option<Bytes>, Failure> {
        let Ok(Some(Entry { value, ttl })) = self.state.entry(&self.key).await else {
            return Ok(None);
        };
        if failure_count(&value).is_some() {
            return Ok(None);
        }
        let mut wait = ttl.saturating_sub(RETENTION);
        if wait.is_zero() {
            let token = open_token();
            match self.swap(Some(&value), &token, call_timeout).await {
                Ok(false) => wait = call_timeout,
                Ok(true) | Err(_) => return Ok(Some(token)),
            }
        }
        let message = "The tool keeps failing, so it was not called.";
        Err(Failure::not_sent(Status::CircuitOpen, message).retry_after(wait))
    }

    async fn report(&self, probe: Option<Bytes>, observed: Observation) -> Result<(), Error> {
        let Some(token) = probe else {
            return match observed {
                Observation::Success => self.reset_count().await,
                Observation::Failure => self.count_failure().await,
                Observation::Nothing => Ok(()),
            };
        };
        match observed {
            Observation::Success => self.state.delete_if(&self.key, &token).await?,
            Observation::Failure => self.open(Some(&token)).await?,
            // The breaker stays half open, for the next call to probe.
            Observation::Nothing => {
                self.swap(Some(&token), &open_token(), Duration::ZERO)
                    .await?
            }
        };
        Ok(())
    }

    /// A success that was let through before the breaker opened does not close it.
    async fn reset_count(&self) -> Result<(), Error> {
        if let Some(stored) = self.state.get(&self.key).await?
            && failure_count(&stored).is_some()
        {
            self.state.delete_if(&self.key, &stored).await?;
        }
        Ok(())
    }

    async fn count_failure(&self) -> Result<(), Error> {
        for _ in 0..MAX_RACES {
            let stored = self.state.get(&self.key).await?;
            let stored = stored.as_deref();
            let Some(count) = stored.map_or(Some(0), failure_count) else {
                // Another call has opened the breaker.
                break;
            };
            let is_counted = if count + 1 >= self.policy.failures {
                self.open(stored).await?
            } else {
                let next = (count + 1).to_string();
                self.swap(stored, next.as_bytes(), Duration::ZERO).await?
            };
            if is_counted {
                break;
            }
        }
        Ok(())
    }

    /// Opens the breaker if it still holds `expected`, and says whether it did.
    async fn open(&self, expected: Option<&[u8]>) -> Result<bool, Error> {
        let cooldown = Duration::from_millis(self.policy.cooldown_ms);
        if !self.swap(expected, &open_token(), cooldown).await? {
            return Ok(false);
        }
        tracing::warn!(tool = self.tool, tenant = self.tenant, "a breaker opened");
        metrics::BREAKER_OPENED
            .with_label_values(&[self.tool])
            .inc();
        let list = state_key(OPEN_LIST, self.tenant);
        self.state
            .set_field(&list, self.tool, b"", cooldown, MAX_FIELDS)
            .await?;
        Ok(true)
    }

    /// Replaces `expected` with `value`. If that is a token, it refuses calls for `open_for`.
    async fn swap(
        &self,
        expected: Option<&[u8]>,
        value: &[u8],
        open_for: Duration,
    ) -> Result<bool, Error> {
        self.state
            .compare_and_swap(&self.key, expected, value, open_for + RETENTION)
            .await
    }
}

/// The tools that are cooling down for this tenant, from a list, so that selection need not read
/// every breaker.
pub(super) async fn open_tools(state: &State, tenant: Option<&str>) -> HashSet<String> {
    let shared_list = state_key(OPEN_LIST, None);
    let tenant_list = state_key(OPEN_LIST, Some(tenant.unwrap_or_default()));
    let (for_all, for_tenant) =
        tokio::join!(state.fields(&shared_list), state.fields(&tenant_list));
    for_all
        .unwrap_or_default()
        .into_iter()
        .chain(for_tenant.unwrap_or_default())
        .map(|(tool, _)| tool)
        .collect()
}

fn state_key(name: &str, tenant: Option<&str>) -> String {
    match tenant {
        Some(tenant) => format!("tool-breaker:{name}:{tenant}"),
        None => format!("tool-breaker:{name}"),
    }
}

/// The failures in a row, if `value` is that of a closed breaker.
fn failure_count(value: &[u8]) -> Option<u64> {
    std::str::from_utf8(value).ok()?.parse().ok()
}

/// A value for an open breaker. Each is unique, so that only one call can swap it.
fn open_token() -> Bytes {
    format!("open-{:x}", fastrand::u64(..)).into()
}

#[cfg(test)]
mod tests;
