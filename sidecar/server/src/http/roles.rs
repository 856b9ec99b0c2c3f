//! Which token may call what.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use signalbox_files::Secret;
use signalbox_protocol::ADMIN_TOKEN_VARIABLE;
use signalbox_protocol::refusal::{Cause, Refusal};
use subtle::ConstantTimeEq;

use super::auth::TENANT_HEADER;
use super::{ApiError, header};
use crate::sidecar::Sidecar;

/// Holds `tenant=token` pairs, between commas or on lines. A tenant may have several, so that one
/// can be rotated.
const TENANTS_VARIABLE: &str = "SIGNALBOX_TENANT_TOKENS";

enum Role {
    Administrator,
    Filter,
    Tenant(String),
}

impl Role {
    /// `route` is the router's pattern, so no spelling of a path changes the answer. A new route is
    /// the administrator's.
    fn may_call(&self, method: &Method, route: &str) -> bool {
        let route: Vec<_> = route.split('/').skip(1).collect();
        match self {
            Self::Administrator => true,
            Self::Filter => matches!(route[..], ["v1", "filter" | "responder", ..]),
            Self::Tenant(_) => matches!(
                (method.as_str(), &route[..]),
                (_, ["mcp"] | ["v1", "plans"] | ["v1", "memory", _])
                    | (
                        "GET",
                        ["v1", "tools"]
                            | ["v1", "knowledge", _, "chunks", _]
                            | ["v1", "knowledge", _, "watch"]
                    )
                    | (
                        "POST",
                        ["v1", "tools", "select"] | ["v1", "tools", _, "call"]
                    )
                    | ("POST", ["v1", "knowledge", _, "search" | "feedback"])
            ),
        }
    }
}

/// Every token that the API accepts.
pub struct Tokens(Vec<(String, Role)>);

impl Tokens {
    /// The filter's token is the administrator's too, until the environment names another.
    pub fn from_environment(filters: &str) -> Result<Self> {
        let variable = |name: &str| {
            Secret {
                env: name.to_owned(),
            }
            .reveal()
            .ok()
        };
        let mut tokens = match variable(ADMIN_TOKEN_VARIABLE) {
            Some(admins) => vec![
                (admins, Role::Administrator),
                (filters.to_owned(), Role::Filter),
            ],
            None => vec![(filters.to_owned(), Role::Administrator)],
        };
        let pairs = variable(TENANTS_VARIABLE).unwrap_or_default();
        for pair in pairs
            .split([',', '\n'])
            .filter(|pair| !pair.trim().is_empty())
        {
            let halves = pair
                .split_once('=')
                .map(|(tenant, token)| (tenant.trim(), token.trim()));
            let (tenant, token) = halves
                .filter(|(tenant, token)| !tenant.is_empty() && !token.is_empty())
                .with_context(|| {
                    format!("{TENANTS_VARIABLE} must hold `tenant=token` pairs, between commas")
                })?;
            tokens.push((token.to_owned(), Role::Tenant(tenant.to_owned())));
        }
        let distinct: std::collections::HashSet<_> =
            tokens.iter().map(|(token, _)| token).collect();
        ensure!(
            distinct.len() == tokens.len(),
            "the filter, the administrator and each tenant need different tokens"
        );
        Ok(Self(tokens))
    }

    fn role(&self, request: &Request) -> Option<&Role> {
        let bearer =
            header(request.headers(), "authorization").and_then(|value| value.split_once(' '));
        let bearer = bearer
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token);
        // A Messages request to the built-in responder carries the token as Anthropic's API would.
        let given = bearer.or_else(|| header(request.headers(), "x-api-key"))?;
        self.0
            .iter()
            .find(|(token, _)| token.as_bytes().ct_eq(given.as_bytes()).into())
            .map(|(_, role)| role)
    }
}

/// Lets a request through if its token's role may make it. A tenant's request leaves here under
/// that tenant's name.
pub async fn authorize(
    State((sidecar, tokens)): State<(Arc<Sidecar>, Arc<Tokens>)>,
    route: MatchedPath,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let forbidden = |why: &str| ApiError::from(Refusal::new(Cause::Forbidden, why));
    let role = tokens.role(&request).ok_or_else(|| {
        ApiError::new(
            StatusCode::UNAUTHORIZED,
            "unauthorized",
            "send `Authorization: Bearer $SIGNALBOX_TOKEN`",
        )
    })?;
    if !role.may_call(request.method(), route.as_str()) {
        return Err(forbidden("this request needs the administrator's token"));
    }
    if let Role::Tenant(tenant) = role {
        // With no `tenants:` there are no grants, and a name would open everything.
        let is_known = sidecar
            .current()
            .bundle
            .policy
            .tenants
            .as_ref()
            .is_some_and(|known| known.contains_key(tenant));
        let own = HeaderValue::from_bytes(tenant.as_bytes())
            .ok()
            .filter(|_| is_known);
        let own = own
            .ok_or_else(|| forbidden("this token's tenant is not under `tenants` in the config"))?;
        if request
            .headers()
            .get_all(TENANT_HEADER)
            .iter()
            .any(|named| named != own)
        {
            return Err(forbidden("a tenant's token cannot name another tenant"));
        }
        request.headers_mut().insert(TENANT_HEADER, own);
    }
    Ok(next.run(request).await)
}
