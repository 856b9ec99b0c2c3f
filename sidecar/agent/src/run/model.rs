//! One turn: choose an upstream, fit the request to it, and get its reply.

use std::sync::Arc;
use std::time::Instant;

use signalbox_core::prepare::{Prepared, Recipe};
use signalbox_protocol::policy::{Upstream, Window};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::report::Service;
use tracing::{debug, warn};

use super::attempts::{Attempts, UpstreamChoice};
use super::budget::Budget;
use super::inspect::inspect;
use super::job::Job;
use super::maskers::Maskers;
use super::outbound;
use super::reader::{self, ReceivedReply, ReplyFailure, ReplyReader};
use super::retrieval::Retrieval;
use super::sink::ReplySink;
use super::stop::Stop;
use super::transcript::Transcript;
use crate::metrics;
use crate::pool::{Fleet, Need};
use crate::wire::Turn;

/// Fitting a larger body takes long enough to hold up other loops on the same thread.
const LARGE_BODY_BYTES: usize = 256 << 10;
/// How many of a pool's agents one turn tries.
const MAX_AGENTS_PER_TURN: usize = 3;

/// A model's reply.
pub struct Completion {
    pub turn: Turn,
    /// Its events, if the client streams and the route's checks must pass first.
    pub held_events: Vec<Vec<u8>>,
    /// How many passages the model was shown.
    pub passages_shown: usize,
}

/// The parts of a loop that one turn reads and changes.
pub struct ModelCaller<'r> {
    pub job: &'r Job,
    pub pool: &'r Arc<Fleet>,
    pub transcript: &'r Transcript,
    pub retrieval: &'r Retrieval,
    pub attempts: &'r mut Attempts,
    pub maskers: &'r mut Maskers,
    pub budget: &'r mut Budget,
    pub sink: &'r mut ReplySink,
}

impl<'r> ModelCaller<'r> {
    /// The next reply. After an outage it tries another agent, and then the fallback upstream.
    pub async fn complete(&mut self) -> Result<Completion, Stop> {
        let mut tried_agents = Vec::new();
        loop {
            let tried_before = tried_agents.len();
            let result = match self.attempts.choice() {
                UpstreamChoice::Fixed(position) => {
                    self.call(position, None, &mut Service::Unknown).await
                }
                UpstreamChoice::Pool => Box::pin(self.call_pool(&mut tried_agents)).await,
            };
            let is_outage = result.as_ref().is_err_and(Stop::is_outage);
            if !is_outage || self.sink.is_mid_turn() {
                return result;
            }
            let has_agent_failed = tried_agents.len() > tried_before;
            if has_agent_failed && self.has_another_agent(&tried_agents) {
                debug!(
                    agent = tried_agents.last(),
                    "an agent failed, so another is tried"
                );
            } else if !self.attempts.fall_back(self.job) {
                return result;
            }
        }
    }

    fn has_another_agent(&self, tried_agents: &[String]) -> bool {
        tried_agents.len() < MAX_AGENTS_PER_TURN
            && self.pool.has_candidate(&self.requirements(tried_agents))
    }

    fn requirements(&self, tried_agents: &[String]) -> Need {
        let job = self.job;
        let capability = job.route.capability.as_deref().unwrap_or_default();
        let version = self
            .retrieval
            .grounding()
            .map(|grounding| grounding.version.clone());
        let mut requirements = Need::new(capability, job.host.policy(), &job.ticket.caller);
        requirements.knowledge = job.route.target.knowledge.clone().zip(version);
        requirements.excluded_agents = tried_agents.to_vec();
        requirements
    }

    /// The permit is held for this turn alone, so that between steps the loop queues behind more
    /// urgent work.
    async fn call_pool(&mut self, tried_agents: &mut Vec<String>) -> Result<Completion, Stop> {
        let requirements = self.requirements(tried_agents);
        let lease_id = fastrand::u64(..);
        let mut permit = self
            .pool
            .acquire(requirements, self.job.ticket.priority, lease_id)
            .await
            .map_err(|refusal| self.stop(&refusal))?;
        let assignment = permit
            .assignment(self.job.host.policy())
            .map_err(|refusal| self.stop(&refusal))?;
        tried_agents.push(assignment.agent);
        let result = self
            .call(assignment.upstream, assignment.window, &mut permit.outcome)
            .await;
        permit.release().await;
        result
    }

