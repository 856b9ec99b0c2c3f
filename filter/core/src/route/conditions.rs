//! Whether a route's conditions hold.

use std::cell::OnceCell;

use signalbox_protocol::callout::Caller;
use signalbox_protocol::policy::{Action, Policy, RequestConditions, Route};
use signalbox_protocol::understand::Understanding;

use crate::head::Head;
use crate::wildcard::matches_any;

/// Whether the route's conditions on what the text means hold.
pub(super) fn matches_meaning(route: &Route, understanding: &Understanding) -> bool {
    let wanted = &route.meaning;
    allows(&wanted.intents, &understanding.intent)
        && wanted
            .confidence
            .is_none_or(|bounds| bounds.contain(understanding.confidence))
        && allows(&wanted.complexities, &understanding.complexity)
        && allows(&wanted.priorities, &understanding.priority)
        && allows(&wanted.languages, &understanding.language)
        && has_tool_arguments(&route.action, understanding)
}

fn allows<T: PartialEq>(allowed: &[T], value: &T) -> bool {
    allowed.is_empty() || allowed.contains(value)
}

fn has_tool_arguments(action: &Action, understanding: &Understanding) -> bool {
    let Action::Tool { required, .. } = action else {
        return true;
    };
    required
        .iter()
        .all(|argument| understanding.captures.contains_key(argument))
}

/// What routes can ask of a request, apart from what its text means.
pub(crate) struct RequestFacts<'r> {
    headers: &'r Head,
    caller: &'r Caller,
    /// The requested model.
    model: &'r str,
    /// These two are normalised only if a route asks.
    host: OnceCell<String>,
    path: OnceCell<String>,
}

impl<'r> RequestFacts<'r> {
    pub fn new(headers: &'r Head, caller: &'r Caller, model: &'r str) -> Self {
        Self {
            headers,
            caller,
            model,
            host: OnceCell::new(),
            path: OnceCell::new(),
        }
    }

    /// The positions of the routes whose conditions on the request hold. `input_tokens` counts for
    /// one upstream.
    pub fn eligible_routes(
        &self,
        policy: &Policy,
        mut input_tokens: impl FnMut(Option<usize>) -> usize,
    ) -> Vec<usize> {
        let mut eligible = Vec::new();
        for (position, route) in policy.routes.iter().enumerate() {
            if !self.satisfy(&route.request) {
                continue;
            }
            // Counting is the costly condition, so it comes last.
            let upstream = route.target().and_then(|target| target.upstream);
            let bounds = route.request.input_tokens;
            if bounds.is_none_or(|bounds| bounds.contain(input_tokens(upstream))) {
                eligible.push(position);
            }
        }
        eligible
    }

    fn satisfy(&self, wanted: &RequestConditions) -> bool {
        (wanted.models.is_empty() || matches_any(&wanted.models, self.model))
            && (wanted.tenants.is_empty() || self.has_tenant(&wanted.tenants))
            && (wanted.hosts.is_empty() || matches_any(&wanted.hosts, self.host()))
            && (wanted.paths.is_empty() || matches_any(&wanted.paths, self.path()))
            && wanted
                .headers
                .iter()
                .all(|(name, patterns)| self.has_header(name, patterns))
    }

    fn has_tenant(&self, patterns: &[String]) -> bool {
        let tenant = self.caller.tenant.as_ref();
        tenant.is_some_and(|name| matches_any(patterns, name))
    }

    fn has_header(&self, name: &str, patterns: &[String]) -> bool {
        let value = self.headers.text(name);
        value.is_some_and(|value| matches_any(patterns, &value))
    }

    fn host(&self) -> &str {
        self.host.get_or_init(|| self.headers.host())
    }

    fn path(&self) -> &str {
        self.path.get_or_init(|| self.headers.path())
    }
}
