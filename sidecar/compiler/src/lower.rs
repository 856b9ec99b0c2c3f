//! Checks a config's references and lowers it to the filter's [`Policy`].

mod guards;
mod identity;
mod names;
mod route;
mod scope;
mod upstream;

use signalbox_protocol::policy::{Limits, Policy};
use signalbox_tools::Registry;

pub use self::identity::JWT_PAYLOAD_KEY;
pub use self::upstream::{BUILTIN_ORIGIN, BUILTIN_PATH};
use crate::config::Config;
use crate::error::ConfigError;

/// A wasm VM has 1 GiB, and holds a body several times over while it patches it.
const MAX_BODY_BYTES: usize = 64 << 20;
/// The scanner recurses, on a stack of 1 MiB.
const MAX_JSON_DEPTH: usize = 512;
const MAX_CALLOUT_TIMEOUT_MS: usize = 60_000;

pub(crate) struct Lowered {
    /// Complete, apart from what needs the classifier.
    pub policy: Policy,
    /// The names of the tokenizers, to which the policy's upstreams refer by position.
    pub tokenizers: Vec<String>,
}

pub(crate) fn lower(config: &Config, tools: &Registry) -> Result<Lowered, ConfigError> {
    let mut tokenizers = Vec::new();
    let policy = Policy {
        mode: config.mode,
        scope: scope::lower(&config.scope)?,
        limits: checked_limits(&config.limits)?,
        refinement_ms: 0,
        tenant_source: identity::source("identity/tenant", config.identity.tenant.as_ref())?,
        user_source: identity::source("identity/user", config.identity.user.as_ref())?,
        tenants: config.tenants.clone(),
        deny: guards::deny_patterns(&config.guards)?,
        upstreams: upstream::lower_all(config, &mut tokenizers)?,
        routes: route::lower_all(config, tools)?,
    };
    identity::check_tenants(config, tools)?;
    guards::check_no_bypass(config, &policy)?;
    Ok(Lowered { policy, tokenizers })
}

fn checked_limits(limits: &Limits) -> Result<Limits, ConfigError> {
    check_limit("max_body_bytes", limits.max_body_bytes, MAX_BODY_BYTES)?;
    check_limit("max_json_depth", limits.max_json_depth, MAX_JSON_DEPTH)?;
    let timeout_ms = limits.callout_timeout_ms as usize;
    check_limit("callout_timeout_ms", timeout_ms, MAX_CALLOUT_TIMEOUT_MS)?;
    Ok(limits.clone())
}

fn check_limit(key: &str, value: usize, max: usize) -> Result<(), ConfigError> {
    if !(1..=max).contains(&value) {
        let cause = format!("`{key}` must be from 1 to {max}");
        return Err(ConfigError::new(format!("limits/{key}"), cause));
    }
    Ok(())
}