    /// Calls the upstream at `position`, and writes to `outcome` what that showed of its health.
    async fn call(
        &mut self,
        position: usize,
        window: Option<Window>,
        outcome: &mut Service,
    ) -> Result<Completion, Stop> {
        let (body, prepared) = self
            .prepare_body(position, window)
            .map_err(|refusal| self.stop(&refusal))?;
        self.sink
            .set_headers(self.retrieval.response_headers(&prepared))
            .await;

        let started = Instant::now();
        let request_bytes = body.len();
        let upstream = self.job.upstream(position);
        let sending = outbound::request(self.job, upstream)
            .map_err(|reason| self.outage(upstream, &reason))?
            .body(body)
            .send();
        let received = match Box::pin(sending).await {
            Ok(response) if response.status().is_success() => self.receive(response, started).await,
            Ok(response) => {
                let stop = reader::read_error(response).await;
                *outcome = if stop.is_outage() {
                    Service::Failed
                } else {
                    Service::Unknown
                };
                count_turn(upstream, "refused");
                return Err(stop);
            }
            Err(error) => Err(ReplyFailure::Connection(error)),
        };
        count_turn(
            upstream,
            if received.is_ok() {
                "answered"
            } else {
                "broken"
            },
        );

        match received {
            Ok(reply) => {
                *outcome = Service::Answered(reply.latency.as_micros() as u64);
                self.budget.record(&reply.turn, request_bytes);
                self.sink.end_turn();
                Ok(Completion {
                    turn: reply.turn,
                    held_events: reply.held_events,
                    passages_shown: prepared.passages,
                })
            }
            Err(ReplyFailure::Connection(error)) => {
                *outcome = Service::Unreachable;
                warn!(
                    "calling `{}` failed: {:?}",
                    upstream.name,
                    error.without_url()
                );
                Err(self.outage(upstream, "cannot be reached, or broke off"))
            }
            Err(ReplyFailure::Invalid(reason)) => {
                *outcome = Service::Failed;
                debug!("the upstream `{}` {reason}", upstream.name);
                Err(self.outage(upstream, reason))
            }
        }
    }

    async fn receive(
        &mut self,
        response: reqwest::Response,
        started: Instant,
    ) -> Result<ReceivedReply, ReplyFailure> {
        let dialect = self.job.dialect();
        if !self.sink.is_streaming() {
            return reader::read_whole(response, dialect, started).await;
        }
        let holds_events = self.job.route.checks.is_some();
        ReplyReader::new(dialect, started, holds_events)
            .read(response, self.sink)
            .await
    }

    /// The body for the upstream at `position`: masked, grounded and trimmed as the filter would.
    fn prepare_body(
        &mut self,
        position: usize,
        window: Option<Window>,
    ) -> Result<(String, Prepared), Refusal> {
        let job = self.job;
        let upstream = job.upstream(position);
        let prompt = self.system_prompt();
        let recipe = Recipe {
            counter: job.host.counter(upstream),
            window: window.or(upstream.window),
            overflow: job.route.target.overflow,
            model: self.model_override(position).or(upstream.model.as_deref()),
            prompt: prompt.as_deref(),
            grounding: self.retrieval.grounding(),
        };
        let mut masker = self.maskers.take(job, position);
        let body = self.transcript.body(job.api());
        let mut prepared = block_in_place_if(body.len() > LARGE_BODY_BYTES, || {
            inspect(body.as_bytes(), job.api(), |conversation| {
                recipe.apply(conversation, masker.as_mut())
            })
        })?;
        if let Some(masker) = masker {
            self.maskers.put_back(position, masker);
        }
        let body = prepared.body.take().unwrap_or(body);
        Ok((body, prepared))
    }

    /// The route's model, which means nothing to a fallback or escalation upstream.
    fn model_override(&self, position: usize) -> Option<&'r str> {
        let Job { route, ticket, .. } = self.job;
        match self.attempts.choice() {
            UpstreamChoice::Pool => route.target.model.as_deref(),
            UpstreamChoice::Fixed(_) if ticket.upstream == Some(position) => {
                ticket.model.as_deref()
            }
            UpstreamChoice::Fixed(_) => None,
        }
    }

    /// The route's prompt, followed by what was wrong with the last answer.
    fn system_prompt(&self) -> Option<String> {
        let prompt = self.job.route.target.prompt.clone();
        let Some(advice) = self.attempts.advice() else {
            return prompt;
        };
        let advice = format!("An earlier draft of your answer was refused. {advice}");
        match prompt {
            Some(prompt) => Some(prompt + "\n\n" + &advice),
            None => Some(advice),
        }
    }

    fn outage(&self, upstream: &Upstream, reason: &str) -> Stop {
        let message = format!("the upstream `{}` {reason}", upstream.name);
        self.stop(&Refusal::new(Cause::Unavailable, message))
    }

    fn stop(&self, refusal: &Refusal) -> Stop {
        Stop::from_refusal(self.job.api(), refusal)
    }
}

fn count_turn(upstream: &Upstream, outcome: &str) {
    metrics::TURNS
        .with_label_values(&[upstream.name.as_str(), outcome])
        .inc();
}

fn block_in_place_if<T>(is_slow: bool, work: impl FnOnce() -> T) -> T {
    if is_slow {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}
