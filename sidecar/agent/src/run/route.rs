//! A loop route's settings.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use signalbox_files::unknown_name;
use signalbox_protocol::policy::{Policy, Target};
use signalbox_tools::Registry;

use crate::{Checks, ChecksConfig, Flaw};

/// Bounds on one request's loop.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LoopLimits {
    /// Replies of a model.
    pub max_steps: u64,
    /// Tokens read and written over all steps. No step starts once they are spent.
    pub max_tokens: u64,
    /// The whole request's time.
    pub timeout_ms: u64,
    /// Calls that run at once, while the sidecar is not busy.
    pub max_parallel: u64,
    /// The longest silence on a stream.
    pub keep_alive_ms: u64,
}

impl Default for LoopLimits {
    fn default() -> Self {
        Self {
            max_steps: 12,
            max_tokens: 1_000_000,
            timeout_ms: 300_000,
            max_parallel: 8,
            keep_alive_ms: 5_000,
        }
    }
}

/// Who answers when the route's upstream does not.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FallbackConfig {
    /// Takes over after a 429 or 5xx, a failed connection, or a fourth bad call.
    pub upstream: Option<String>,
    /// The answer when no model gives one. With none, the client gets an error.
    pub reply: Option<String>,
}

/// Keeps whole answers, for the same request by the same caller.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CacheConfig {
    /// How long an answer is kept.
    pub ttl_s: std::num::NonZeroU32,
}

/// The keys of a route that concern the loop.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub struct LoopSettings<'c> {
    pub tools: &'c [String],
    pub planning: bool,
    pub capability: Option<&'c str>,
    pub checks: Option<&'c ChecksConfig>,
    pub fallback: Option<&'c FallbackConfig>,
    pub cache: Option<&'c CacheConfig>,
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
    pub(super) retries: u32,
    pub(super) escalate: Option<usize>,
    pub(super) fallback: Option<usize>,
    pub(super) fallback_reply: Option<String>,
    pub(super) cache_ttl: Option<Duration>,
    pub(super) limits: LoopLimits,
    /// Changes with the settings, so that answers cached under others are not served.
    pub(super) revision: String,
}

impl LoopRoute {
    /// Checks `settings` against the rest of the config. A flaw's key is relative to the route.
    pub fn new(
        name: &str,
        target: &Target,
        settings: LoopSettings<'_>,
        policy: &Policy,
        registry: &Registry,
    ) -> Result<Self, Flaw> {
        let callable = |key: &str, name: &String| {
            let names = || policy.upstreams.iter().map(|upstream| &upstream.name);
            let position = names().position(|known| known == name);
            let position =
                position.ok_or_else(|| Flaw::new(key, unknown_name("upstream", name, names())))?;
            let cause = format!(
                "the sidecar calls `{name}` itself on this route, so that upstream needs a URL"
            );
            Flaw::unless(policy.upstreams[position].address.is_some(), key, cause)
                .map(|()| position)
        };
        match target.upstream {
            Some(position) => drop(callable("upstream", &policy.upstreams[position].name)?),
            None => Flaw::unless(
                settings.capability.is_some(),
                "upstream",
                "the sidecar calls the model on this route, so the route needs `upstream` or `capability`",
            )?,
        }
        if let Some(name) = settings
            .tools
            .iter()
            .find(|name| *name != "*" && registry.get(name).is_none())
        {
            return Err(Flaw::new(
                "tools",
                unknown_name("tool", name, registry.names()),
            ));
        }
        let is_listed = |name: &&str| {
            settings
                .tools
                .iter()
                .any(|listed| listed == "*" || listed == name)
        };
        let needs_passages = settings
            .checks
            .is_some_and(|checks| checks.require_citation);
        Flaw::unless(
            !needs_passages || target.knowledge.is_some(),
            "checks",
            "`require_citation` needs `knowledge`",
        )?;
        let limits = settings.limits.cloned().unwrap_or_default();
        for (key, value, most) in [
            ("max_steps", limits.max_steps, 100),
            ("max_tokens", limits.max_tokens, u32::MAX.into()),
            ("timeout_ms", limits.timeout_ms, 3_600_000),
            ("max_parallel", limits.max_parallel, 64),
            ("keep_alive_ms", limits.keep_alive_ms, 60_000),
        ] {
            Flaw::unless_within(value, &format!("loop/{key}"), most)?;
        }
        let escalate = settings.checks.and_then(|checks| checks.escalate.as_ref());
        let fallback = settings
            .fallback
            .and_then(|fallback| fallback.upstream.as_ref());
        Ok(Self {
            name: name.to_owned(),
            target: target.clone(),
            tools: registry
                .names()
                .filter(is_listed)
                .map(str::to_owned)
                .collect(),
            planning: settings.planning,
            capability: settings.capability.map(str::to_owned),
            checks: settings.checks.map(Checks::new).transpose()?,
            retries: settings.checks.map_or(0, |checks| checks.retries),
            escalate: escalate
                .map(|name| callable("checks/escalate", name))
                .transpose()?,
            fallback: fallback
                .map(|name| callable("fallback/upstream", name))
                .transpose()?,
            fallback_reply: settings
                .fallback
                .and_then(|fallback| fallback.reply.clone()),
            cache_ttl: settings
                .cache
                .map(|cache| Duration::from_secs(cache.ttl_s.get().into())),
            revision: crate::digest(&format!("{settings:?}")),
            limits,
        })
    }
}
