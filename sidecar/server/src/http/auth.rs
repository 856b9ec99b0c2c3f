//! Which token may call what.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use signalbox_files::Secret;
use signalbox_protocol::ADMIN_TOKEN_VARIABLE;
use subtle::ConstantTimeEq;

use super::error::ApiError;
use super::extract::header;
use super::principal::TENANT_HEADER;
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
        let segments: Vec<_> = route.split('/').skip(1).collect();
        match self {
            Self::Administrator => true,
            Self::Filter => matches!(segments[..], ["v1", "filter" | "responder", ..]),
            Self::Tenant(_) => tenant_may_call(method, &segments),
        }
    }
}

fn tenant_may_call(method: &Method, segments: &[&str]) -> bool {
    match segments {
        ["mcp"] | ["v1", "plans"] | ["v1", "memory", _] => true,
        ["v1", "tools"] => method == Method::GET,
        ["v1", "tools", "select"] | ["v1", "tools", _, "call"] => method == Method::POST,
        ["v1", "knowledge", _, "chunks", _] | ["v1", "knowledge", _, "watch"] => {
            method == Method::GET
        }
        ["v1", "knowledge", _, "search" | "feedback"] => method == Method::POST,
        _ => false,
    }
}

struct Token {
    secret: String,
    role: Role,
}

/// Every token that the API accepts.
pub struct Tokens(Vec<Token>);

impl Tokens {
    /// The filter's token is the administrator's too, until the environment names another.
    pub fn from_environment(filter_token: &str) -> Result<Self> {
        let mut tokens = Self(Vec::new());
        if let Some(admin_token) = read_secret(ADMIN_TOKEN_VARIABLE) {
            tokens.add(&admin_token, Role::Administrator);
            tokens.add(filter_token, Role::Filter);
        } else {
            tokens.add(filter_token, Role::Administrator);
        }

        let pairs = read_secret(TENANTS_VARIABLE).unwrap_or_default();
        for pair in pairs.split([',', '\n']) {
            if pair.trim().is_empty() {
                continue;
            }
            let (tenant, token) = parse_pair(pair).with_context(|| {
                format!("{TENANTS_VARIABLE} must hold `tenant=token` pairs, between commas")
            })?;
            tokens.add(token, Role::Tenant(tenant.to_owned()));
        }

        let distinct: HashSet<_> = tokens.0.iter().map(|token| &token.secret).collect();
        ensure!(
            distinct.len() == tokens.0.len(),
            "the filter, the administrator and each tenant need different tokens"
        );
        Ok(tokens)
    }

    fn add(&mut self, secret: &str, role: Role) {
        self.0.push(Token {
            secret: secret.to_owned(),
            role,
        });
    }

    fn role(&self, headers: &HeaderMap) -> Option<&Role> {
        let presented = presented_token(headers)?.as_bytes();
        let token = self
            .0
            .iter()
            .find(|token| token.secret.as_bytes().ct_eq(presented).into())?;
        Some(&token.role)
    }
}

fn read_secret(variable: &str) -> Option<String> {
    let secret = Secret {
        env: variable.to_owned(),
    };
    secret.reveal().ok()
}

/// Splits `tenant=token`, of which neither may be empty.
fn parse_pair(pair: &str) -> Option<(&str, &str)> {
    let (tenant, token) = pair.split_once('=')?;
    let tenant = tenant.trim();
    let token = token.trim();
    (!tenant.is_empty() && !token.is_empty()).then_some((tenant, token))
}

fn presented_token(headers: &HeaderMap) -> Option<&str> {
    if let Some(authorization) = header(headers, "authorization")
        && let Some((scheme, token)) = authorization.split_once(' ')
        && scheme.eq_ignore_ascii_case("bearer")
    {
        return Some(token);
    }
    // A Messages request to the built-in responder carries the token as Anthropic's API would.
    header(headers, "x-api-key")
}

/// Lets a request through if its token's role may make it. A tenant's request leaves here under
/// that tenant's name.
pub async fn authorize(
    State((sidecar, tokens)): State<(Arc<Sidecar>, Arc<Tokens>)>,
    route: MatchedPath,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let Some(role) = tokens.role(request.headers()) else {
        let message = "send `Authorization: Bearer $SIGNALBOX_TOKEN`";
        return Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "unauthorized",
            message,
        ));
    };
    if !role.may_call(request.method(), route.as_str()) {
        return Err(ApiError::forbidden(
            "this request needs the administrator's token",
        ));
    }
    if let Role::Tenant(tenant) = role {
        set_tenant_header(&sidecar, tenant, request.headers_mut())?;
    }
    Ok(next.run(request).await)
}

fn set_tenant_header(
    sidecar: &Sidecar,
    tenant: &str,
    headers: &mut HeaderMap,
) -> Result<(), ApiError> {
    // With no `tenants:` there are no grants, and a name would open everything.
    let generation = sidecar.current();
    let tenants = generation.bundle.policy.tenants.as_ref();
    let is_listed = tenants.is_some_and(|tenants| tenants.contains_key(tenant));
    let value = match HeaderValue::from_bytes(tenant.as_bytes()) {
        Ok(value) if is_listed => value,
        _ => {
            let message = "this token's tenant is not under `tenants` in the config";
            return Err(ApiError::forbidden(message));
        }
    };
    if headers
        .get_all(TENANT_HEADER)
        .iter()
        .any(|named| named != value)
    {
        return Err(ApiError::forbidden(
            "a tenant's token cannot name another tenant",
        ));
    }
    headers.insert(TENANT_HEADER, value);
    Ok(())
}
