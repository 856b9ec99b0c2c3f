//! A loop route's settings, checked against the rest of the config.

use std::time::Duration;

use signalbox_files::unknown_name;
use signalbox_protocol::policy::{Policy, Target};
use signalbox_tools::Registry;

use super::config::{CacheConfig, FallbackConfig, LoopLimits};
use crate::checks::{Checks, ChecksConfig};
use crate::digest::digest;
use crate::error::Flaw;

/// In a route's `tools`, stands for every tool.
const ALL_TOOLS: &str = "*";

/// The keys of a route that concern the loop.
///
/// Its `Debug` text is hashed into the keys of cached answers. Renaming or reordering a field or a
/// type, here or in the types that it refers to, therefore empties the cache.
#[derive(Debug, Clone, Copy)]
pub struct LoopSettings<'c> {
    /// The tools that the model may be offered.
    pub tools: &'c [String],
    /// Whether the model may write plans.
    pub planning: bool,
    /// What the route asks of an agent, if it names no upstream.
    pub capability: Option<&'c str>,
    /// What an answer must pass.
    pub checks: Option<&'c ChecksConfig>,
    /// Who answers when the route's upstream does not.
    pub fallback: Option<&'c FallbackConfig>,
    /// How long answers are cached.
    pub cache: Option<&'c CacheConfig>,
    /// Bounds on one request.
    pub limits: Option<&'c LoopLimits>,
}

/// A loop route, checked and ready to run.
pub struct LoopRoute {
    pub(super) name: String,
    pub(super) target: Target,
    pub(super) tools: Vec<String>,
    pub(super) planning: bool,
    pub(super) capability: Option<String>,
    pub(super) checks: Option<Checks>,
    /// How often the same upstream is asked again after a failed check.
    pub(super) retries: u32,
    /// The position of the upstream that is asked once after those retries.
    pub(super) escalation_upstream: Option<usize>,
    /// The position of the upstream that takes over after an outage.
    pub(super) fallback_upstream: Option<usize>,
    pub(super) fallback_reply: Option<String>,
    pub(super) cache_ttl: Option<Duration>,
    pub(super) limits: LoopLimits,
    /// Changes with the settings, so that answers cached under others are not served.
    pub(super) revision: String,
}

impl LoopRoute {
    /// Checks `settings` against the rest of the config. An error's key is relative to the route.
    pub fn new(
        name: &str,
        target: &Target,
        settings: LoopSettings<'_>,
        policy: &Policy,
        registry: &Registry,
    ) -> Result<Self, Flaw> {
        check_destination(target, settings, policy)?;
        let tools = resolve_tools(settings.tools, registry)?;
        let requires_citation = settings
            .checks
            .is_some_and(|checks| checks.require_citation);
        if requires_citation && target.knowledge.is_none() {
            return Err(Flaw::new("checks", "`require_citation` needs `knowledge`"));
        }
        let limits = settings.limits.cloned().unwrap_or_default();
        limits.check()?;
        let checks = settings.checks.map(Checks::new).transpose()?;
        let escalation_upstream = settings
            .checks
            .and_then(|checks| checks.escalate.as_deref())
            .map(|name| resolve_upstream(policy, "checks/escalate", name))
            .transpose()?;
        let fallback_upstream = settings
            .fallback
            .and_then(|fallback| fallback.upstream.as_deref())
            .map(|name| resolve_upstream(policy, "fallback/upstream", name))
            .transpose()?;
        Ok(Self {
            name: name.to_owned(),
            target: target.clone(),
            tools,
            planning: settings.planning,
            capability: settings.capability.map(str::to_owned),
            checks,
            retries: settings.checks.map_or(0, |checks| checks.retries),
            escalation_upstream,
            fallback_upstream,
            fallback_reply: settings
                .fallback
                .and_then(|fallback| fallback.reply.clone()),
            cache_ttl: settings
                .cache
                .map(|cache| Duration::from_secs(cache.ttl_s.get().into())),
            limits,
            revision: digest(&format!("{settings:?}")),
        })
    }
}

/// Checks that the route leads to a model that the sidecar can call.
fn check_destination(
    target: &Target,
    settings: LoopSettings<'_>,
    policy: &Policy,
) -> Result<(), Flaw> {
    if let Some(position) = target.upstream {
        resolve_upstream(policy, "upstream", &policy.upstreams[position].name)?;
    } else if settings.capability.is_none() {
        let cause = "the sidecar calls the model on this route, so the route needs `upstream` or \
                     `capability`";
        return Err(Flaw::new("upstream", cause));
    }
    Ok(())
}

/// The position of the upstream `name`, which the route gives under `key`.
fn resolve_upstream(policy: &Policy, key: &str, name: &str) -> Result<usize, Flaw> {
    let names = policy.upstreams.iter().map(|upstream| &upstream.name);
    let Some(position) = names.clone().position(|known| known == name) else {
        return Err(Flaw::new(key, unknown_name("upstream", name, names)));
    };
    if policy.upstreams[position].address.is_none() {
        let cause = format!(
            "the sidecar calls `{name}` itself on this route, so that upstream needs a URL"
        );
        return Err(Flaw::new(key, cause));
    }
    Ok(position)
}

/// The names of the tools that `listed` stands for, in the registry's order.
fn resolve_tools(listed: &[String], registry: &Registry) -> Result<Vec<String>, Flaw> {
    for name in listed {
        if name != ALL_TOOLS && registry.get(name).is_none() {
            return Err(Flaw::new(
                "tools",
                unknown_name("tool", name, registry.names()),
            ));
        }
    }
    let names = registry.names().filter(|name| {
        listed
            .iter()
            .any(|entry| entry == ALL_TOOLS || entry == name)
    });
    Ok(names.map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use super::{CacheConfig, ChecksConfig, FallbackConfig, LoopLimits, LoopSettings};

    #[test]
    fn settings_keep_the_text_that_cache_keys_hash() {
        let settings = LoopSettings {
            tools: &[],
            planning: false,
            capability: None,
            checks: Some(&ChecksConfig::default()),
            fallback: Some(&FallbackConfig::default()),
            cache: Some(&CacheConfig {
                ttl_s: NonZeroU32::MIN,
            }),
            limits: Some(&LoopLimits::default()),
        };
        let expected = "LoopSettings { tools: [], planning: false, capability: None, \
            checks: Some(ChecksConfig { banned_terms: [], require_citation: false, schema: None, \
            require_confidence: false, weak_phrases: [], retries: 1, escalate: None }), \
            fallback: Some(FallbackConfig { upstream: None, reply: None }), \
            cache: Some(CacheConfig { ttl_s: 1 }), \
            limits: Some(LoopLimits { max_steps: 12, max_tokens: 1000000, timeout_ms: 300000, \
            max_parallel: 8, keep_alive_ms: 5000 }) }";
        assert_eq!(format!("{settings:?}"), expected);
    }
}
