//! On whose behalf the API is called.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use signalbox_core::route::Grants;
use signalbox_protocol::callout::Caller;

use super::error::ApiError;
use crate::callout;
use crate::generation::Generation;
use crate::sidecar::Sidecar;
use crate::telemetry::TRACEPARENT;

pub const TENANT_HEADER: &str = "x-signalbox-tenant";
const USER_HEADER: &str = "x-signalbox-user";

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
        match (&self.generation.bundle.policy.tenants, &self.caller.tenant) {
            (Some(tenants), Some(name)) => Grants(tenants.get(name)),
            _ => Grants(None),
        }
    }

    /// The caller as the tool executor knows callers.
    pub fn tool_caller(&self) -> signalbox_tools::Caller {
        callout::tool_caller(&self.caller, self.grants(), self.traceparent.as_deref())
    }
}

impl FromRequestParts<Arc<Sidecar>> for Principal {
    type Rejection = ApiError;

    async fn from_request_parts(
        parts: &mut Parts,
        sidecar: &Arc<Sidecar>,
    ) -> Result<Self, ApiError> {
        let caller = Caller {
            tenant: lossy_header(parts, TENANT_HEADER),
            user: lossy_header(parts, USER_HEADER),
        };
        let generation = sidecar.current();
        if caller.tenant.is_some() {
            // This refuses a tenant that the config does not list.
            Grants::of(&generation.bundle.policy, caller.tenant.as_deref())?;
        }
        Ok(Self {
            caller,
            traceparent: lossy_header(parts, TRACEPARENT),
            generation,
        })
    }
}

/// A value that is not UTF-8 must not read as absent, since naming no tenant opens everything.
fn lossy_header(parts: &Parts, name: &str) -> Option<String> {
    let value = parts.headers.get(name)?;
    Some(String::from_utf8_lossy(value.as_bytes()).into_owned())
}
