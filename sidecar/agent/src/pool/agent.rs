//! One agent of a pool.

use std::sync::Arc;

use signalbox_core::tokens::DEFAULT_MEDIA_TOKENS;
use signalbox_protocol::callout::Assignment;
use signalbox_protocol::policy::{Policy, Upstream, Window};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::report::Service;
use tracing::warn;

use super::config::AgentSpec;
use super::health::{self, Health};

/// Even the slowest agent gets some traffic, or it could never show that it has recovered.
const MIN_WEIGHT: f64 = 0.02;
/// The tokens kept free for the reply, if the agent's upstream does not say.
const DEFAULT_REPLY_RESERVE: usize = 4_096;
/// At most this fraction of an agent's own context window is kept free for the reply.
const REPLY_RESERVE_FRACTION: usize = 8;

/// How the pool knows of an agent.
#[derive(Debug, Clone, Copy)]
pub enum Source {
    Config,
    Registration,
    Consul,
}

impl Source {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Config => "config",
            Self::Registration => "registration",
            Self::Consul => "consul",
        }
    }
}

pub struct Agent {
    pub name: String,
    pub spec: AgentSpec,
    pub source: Source,
    /// The name of the upstream on which it lives.
    pub upstream: String,
    /// That upstream's scheme, host and port.
    pub origin: String,
    /// Outlives a change of `spec`.
    pub health: Arc<Health>,
}

impl Agent {
    /// Checks `spec`, which must name one of `upstreams`.
    pub fn new(
        name: &str,
        spec: &AgentSpec,
        source: Source,
        upstreams: &[Upstream],
    ) -> Result<Self, String> {
        spec.check(name)?;
        let upstream = spec.find_upstream(name, upstreams)?;
        Ok(Self {
            name: name.to_owned(),
            spec: spec.clone(),
            source,
            upstream: upstream.name.clone(),
            origin: upstream
                .address
                .as_ref()
                .map_or_default(|address| address.origin.clone()),
            health: Arc::default(),
        })
    }

    /// The version of the knowledge base `base` that it is on, or `None` if any will do.
    pub fn knowledge_version(&self, base: &str) -> Option<&str> {
        self.spec.knowledge.get(base).map(String::as_str)
    }

    /// 1 while it meets its latency target, and a quarter at twice the target.
    pub fn weight(&self) -> f64 {
        let latency_ms = self.health.latency_ms().unwrap_or(0.0);
        let speed = self.spec.latency_target_ms as f64 / latency_ms;
        speed.powi(2).clamp(MIN_WEIGHT, 1.0)
    }

    /// Learns from how one request went.
    pub fn observe(&self, outcome: Service) {
        let has_gone_down = self.health.record(outcome);
        if has_gone_down {
            warn!("the agent `{}` is down", self.name);
            let health = Arc::downgrade(&self.health);
            tokio::spawn(health::probe_until_up(self.origin.clone(), health));
        }
    }
}

/// `agents` in a random order, in which the chance of coming first goes by weight.
pub fn weighted_shuffle(agents: Vec<&Agent>) -> impl Iterator<Item = &Agent> {
    // Each draws an exponential waiting time, whose rate is its weight.
    let mut drawn: Vec<_> = agents
        .into_iter()
        .map(|agent| (-fastrand::f64().ln() / agent.weight(), agent))
        .collect();
    drawn.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    drawn.into_iter().map(|(_, agent)| agent)
}

/// An agent, as it was when it was chosen.
pub struct ChosenAgent {
    name: String,
    upstream: String,
    context_window: Option<u64>,
}

impl ChosenAgent {
    pub fn new(agent: &Agent) -> Self {
        Self {
            name: agent.name.clone(),
            upstream: agent.upstream.clone(),
            context_window: agent.spec.context_window,
        }
    }

    /// Where the request goes, in the terms of `policy`.
    pub fn assignment(&self, policy: &Policy) -> Result<Assignment, Refusal> {
        let upstreams = &policy.upstreams;
        let Some(position) = upstreams
            .iter()
            .position(|upstream| upstream.name == self.upstream)
        else {
            let message = "the agent's upstream is not in the request's bundle";
            return Err(Refusal::new(Cause::Unavailable, message));
        };
        Ok(Assignment {
            agent: self.name.clone(),
            upstream: position,
            window: self.window(upstreams[position].window),
        })
    }

    /// The agent's own context window, if it has one. All but its size is `inherited`.
    fn window(&self, inherited: Option<Window>) -> Option<Window> {
        let size = self.context_window? as usize;
        let reply_reserve = inherited.map_or(DEFAULT_REPLY_RESERVE, |window| window.reply_reserve);
        Some(Window {
            size,
            reply_reserve: reply_reserve.min(size / REPLY_RESERVE_FRACTION),
            media_tokens: inherited.map_or(DEFAULT_MEDIA_TOKENS, |window| window.media_tokens),
        })
    }
}
