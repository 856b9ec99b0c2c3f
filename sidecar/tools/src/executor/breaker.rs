//! Circuit breakers, kept in the shared state.
//!
//! A call passes two: the tool's, which counts only failures that no tenant can cause, and its
//! tenant's own for that tool, which counts the rest. Callers with no tenant count as one tenant.
//!
//! A breaker is one stored value. None, or a count of failures in a row, is *closed*. Any other
//! value is *open* until only [`MEMORY`] is left of its lifetime, and *half open* after that: the
//! call that swaps the value is the probe, and its swap opens the breaker again for the length of
//! one call. So a probe that never reports frees the breaker by itself, and replicas need no clock
//! but the store's.

use std::{collections::HashSet, time::Duration};

use serde::{Deserialize, Serialize};
use signalbox_state::{Bytes, Entry, Error, MAX_FIELDS, State};

use crate::{Status, descriptor::policy::BreakerPolicy, failure::Failure, metrics};

/// A breaker with no news for this long is closed.
const MEMORY: Duration = Duration::from_secs(600);
/// A failure that loses this many races goes uncounted: the winners have counted plenty.
const MAX_RACES: usize = 16;
const OPEN_LIST: &str = "(open)";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Position {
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

pub(super) struct Breakers<'a> {
    tool: Breaker<'a>,
    tenant: Breaker<'a>,
}

/// Leave to call, with the value that marks this call as a breaker's probe.
#[derive(Debug)]
pub(super) struct Pass {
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

impl Pass {
    pub fn position(&self) -> Position {
        if self.tool.is_some() || self.tenant.is_some() {
            Position::HalfOpen
        } else {
            Position::Closed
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
        let breaker = |tenant| Breaker {
            state,
            policy,
            tool,
            tenant,
            key: scoped(tool, tenant),
        };
        Self {
            tool: breaker(None),
            tenant: breaker(Some(tenant.unwrap_or_default())),
        }
    }

    pub async fn admit(&self, call_timeout: Duration) -> Result<Pass, Failure> {
        match tokio::join!(
            self.tool.admit(call_timeout),
            self.tenant.admit(call_timeout)
        ) {
            (Ok(tool), Ok(tenant)) => Ok(Pass { tool, tenant }),
            (Err(open), Err(_)) => Err(open),
            // The call will not be made, so it hands back the other breaker's probe.
            (Ok(tool), Err(open)) => self.hand_back(Pass { tool, tenant: None }, open).await,
            (Err(open), Ok(tenant)) => self.hand_back(Pass { tool: None, tenant }, open).await,
        }
    }

    async fn hand_back(&self, pass: Pass, open: Failure) -> Result<Pass, Failure> {
        self.report(pass, Health::Untested).await;
        Err(open)
    }

    pub async fn report(&self, pass: Pass, health: Health) {
        let (tool_is_up, up_for_tenant) = match health {
            Health::Up => (Some(true), Some(true)),
            Health::DownForTenant => (Some(true), Some(false)),
            Health::DownForAll => (Some(false), None),
            Health::Untested => (None, None),
        };
        let reports = tokio::join!(
            self.tool.report(pass.tool, tool_is_up),
            self.tenant.report(pass.tenant, up_for_tenant)
        );
        if let Err(error) = reports.0.and(reports.1) {
            tracing::warn!(%error, "a breaker was not updated");
        }
    }
}

impl Breaker<'_> {
    /// Lets a call through, with its mark if it is the probe.
    async fn admit(&self, call_timeout: Duration) -> Result<Option<Bytes>, Failure> {
        let Ok(Some(Entry { value, ttl })) = self.state.entry(&self.key).await else {
            return Ok(None);
        };
        if failures(&value).is_some() {
            return Ok(None);
        }
        let mut wait = ttl.saturating_sub(MEMORY);
        if wait.is_zero() {
            let mark = unique_mark();
            match self
                .state
                .compare_and_swap(&self.key, Some(&value), &mark, call_timeout + MEMORY)
                .await
            {
                Ok(false) => wait = call_timeout,
                Ok(true) | Err(_) => return Ok(Some(mark)),
            }
        }
        Err(Failure::not_sent(
            Status::CircuitOpen,
            "The tool keeps failing, so it was not called.",
        )
        .retry_after(wait))
    }

    async fn report(&self, probe: Option<Bytes>, is_up: Option<bool>) -> Result<(), Error> {
        match (probe, is_up) {
            (Some(mark), Some(true)) => self.state.delete_if(&self.key, &mark).await.map(drop),
            (Some(mark), Some(false)) => self.open(Some(&mark)).await.map(drop),
            (Some(mark), None) => self
                .state
                .compare_and_swap(&self.key, Some(&mark), &unique_mark(), MEMORY)
                .await
                .map(drop),
            (None, Some(true)) => self.reset_count().await,
            (None, Some(false)) => self.count_failure().await,
            (None, None) => Ok(()),
        }
    }

    /// A success that was let through before the breaker opened does not close it.
    async fn reset_count(&self) -> Result<(), Error> {
        match self.state.get(&self.key).await? {
            Some(count) if failures(&count).is_some() => {
                self.state.delete_if(&self.key, &count).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    async fn count_failure(&self) -> Result<(), Error> {
        for _ in 0..MAX_RACES {
            let stored = self.state.get(&self.key).await?;
            let Some(count) = stored.as_deref().map_or(Some(0), failures) else {
                break;
            };
            let counted = if count + 1 >= self.policy.failures {
                self.open(stored.as_deref()).await?
            } else {
                self.state
                    .compare_and_swap(
                        &self.key,
                        stored.as_deref(),
                        (count + 1).to_string().as_bytes(),
                        MEMORY,
                    )
                    .await?
            };
            if counted {
                break;
            }
        }
        Ok(())
    }

    async fn open(&self, expected: Option<&[u8]>) -> Result<bool, Error> {
        let cooldown = Duration::from_millis(self.policy.cooldown_ms);
        let opened = self
            .state
            .compare_and_swap(&self.key, expected, &unique_mark(), cooldown + MEMORY)
            .await?;
        if opened {
            tracing::warn!(tool = self.tool, tenant = self.tenant, "a breaker opened");
            metrics::BREAKER_OPENED
                .with_label_values(&[self.tool])
                .inc();
            self.state
                .set_field(
                    &scoped(OPEN_LIST, self.tenant),
                    self.tool,
                    b"",
                    cooldown,
                    MAX_FIELDS,
                )
                .await?;
        }
        Ok(opened)
    }
}

/// The tools that are cooling down for this tenant, from a list, so that selection need not read
/// every breaker.
pub(super) async fn open_tools(state: &State, tenant: Option<&str>) -> HashSet<String> {
    let lists = [None, Some(tenant.unwrap_or_default())].map(|tenant| scoped(OPEN_LIST, tenant));
    let (for_all, for_tenant) = tokio::join!(state.fields(&lists[0]), state.fields(&lists[1]));
    [for_all, for_tenant]
        .into_iter()
        .flatten()
        .flatten()
        .map(|(tool, _)| tool)
        .collect()
}

fn scoped(name: &str, tenant: Option<&str>) -> String {
    tenant.map_or_else(
        || format!("tool-breaker:{name}"),
        |tenant| format!("tool-breaker:{name}:{tenant}"),
    )
}

fn failures(value: &[u8]) -> Option<u64> {
    std::str::from_utf8(value).ok()?.parse().ok()
}

fn unique_mark() -> Bytes {
    format!("open-{:x}", fastrand::u64(..)).into()
}

#[cfg(test)]
mod tests;
