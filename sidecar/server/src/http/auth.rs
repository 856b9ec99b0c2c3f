//! Who is calling the API.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use signalbox_core::route::Grants;
use signalbox_protocol::callout::Caller;
use subtle::ConstantTimeEq;

use super::{ApiError, Shared, header};
use crate::sidecar::{Generation, Sidecar};

pub async fn require_token(State(sidecar): Shared, request: Request, next: Next) -> Result<Response, ApiError> {
    let bearer = header(request.headers(), "authorization").and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
    // A Messages request to the built-in responder carries the token as Anthropic's API would.
    match bearer.or_else(|| header(request.headers(), "x-api-key")) {
        Some(token) if token.as_bytes().ct_eq(sidecar.token.as_bytes()).into() => Ok(next.run(request).await),
        _ => Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "unauthorized",
            "send `Authorization: Bearer $SIGNALBOX_TOKEN`",
        )),
    }
}

/// On whose behalf a request is made, and the config under which it is served throughout.
pub struct Principal {
    /// From `x-signalbox-tenant` and `x-signalbox-user`.
    pub caller: Caller,
    pub traceparent: Option<String>,
    pub generation: Arc<Generation>,
}

impl Principal {
    /// The named tenant's grants. A caller that names none may use everything.
    pub fn grants(&self) -> Grants<'_> {
        let tenants = self.generation.bundle.policy.tenants.as_ref();
        Grants(tenants.zip(self.caller.tenant.as_ref()).and_then(|(tenants, name)| tenants.get(name)))
    }

    /// The caller as the tool executor knows callers.
    pub fn tool_caller(&self) -> signalbox_tools::Caller {
        crate::callout::tool_caller(&self.caller, self.grants(), self.traceparent.as_deref())
    }
}

impl FromRequestParts<Arc<Sidecar>> for Principal {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, sidecar: &Arc<Sidecar>) -> Result<Self, ApiError> {
        let named = |name| parts.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        let caller = Caller { tenant: named("x-signalbox-tenant"), user: named("x-signalbox-user") };
        let generation = sidecar.current();
        if caller.tenant.is_some() {
            Grants::of(&generation.bundle.policy, caller.tenant.as_deref())?;
        }
        Ok(Self { caller, traceparent: named("traceparent"), generation })
    }
}
