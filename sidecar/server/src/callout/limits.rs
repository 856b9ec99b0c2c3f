//! Tenants' rate limits. They are counted in the sidecar's state, and so across every proxy.

use std::collections::BTreeMap;
use std::time::Duration;

use signalbox_core::route::Grants;
use signalbox_protocol::callout::Caller;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_state::{Admission, State};

const WINDOW: Duration = Duration::from_secs(60);

fn key(unit: &str, tenant: &str) -> String {
    format!("tenant-{unit}:{tenant}")
}

/// Charges the tokens that finished requests used.
pub async fn settle(state: &State, used: BTreeMap<String, u64>) {
    for (tenant, tokens) in used {
        state.charge(&key("tokens", &tenant), WINDOW, tokens).await;
    }
}

/// Counts one request, unless the tenant is past a limit.
pub async fn admit(state: &State, caller: &Caller, grants: Grants<'_>) -> Result<(), Refusal> {
    let Some((tenant, limits)) = caller
        .tenant
        .as_ref()
        .zip(grants.0.and_then(|tenant| tenant.limits.as_ref()))
    else {
        return Ok(());
    };
    // Tokens come first and cost nothing yet, so that a refused request spends neither allowance.
    for (unit, limit, cost) in [
        ("tokens", limits.tokens_per_minute, 0),
        ("requests", limits.requests_per_minute, 1),
    ] {
        let Some(limit) = limit else { continue };
        if let Admission::Refused { retry_after } =
            state.admit(&key(unit, tenant), limit, WINDOW, cost).await
        {
            let refusal = Refusal::new(
                Cause::RateLimited,
                format!("this tenant is past its limit of {limit} {unit} a minute"),
            );
            return Err(Refusal {
                retry_after: Some(retry_after.as_secs_f64().ceil().max(1.0) as u64),
                ..refusal
            });
        }
    }
    Ok(())
}
