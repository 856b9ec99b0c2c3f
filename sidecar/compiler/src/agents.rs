//! The parts of a config that only the sidecar carries out: loops, plans and reply templates.

use std::collections::BTreeMap;
use std::sync::Arc;

use signalbox_agent::{Flaw, LoopRoute, LoopSettings, Replies, Templates};
use signalbox_protocol::policy::{Action, Carrier, Policy};
use signalbox_tools::{Caller, Registry};

use crate::config::{Config, RouteConfig};
use crate::lower::{Fault, fault};

fn under(pointer: &str) -> impl Fn(Flaw) -> Fault {
    move |Flaw { key, cause }| Fault {
        pointer: format!("{pointer}/{key}"),
        cause,
    }
}

/// Checks those parts, and returns the templates and the loop routes by position.
pub(crate) fn prepare(
    config: &Config,
    policy: &Policy,
    tools: &Registry,
) -> Result<(Replies, BTreeMap<usize, Arc<LoopRoute>>), Fault> {
    config.agents.check(policy).map_err(under("agents"))?;
    config.memory.check().map_err(under("memory"))?;
    if config.tickets.lifetime_s == 0 {
        return fault("tickets/lifetime_s", "`lifetime_s` must be at least 1");
    }
    let (mut replies, mut loops) = (Replies::default(), BTreeMap::new());
    for (position, (route, lowered)) in config.routes.iter().zip(&policy.routes).enumerate() {
        let pointer = format!("routes/{position}");
        check(config, route, tools).map_err(under(&pointer))?;
        match &lowered.action {
            Action::Tool { .. } => replies
                .add(position, templates(route))
                .map_err(under(&pointer))?,
            Action::Forward(target) if target.carrier == Carrier::Loop => {
                let ready = LoopRoute::new(&lowered.name, target, settings(route), policy, tools);
                loops.insert(position, Arc::new(ready.map_err(under(&pointer))?));
            }
            _ => {}
        }
    }
    Ok((replies, loops))
}

fn check(config: &Config, route: &RouteConfig, registry: &Registry) -> Result<(), Flaw> {
    let flaw = |key: &str, cause: &str| {
        Err(Flaw {
            key: key.to_owned(),
            cause: cause.to_owned(),
        })
    };
    if let Some(capability) = &route.capability {
        config.agents.check_capability(capability)?;
        if route.upstream.is_some() {
            return flaw(
                "capability",
                "`capability` chooses the upstream, so it cannot go with `upstream`",
            );
        }
    }
    if route.memory && config.identity.user.is_none() {
        return flaw(
            "memory",
            "`memory` needs `identity.user`, which says whose memory it is",
        );
    }
    if route.memory && route.cache.is_some() {
        return flaw(
            "cache",
            "with `memory` the same request has different answers, so `cache` cannot go with it",
        );
    }
    let Some(plan) = &route.plan else {
        return Ok(());
    };
    // Grants and identities are checked for each request.
    let anyone = Caller {
        tenant: Some("-".to_owned()),
        user: Some("-".to_owned()),
        ..Caller::default()
    };
    let tools: Vec<_> = registry.tools().cloned().collect();
    plan.check(&tools, &anyone, None)
        .or_else(|error| flaw("plan", &error.to_string()))
}

fn templates(route: &RouteConfig) -> Templates<'_> {
    let (reply, failure_reply) = (route.reply.as_deref(), route.failure_reply.as_deref());
    Templates {
        reply,
        failure_reply,
        channels: &route.channels,
        reply_data: &route.reply_data,
    }
}

fn settings(route: &RouteConfig) -> LoopSettings<'_> {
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
