//! Chooses a route and checks the tenant's grants. The filter and the sidecar both run this, and so
//! agree.

mod conditions;
mod grants;

use signalbox_protocol::callout::Candidates;
use signalbox_protocol::policy::{
    Action, Carrier, MeaningConditions, Policy, Route, Target, Upstream,
};
use signalbox_protocol::refusal::Refusal;
use signalbox_protocol::understand::Understanding;

pub(crate) use self::conditions::RequestFacts;
use self::conditions::matches_meaning;
pub use self::grants::Grants;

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
        let original_upstream = candidates
            .home
            .and_then(|position| policy.upstreams.get(position));
        let route = candidate_routes(policy, candidates)
            .find(|(_, route)| matches_meaning(route, understanding));
        let Some((_, matched)) = route else {
            return Self {
                upstream: original_upstream,
                ..Self::default()
            };
        };
        let Some(target) = matched.target() else {
            return Self {
                route,
                ..Self::default()
            };
        };

        let destination = if candidates.stateful && !sidecar_chooses_upstream(target) {
            stateful_target(policy, candidates)
        } else {
            Some(target)
        };
        let upstream = destination
            .and_then(|target| policy.upstreams.get(target.upstream?))
            .or(original_upstream);
        let model = destination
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
        let (_, route) = self.route?;
        route.target()
    }

    /// Refuses a plan that uses anything for which the caller has no grant.
    pub fn authorize(&self, grants: Grants<'_>) -> Result<(), Refusal> {
        match self.action() {
            Some(Action::Refuse(_) | Action::Say(_)) => return Ok(()),
            Some(Action::Tool { name, .. }) => return grants.tool(name),
            Some(Action::Forward(target)) => {
                if let Some(name) = &target.knowledge {
                    grants.knowledge(name)?;
                }
                // The sidecar chooses only among the agents whose upstream is granted.
                if sidecar_chooses_upstream(target) {
                    return Ok(());
                }
            }
            None => {}
        }
        grants.upstream(self.upstream.map_or("*", |upstream| &upstream.name))
    }

    pub(crate) fn action(&self) -> Option<&'p Action> {
        self.route.map(|(_, route)| &route.action)
    }
}

fn candidate_routes<'p>(
    policy: &'p Policy,
    candidates: &Candidates,
) -> impl Iterator<Item = (usize, &'p Route)> {
    let positions = candidates.routes.iter();
    positions.filter_map(|&position| Some((position, policy.routes.get(position)?)))
}

fn sidecar_chooses_upstream(target: &Target) -> bool {
    target.carrier != Carrier::Envoy && target.upstream.is_none()
}

/// A provider's stored state is in one place, whatever this turn says or however long it is. So it
/// follows the first route that asks neither.
fn stateful_target<'p>(policy: &'p Policy, candidates: &Candidates) -> Option<&'p Target> {
    candidate_routes(policy, candidates)
        .map(|(_, route)| route)
        .filter(|route| route.meaning == MeaningConditions::default())
        .filter(|route| route.request.input_tokens.is_none())
        .find_map(Route::target)
}
