//! Chooses a route and checks the tenant's grants. The filter and the sidecar both run this, and so
//! agree.

use std::collections::BTreeSet;

use signalbox_protocol::callout::{Caller, Candidates};
use signalbox_protocol::policy::{
    Action, Carrier, MeaningConditions, Policy, Route, Target, Tenant, Upstream,
};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::understand::Understanding;

use crate::head::{Head, matches_any};

/// Where a request goes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Plan<'p> {
    /// The route that matched, with its position. Absent when the request is passed on.
    pub route: Option<(usize, &'p Route)>,
    /// The upstream that receives the request, if it is one of the config's.
    pub upstream: Option<&'p Upstream>,
    /// Replaces the requested model.
    pub model: Option<&'p str>,
}

impl<'p> Plan<'p> {
    /// The first candidate route that fits what the text means.
    pub fn choose(
        policy: &'p Policy,
        candidates: &Candidates,
        understanding: &Understanding,
    ) -> Self {
        let routes = || {
            candidates
                .routes
                .iter()
                .filter_map(|&position| Some((position, policy.routes.get(position)?)))
        };
        let route = routes().find(|(_, route)| fits(route, understanding));
        let home = candidates.home.and_then(|home| policy.upstreams.get(home));
        let mut carrier = match route.map(|(_, route)| &route.action) {
            None => {
                return Self {
                    route,
                    upstream: home,
                    model: None,
                };
            }
            Some(Action::Forward(target)) => Some(target),
            Some(_) => {
                return Self {
                    route,
                    ..Self::default()
                };
            }
        };
        if candidates.stateful
            && carrier
                .is_some_and(|target| target.upstream.is_some() || target.carrier == Carrier::Envoy)
        {
            // The provider's stored state is in one place, whatever this turn says or however long
            // it is.
            let is_fixed = |route: &Route| {
                route.meaning == MeaningConditions::default()
                    && route.request.input_tokens.is_none()
            };
            carrier = routes()
                .filter(|(_, route)| is_fixed(route))
                .find_map(|(_, route)| route.target());
        }
        let upstream = carrier
            .and_then(|target| policy.upstreams.get(target.upstream?))
            .or(home);
        let model = carrier
            .and_then(|target| target.model.as_deref())
            .or_else(|| upstream?.model.as_deref());
        Self {
            route,
            upstream,
            model,
        }
    }

    /// The route's settings, if it forwards.
    pub fn target(&self) -> Option<&'p Target> {
        self.route?.1.target()
    }

    /// Refuses a plan that uses anything for which the caller has no grant.
    pub fn authorize(&self, grants: Grants<'_>) -> Result<(), Refusal> {
        match self.route.map(|(_, route)| &route.action) {
            Some(Action::Refuse(_) | Action::Say(_)) => Ok(()),
            Some(Action::Tool { name, .. }) => grants.tool(name),
            Some(Action::Forward(_)) | None => {
                self.target()
                    .and_then(|target| target.knowledge.as_deref())
                    .map_or(Ok(()), |name| grants.knowledge(name))?;
                // The sidecar chooses only among the agents whose upstream is granted.
                if self.target().is_some_and(|target| {
                    target.carrier != Carrier::Envoy && target.upstream.is_none()
                }) {
                    return Ok(());
                }
                grants.upstream(self.upstream.map_or("*", |upstream| &upstream.name))
            }
        }
    }
}

fn fits(route: &Route, understanding: &Understanding) -> bool {
    fn allows<T: PartialEq>(allowed: &[T], value: &T) -> bool {
        allowed.is_empty() || allowed.contains(value)
    }
    let wanted = &route.meaning;
    allows(&wanted.intents, &understanding.intent)
        && wanted
            .confidence
            .is_none_or(|bounds| bounds.contain(understanding.confidence))
        && allows(&wanted.complexities, &understanding.complexity)
        && allows(&wanted.priorities, &understanding.priority)
        && allows(&wanted.languages, &understanding.language)
        && match &route.action {
            Action::Tool { required, .. } => required
                .iter()
                .all(|argument| understanding.captures.contains_key(argument)),
            _ => true,
        }
}

