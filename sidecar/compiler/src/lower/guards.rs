//! Deny patterns, and the settings that would let a request past the guards.

use regex::Regex;
use signalbox_protocol::plugin::FailurePolicy;
use signalbox_protocol::policy::{Deny, Policy};

use crate::config::{Config, DenyConfig, Guards};
use crate::error::ConfigError;

const DEFAULT_DENY_MESSAGE: &str = "The request holds text that is not allowed.";

pub(super) fn deny_patterns(guards: &Guards) -> Result<Vec<Deny>, ConfigError> {
    let mut patterns = Vec::new();
    for (position, written) in guards.deny.iter().enumerate() {
        let pointer = format!("guards/deny/{position}");
        patterns.push(deny_pattern(&pointer, &written.0)?);
    }
    Ok(patterns)
}

fn deny_pattern(pointer: &str, written: &DenyConfig) -> Result<Deny, ConfigError> {
    let regex = Regex::new(&written.pattern).map_err(|error| ConfigError::new(pointer, error))?;
    if regex.is_match("") {
        let cause = "this pattern matches empty text, and so would deny every request";
        return Err(ConfigError::new(pointer, cause));
    }
    let message = written.message.as_deref().unwrap_or(DEFAULT_DENY_MESSAGE);
    Ok(Deny {
        pattern: written.pattern.clone(),
        message: message.to_owned(),
        user_only: written.user_only,
    })
}

/// A config that has tenants, deny patterns or masks must let no request through unread.
pub(super) fn check_no_bypass(config: &Config, policy: &Policy) -> Result<(), ConfigError> {
    let has_masks = policy
        .upstreams
        .iter()
        .any(|upstream| !upstream.mask.is_empty());
    let is_guarded = policy.tenants.is_some() || !policy.deny.is_empty() || has_masks;
    if is_guarded && config.on_failure == FailurePolicy::Open {
        let cause = "failing open would bypass this config's tenants, deny patterns or masks";
        return Err(ConfigError::new("on_failure", cause));
    }
    if is_guarded && config.limits.pass_unparsable {
        let cause = "an unparsed body would bypass this config's tenants, deny patterns or masks";
        return Err(ConfigError::new("limits/pass_unparsable", cause));
    }
    Ok(())
}
