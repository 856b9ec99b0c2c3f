//! Tenants' rate limits. They are counted in the sidecar's state, and so across every proxy.

use std::collections::BTreeMap;
use std::time::Duration;

use signalbox_core::route::Grants;
use signalbox_protocol::callout::Caller;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_state::{Admission, State};

const WINDOW: Duration = Duration::from_secs(60);
const TOKENS: &str = "tokens";
const REQUESTS: &str = "requests";

/// Charges the tokens that finished requests used, by tenant.
pub async fn charge_tokens(state: &State, used: BTreeMap<String, u64>) {
    for (tenant, tokens) in used {
        state.charge(&key(TOKENS, &tenant), WINDOW, tokens).await;
    }
}

/// Counts one request, unless the tenant is past a limit.
pub async fn admit(state: &State, caller: &Caller, grants: Grants<'_>) -> Result<(), Refusal> {
    let Some(tenant) = &caller.tenant else {
        return Ok(());
    };
    let Some(limits) = grants.0.and_then(|granted| granted.limits.as_ref()) else {
        return Ok(());
    };
    // Tokens come first and cost nothing yet, so that a refused request counts against neither
    // limit.
    if let Some(limit) = limits.tokens_per_minute {
        spend(state, tenant, TOKENS, limit, 0).await?;
    }
    if let Some(limit) = limits.requests_per_minute {
        spend(state, tenant, REQUESTS, limit, 1).await?;
    }
    Ok(())
}

async fn spend(
    state: &State,
    tenant: &str,
    unit: &str,
    limit: u64,
    cost: u64,
) -> Result<(), Refusal> {
    let admission = state.admit(&key(unit, tenant), limit, WINDOW, cost).await;
    let Admission::Refused { retry_after } = admission else {
        return Ok(());
    };
    let message = format!("this tenant is past its limit of {limit} {unit} a minute");
    Err(Refusal {
        retry_after: Some(retry_after.as_secs_f64().ceil().max(1.0) as u64),
        ..Refusal::new(Cause::RateLimited, message)
    })
}

fn key(unit: &str, tenant: &str) -> String {
    format!("tenant-{unit}:{tenant}")
}