/// What routes can ask of a request, apart from what its text means.
pub struct Facts<'f> {
    /// The request's headers.
    pub head: &'f Head,
    /// Who is asking.
    pub caller: &'f Caller,
    /// The requested model.
    pub model: &'f str,
}

impl Facts<'_> {
    /// The positions of the routes whose conditions on the request hold. `input_tokens` counts for
    /// one upstream.
    pub fn eligible_routes(
        &self,
        policy: &Policy,
        mut input_tokens: impl FnMut(Option<usize>) -> usize,
    ) -> Vec<usize> {
        let (host, path) = (
            std::cell::LazyCell::new(|| self.head.host()),
            std::cell::LazyCell::new(|| self.head.path()),
        );
        let has_header = |(name, patterns): &(String, Vec<String>)| {
            self.head
                .text(name)
                .is_some_and(|value| matches_any(patterns, &value))
        };
        let eligible = policy.routes.iter().enumerate().filter(|(_, route)| {
            let wanted = &route.request;
            (wanted.models.is_empty() || matches_any(&wanted.models, self.model))
                && (wanted.tenants.is_empty()
                    || self
                        .caller
                        .tenant
                        .as_ref()
                        .is_some_and(|name| matches_any(&wanted.tenants, name)))
                && (wanted.hosts.is_empty() || matches_any(&wanted.hosts, &host))
                && (wanted.paths.is_empty() || matches_any(&wanted.paths, &path))
                && wanted.headers.iter().all(has_header)
                && wanted.input_tokens.is_none_or(|bounds| {
                    bounds.contain(input_tokens(
                        route.target().and_then(|target| target.upstream),
                    ))
                })
        });
        eligible.map(|(position, _)| position).collect()
    }
}

/// What one caller may use. Without `tenants:` in the config, that is everything.
#[derive(Debug, Clone, Copy)]
pub struct Grants<'p>(pub Option<&'p Tenant>);

impl<'p> Grants<'p> {
    /// The grants of `tenant`, or the refusal of one that the policy does not know.
    pub fn of(policy: &'p Policy, tenant: Option<&str>) -> Result<Self, Refusal> {
        let Some(tenants) = &policy.tenants else {
            return Ok(Self(None));
        };
        let name = tenant
            .ok_or_else(|| Refusal::new(Cause::Forbidden, "the request has no verified tenant"))?;
        let tenant = tenants
            .get(name)
            .ok_or_else(|| Refusal::new(Cause::Forbidden, "the request's tenant is not known"))?;
        Ok(Self(Some(tenant)))
    }

    /// Whether the caller's text may go to the upstream `name`.
    pub fn upstream(self, name: &str) -> Result<(), Refusal> {
        self.require("upstream", name, |tenant| &tenant.upstreams)
    }

    /// Whether the caller may search the knowledge base `name`.
    pub fn knowledge(self, name: &str) -> Result<(), Refusal> {
        self.require("knowledge base", name, |tenant| &tenant.knowledge)
    }

    /// Whether the caller may call the tool `name`.
    pub fn tool(self, name: &str) -> Result<(), Refusal> {
        self.require("tool", name, |tenant| &tenant.tools)
    }

    fn require(
        self,
        kind: &str,
        name: &str,
        granted: fn(&Tenant) -> &BTreeSet<String>,
    ) -> Result<(), Refusal> {
        if self
            .0
            .map(granted)
            .is_none_or(|granted| granted.contains(name) || granted.contains("*"))
        {
            return Ok(());
        }
        Err(Refusal::new(
            Cause::Forbidden,
            format!("this tenant has no grant for the {kind} `{name}`"),
        ))
    }
}
