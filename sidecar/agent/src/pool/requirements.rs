//! Which agents may serve a request.

use std::collections::BTreeSet;

use signalbox_core::route::Grants;
use signalbox_protocol::callout::Caller;
use signalbox_protocol::policy::Policy;
use signalbox_protocol::refusal::{Cause, Refusal};

use super::agent::Agent;

/// What a request requires of an agent.
#[derive(Debug, Clone)]
pub struct Need {
    capability: String,
    /// The upstreams of the request's bundle that its tenant may use.
    upstreams: BTreeSet<String>,
    /// A knowledge base, and the version that the request's passages are from.
    pub knowledge: Option<(String, String)>,
    /// Agents that have failed this request.
    pub(crate) excluded_agents: Vec<String>,
}

impl Need {
    /// Any agent with `capability` to which `caller`'s text may go.
    pub fn new(capability: &str, policy: &Policy, caller: &Caller) -> Self {
        Self {
            capability: capability.to_owned(),
            upstreams: granted_upstreams(policy, caller),
            knowledge: None,
            excluded_agents: Vec::new(),
        }
    }

    pub(super) fn capability(&self) -> &str {
        &self.capability
    }

    pub(super) fn is_met_by(&self, agent: &Agent) -> bool {
        agent.spec.capabilities.contains(&self.capability)
            && self.upstreams.contains(&agent.upstream)
            && self.accepts_knowledge_of(agent)
            && !self.excluded_agents.contains(&agent.name)
    }

    fn accepts_knowledge_of(&self, agent: &Agent) -> bool {
        let Some((base, wanted)) = &self.knowledge else {
            return true;
        };
        agent
            .knowledge_version(base)
            .is_none_or(|version| version == wanted)
    }

    /// The agents that may serve it now. Ejected ones count only when there are no others.
    pub(super) fn candidates<'a>(&self, agents: &'a [Agent]) -> Vec<&'a Agent> {
        let (ejected, healthy): (Vec<_>, Vec<_>) = agents
            .iter()
            .filter(|agent| self.is_met_by(agent) && !agent.health.is_down())
            .partition(|agent| agent.health.is_ejected());
        if healthy.is_empty() { ejected } else { healthy }
    }

    /// What a request is told when no agent meets these requirements.
    pub(super) fn unmet(&self) -> Refusal {
        let capability = &self.capability;
        let mut message =
            format!("no agent that this caller may use has the capability `{capability}`");
        if let Some((base, version)) = &self.knowledge {
            message += &format!(" and is on version {version} of `{base}`");
        }
        Refusal::new(Cause::Unavailable, message)
    }
}

fn granted_upstreams(policy: &Policy, caller: &Caller) -> BTreeSet<String> {
    let Ok(grants) = Grants::of(policy, caller.tenant.as_deref()) else {
        return BTreeSet::new();
    };
    let names = policy.upstreams.iter().map(|upstream| &upstream.name);
    names
        .filter(|name| grants.upstream(name).is_ok())
        .cloned()
        .collect()
}
