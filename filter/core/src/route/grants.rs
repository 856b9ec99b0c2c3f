//! Which upstreams, knowledge bases and tools a caller may use.

use std::collections::BTreeSet;

use signalbox_protocol::policy::{Policy, Tenant};
use signalbox_protocol::refusal::{Cause, Refusal};

/// What one caller may use. Without `tenants:` in the config, that is everything.
#[derive(Debug, Clone, Copy)]
pub struct Grants<'p>(pub Option<&'p Tenant>);

impl<'p> Grants<'p> {
    /// The grants of `tenant`, or the refusal of one that the policy does not know.
    pub fn of(policy: &'p Policy, tenant: Option<&str>) -> Result<Self, Refusal> {
        let Some(tenants) = &policy.tenants else {
            return Ok(Self(None));
        };
        let name = tenant
            .ok_or_else(|| Refusal::new(Cause::Forbidden, "the request has no verified tenant"))?;
        let tenant = tenants
            .get(name)
            .ok_or_else(|| Refusal::new(Cause::Forbidden, "the request's tenant is not known"))?;
        Ok(Self(Some(tenant)))
    }

    /// Whether the caller's text may go to the upstream `name`.
    pub fn upstream(self, name: &str) -> Result<(), Refusal> {
        self.require("upstream", name, |tenant| &tenant.upstreams)
    }

    /// Whether the caller may search the knowledge base `name`.
    pub fn knowledge(self, name: &str) -> Result<(), Refusal> {
        self.require("knowledge base", name, |tenant| &tenant.knowledge)
    }

    /// Whether the caller may call the tool `name`.
    pub fn tool(self, name: &str) -> Result<(), Refusal> {
        self.require("tool", name, |tenant| &tenant.tools)
    }

    fn require(
        self,
        kind: &str,
        name: &str,
        granted: fn(&Tenant) -> &BTreeSet<String>,
    ) -> Result<(), Refusal> {
        let Self(Some(tenant)) = self else {
            return Ok(());
        };
        let granted = granted(tenant);
        if granted.contains(name) || granted.contains("*") {
            return Ok(());
        }
        let message = format!("this tenant has no grant for the {kind} `{name}`");
        Err(Refusal::new(Cause::Forbidden, message))
    }
}
