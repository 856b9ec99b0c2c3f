//! Counts a call against its quotas, in the shared state.

use std::time::Duration;

use signalbox_state::{Admission, Limit, State};

use crate::config::{Quota, ToolsConfig};
use crate::failure::Failure;
use crate::status::Status;
use crate::tool::Tool;

/// Stands in a key for every tool.
const ALL_TOOLS: &str = "*";

/// A quota, with the key under which its calls are counted.
struct Counter<'a> {
    quota: &'a Quota,
    key: String,
}

impl<'a> Counter<'a> {
    fn for_all_tenants(quota: &'a Quota, tool: &str) -> Self {
        let key = format!("tool-quota:{}:{tool}:*:", quota.window_s);
        Self { quota, key }
    }

    fn for_tenant(quota: &'a Quota, tool: &str, tenant: Option<&str>) -> Self {
        let tenant = tenant.unwrap_or_default();
        let key = format!("tool-quota:{}:{tool}:tenant:{tenant}", quota.window_s);
        Self { quota, key }
    }

    fn limit(&self) -> Limit<'_> {
        Limit {
            key: &self.key,
            limit: self.quota.calls,
            window: Duration::from_secs(self.quota.window_s.get()),
        }
    }
}

/// Counts one call against every quota that applies, or fails if any is used up.
pub(super) async fn charge(
    state: &State,
    config: &ToolsConfig,
    tool: &Tool,
    tenant: Option<&str>,
) -> Result<(), Failure> {
    let mut counters = Vec::new();
    if let Some(quota) = &tool.descriptor.quota {
        counters.push(Counter::for_all_tenants(quota, tool.name()));
    }
    if let Some(quota) = &tool.descriptor.tenant_quota {
        counters.push(Counter::for_tenant(quota, tool.name(), tenant));
    }
    if let Some(quota) = config.quota_of(tenant) {
        counters.push(Counter::for_tenant(quota, ALL_TOOLS, tenant));
    }
    if counters.is_empty() {
        return Ok(());
    }
    let limits: Vec<_> = counters.iter().map(Counter::limit).collect();
    match state.admit_all(&limits, 1).await {
        Admission::Admitted => Ok(()),
        Admission::Refused { retry_after } => {
            let message = "The quota of calls is used up.";
            Err(Failure::not_sent(Status::QuotaExceeded, message).retry_after(retry_after))
        }
    }
}
