//! Who is calling the API.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use signalbox_core::route::Grants;
use signalbox_protocol::callout::Caller;

use super::ApiError;
use crate::sidecar::{Generation, Sidecar};

pub(super) const TENANT_HEADER: &str = "x-signalbox-tenant";

/// On whose behalf a request is made, and the config under which it is served throughout.
pub struct Principal {
    /// From `x-signalbox-tenant`, which a tenant's token fixes, and `x-signalbox-user`.
    pub caller: Caller,
    pub traceparent: Option<String>,
    pub generation: Arc<Generation>,
}

impl Principal {
    /// The named tenant's grants. A caller that names none may use everything.
    pub fn grants(&self) -> Grants<'_> {
        let tenants = self.generation.bundle.policy.tenants.as_ref();
        Grants(
            tenants
                .zip(self.caller.tenant.as_ref())
                .and_then(|(tenants, name)| tenants.get(name)),
        )
    }

    /// The caller as the tool executor knows callers.
    pub fn tool_caller(&self) -> signalbox_tools::Caller {
        crate::callout::tool_caller(&self.caller, self.grants(), self.traceparent.as_deref())
    }
}

impl FromRequestParts<Arc<Sidecar>> for Principal {
    type Rejection = ApiError;

    async fn from_request_parts(
        parts: &mut Parts,
        sidecar: &Arc<Sidecar>,
    ) -> Result<Self, ApiError> {
        let named = |name| {
            parts
                .headers
                .get(name)
                .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        let caller = Caller {
            tenant: named(TENANT_HEADER),
            user: named("x-signalbox-user"),
        };
        let generation = sidecar.current();
        if caller.tenant.is_some() {
            Grants::of(&generation.bundle.policy, caller.tenant.as_deref())?;
        }
        Ok(Self {
            caller,
            traceparent: named("traceparent"),
            generation,
        })
    }
}
