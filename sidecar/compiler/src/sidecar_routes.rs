//! The parts of a config that only the sidecar carries out: loops, plans and reply templates.

use std::collections::BTreeMap;
use std::sync::Arc;

use signalbox_agent::{Flaw, LoopRoute, LoopSettings, Plan, Replies, Templates};
use signalbox_protocol::policy::{Action, Carrier, Policy, Route};
use signalbox_tools::{Caller, Registry};

use crate::config::{Config, RouteConfig};
use crate::error::ConfigError;

/// What the sidecar needs to serve routes, beyond the policy.
#[derive(Default)]
pub(crate) struct SidecarRoutes {
    pub replies: Replies,
    /// By the route's position.
    pub loops: BTreeMap<usize, Arc<LoopRoute>>,
}

impl SidecarRoutes {
    pub fn build(config: &Config, policy: &Policy, tools: &Registry) -> Result<Self, ConfigError> {
        config
            .agents
            .check(policy)
            .map_err(|flaw| error_under("agents", flaw))?;
        config
            .memory
            .check()
            .map_err(|flaw| error_under("memory", flaw))?;
        if config.tickets.lifetime_s == 0 {
            let cause = "`lifetime_s` must be at least 1";
            return Err(ConfigError::new("tickets/lifetime_s", cause));
        }
        let mut routes = Self::default();
        for (position, (route, lowered)) in config.routes.iter().zip(&policy.routes).enumerate() {
            let pointer = format!("routes/{position}");
            check_route(config, route, tools).map_err(|flaw| error_under(&pointer, flaw))?;
            routes
                .add(position, route, lowered, policy, tools)
                .map_err(|flaw| error_under(&pointer, flaw))?;
        }
        Ok(routes)
    }

    fn add(
        &mut self,
        position: usize,
        route: &RouteConfig,
        lowered: &Route,
        policy: &Policy,
        tools: &Registry,
    ) -> Result<(), Flaw> {
        match &lowered.action {
            Action::Tool { .. } => self.replies.add(position, templates(route))?,
            Action::Forward(target) if target.carrier == Carrier::Loop => {
                let settings = loop_settings(route);
                let loop_route = LoopRoute::new(&lowered.name, target, settings, policy, tools)?;
                self.loops.insert(position, Arc::new(loop_route));
            }
            _ => {}
        }
        Ok(())
    }
}

/// Places a flaw, whose key is relative, under the section at `pointer`.
fn error_under(pointer: &str, flaw: Flaw) -> ConfigError {
    ConfigError::new(format!("{pointer}/{}", flaw.key), flaw.cause)
}

fn flaw(key: &str, cause: impl ToString) -> Flaw {
    Flaw {
        key: key.to_owned(),
        cause: cause.to_string(),
    }
}

fn check_route(config: &Config, route: &RouteConfig, tools: &Registry) -> Result<(), Flaw> {
    if let Some(capability) = &route.capability {
        config.agents.check_capability(capability)?;
        if route.upstream.is_some() {
            let cause = "`capability` chooses the upstream, so it cannot go with `upstream`";
            return Err(flaw("capability", cause));
        }
    }
    if route.memory && config.identity.user.is_none() {
        let cause = "`memory` needs `identity.user`, which says whose memory it is";
        return Err(flaw("memory", cause));
    }
    if route.memory && route.cache.is_some() {
        let cause =
            "with `memory` the same request has different answers, so `cache` cannot go with it";
        return Err(flaw("cache", cause));
    }
    if let Some(plan) = &route.plan {
        check_plan(plan, tools)?;
    }
    Ok(())
}

fn check_plan(plan: &Plan, registry: &Registry) -> Result<(), Flaw> {
    // Grants and identities are checked for each request.
    let anyone = Caller {
        tenant: Some("-".to_owned()),
        user: Some("-".to_owned()),
        ..Caller::default()
    };
    let tools: Vec<_> = registry.tools().cloned().collect();
    plan.check(&tools, &anyone, None)
        .map_err(|error| flaw("plan", error))
}

fn templates(route: &RouteConfig) -> Templates<'_> {
    Templates {
        reply: route.reply.as_deref(),
        failure_reply: route.failure_reply.as_deref(),
        channels: &route.channels,
        reply_data: &route.reply_data,
    }
}

fn loop_settings(route: &RouteConfig) -> LoopSettings<'_> {
    LoopSettings {
        tools: &route.tools.0,
        planning: route.planning,
        capability: route.capability.as_deref(),
        checks: route.checks.as_ref(),
        fallback: route.fallback.as_ref(),
        cache: route.cache.as_ref(),
        limits: route.limits.as_ref(),
    }
}
