//! Takes one request through the steps of the loop.
//!
//! A loop's future is as large as its largest stage, and lives for a whole stream. The stages that
//! pass quickly are therefore boxed, so that their memory is given back.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use signalbox_protocol::refusal::Refusal;
use tokio::time::{Instant, timeout_at};
use tracing::debug;

use super::attempts::Attempts;
use super::budget::Budget;
use super::cache::{self, AnswerCache, CachedAnswer};
use super::calls::PendingCall;
use super::job::Job;
use super::maskers::Maskers;
use super::model::{Completion, ModelCaller};
use super::offered::OfferedTools;
use super::pause::{self, PausedLoop};
use super::request::{PausedTail, Request};
use super::response_ids;
use super::retrieval::Retrieval;
use super::services::Services;
use super::sink::ReplySink;
use super::stop::Stop;
use super::tool_runner::ToolRunner;
use super::transcript::Transcript;
use super::validator::CallValidator;
use crate::checks::CheckFailure;
use crate::metrics::{self, LoopOutcome};
use crate::wire::Turn;

/// One request's loop.
pub struct Run {
    services: Arc<Services>,
    job: Job,
    deadline: Instant,
    sink: ReplySink,
    transcript: Transcript,
    retrieval: Retrieval,
    maskers: Maskers,
    attempts: Attempts,
    budget: Budget,
    tools: ToolRunner,
    /// The id of the loop's first pause, if this request carries on after one.
    first_pause_id: Option<String>,
}

impl Run {
    pub fn new(services: Arc<Services>, job: Job, sink: ReplySink) -> Self {
        let deadline = Instant::now() + Duration::from_millis(job.route.limits.timeout_ms);
        Self {
            deadline,
            sink,
            transcript: Transcript::default(),
            retrieval: Retrieval::NotSearched,
            maskers: Maskers::default(),
            attempts: Attempts::new(job.ticket.upstream),
            budget: Budget::new(job.route.limits.max_tokens),
            tools: ToolRunner::new(Arc::clone(&services), &job, deadline),
            first_pause_id: None,
            services,
            job,
        }
    }

    /// Gives the client an answer or an error.
    pub async fn run_to_end(mut self: Box<Self>, request: Request) {
        let result = timeout_at(self.deadline, self.answer(request))
            .await
            .unwrap_or_else(|_elapsed| Err(Stop::limit_of("time")));
        let outcome = match result {
            Ok(outcome) => outcome,
            Err(stop) => self.fail(stop).await,
        };
        metrics::count_loop(&self.job.route.name, outcome);
    }

    async fn answer(&mut self, request: Request) -> Result<LoopOutcome, Stop> {
        if Box::pin(self.answer_from_cache()).await {
            return Ok(LoopOutcome::Cached);
        }
        let question = Box::pin(self.prepare(request))
            .await
            .map_err(|refusal| Stop::from_refusal(self.job.api(), &refusal))?;

        for _ in 0..self.job.route.limits.max_steps {
            if self.budget.is_spent() {
                return Err(Stop::limit_of("tokens"));
            }
            let completion = self.model_caller().complete().await?;
            let calls = self.call_validator().validate(&completion.turn.calls);
            let is_last_turn = calls.is_empty() || calls.iter().any(PendingCall::waits_for_client);
            if is_last_turn && let Err(failure) = self.check(&completion) {
                self.attempts.retry_failed_check(&self.job, failure)?;
                continue;
            }
            if calls.iter().any(PendingCall::is_invalid) {
                self.attempts.record_repair();
            }
            if self.attempts.is_out_of_repairs() {
                if is_last_turn || !self.attempts.fall_back(&self.job) {
                    let reason = "the model kept calling unknown tools or giving bad arguments";
                    return Err(Stop::GaveUp(reason.to_owned()));
                }
                self.attempts.reset_repairs();
                continue;
            }
            let calls = Box::pin(self.tools.run(&self.job, calls)).await;
            if is_last_turn {
                return Box::pin(self.finish(&question, completion, calls)).await;
            }
            self.transcript.extend(&completion.turn.items);
            let results = calls.into_iter().filter_map(PendingCall::into_result);
            self.add_results(results.collect());
        }
        Err(Stop::limit_of("steps"))
    }

    /// Returns whether the cache had an answer.
    async fn answer_from_cache(&mut self) -> bool {
        let Some(cache) = AnswerCache::open(&self.services.state, &self.job) else {
            return false;
        };
        let Some(answer) = cache.get().await else {
            return false;
        };
        self.sink
            .set_headers(cache::hit_headers(answer.sources))
            .await;
        self.sink.finish_with_text(&answer.text, Value::Null).await;
        true
    }

    /// Gathers tools, passages, memories and whatever a pause kept. Returns the user's question.
    async fn prepare(&mut self, mut request: Request) -> Result<String, Refusal> {
        let job = &self.job;
        let state = &self.services.state;
        if let Some(id) = request.previous_response_id.take() {
            request.previous_response_id = Some(response_ids::resolve(state, job, id).await);
        }
        let paused = PausedLoop::find(state, job, &request).await?;
        self.tools.has_written = paused.as_ref().is_some_and(|paused| paused.has_written);
        self.tools.offered = OfferedTools::select(&self.services.executor, job, &request).await;
        self.retrieval = Retrieval::search(job).await?;
        let recalled = match job.conversation() {
            Some(conversation) => {
                conversation
                    .recall(&job.ticket.query, &request.earlier_questions())
                    .await
            }
            None => None,
        };
        let definitions = self.tools.offered.definitions(job);
        let tail = paused
            .as_ref()
            .map(|paused| request.paused_tail(paused.ids()));
        self.transcript = Transcript::new(&request, &definitions, recalled, tail)?;
        if let Some((paused, tail)) = paused.zip(tail) {
            self.resume(paused, tail, &request).await?;
        }
        Ok(request.question)
    }

    /// Puts back what the pause kept, takes the client's results, and runs the writes that it
    /// approved.
    async fn resume(
        &mut self,
        paused: PausedLoop,
        tail: PausedTail,
        request: &Request,
    ) -> Result<(), Refusal> {
        self.first_pause_id = Some(paused.first_id);
        self.tools.request_key = paused.request_key;
        if tail.holds_calls {
            self.transcript.turns = paused.turns;
        }
        let dialect = self.job.dialect();
        let mut calls = paused.calls;
        pause::apply_client_results(dialect, &paused.id, &mut calls, request)?;
        let calls = self.tools.run(&self.job, calls).await;

        let results = calls.into_iter().filter_map(PendingCall::into_result);
        // In Messages, the user may have written something beside the results.
        let id_key = dialect.result_id_key();
        let other_parts = request
            .result_parts(id_key)
            .filter(|part| part[id_key].is_null());
        self.add_results(results.chain(other_parts.cloned()).collect());
        Ok(())
    }

    fn model_caller(&mut self) -> ModelCaller<'_> {
        ModelCaller {
            job: &self.job,
            pool: &self.services.pool,
            transcript: &self.transcript,
            retrieval: &self.retrieval,
            attempts: &mut self.attempts,
            maskers: &mut self.maskers,
            budget: &mut self.budget,
            sink: &mut self.sink,
        }
    }

    fn call_validator(&self) -> CallValidator<'_> {
        CallValidator {
            job: &self.job,
            offered: &self.tools.offered,
            client_tools: &self.transcript.client_tools,
            maskers: &self.maskers,
        }
    }

    fn add_results(&mut self, results: Vec<Value>) {
        let items = self.job.dialect().result_items(results);
        self.transcript.extend(&items);
    }

    /// Applies the route's checks to all that the client would see of `completion`.
    fn check(&self, completion: &Completion) -> Result<(), CheckFailure> {
        let route = &self.job.route;
        let Some(checks) = &route.checks else {
            return Ok(());
        };
        let turn = &completion.turn;
        checks.check_banned_terms(&turn.reasoning)?;
        for call in &turn.calls {
            match &call.arguments {
                Some(arguments) => checks.check_banned_terms(arguments)?,
                None => checks.check_banned_terms(&call.item.to_string())?,
            }
        }
        let has_knowledge = route.target.knowledge.is_some();
        let passages_shown = has_knowledge.then_some(completion.passages_shown);
        checks.check_answer(&turn.text, passages_shown, turn.calls.is_empty())
    }

    /// Gives the client the last turn: an answer, or calls for it to make.
    async fn finish(
        &mut self,
        question: &str,
        completion: Completion,
        calls: Vec<PendingCall>,
    ) -> Result<LoopOutcome, Stop> {
        let turn = completion.turn;
        let client_calls = self.pause_if_needed(&turn, calls).await?;
        let outcome = if client_calls.is_empty() {
            LoopOutcome::Answered
        } else {
            LoopOutcome::Paused
        };
        self.cache_answer(&turn, completion.passages_shown).await;
        if turn.calls.is_empty()
            && let Some(conversation) = self.job.conversation()
        {
            conversation
                .remember(question, &turn.text, &self.job.ticket.captures)
                .await;
        }
        self.sink.forward_turn(completion.held_events);
        if let Some(client_id) = self.sink.stream_id()
            && let Some(provider_id) = turn.reply["id"].as_str()
        {
            response_ids::save(&self.services.state, &self.job, client_id, provider_id).await;
        }
        let usage = self.budget.take_usage();
        self.sink.finish(turn.reply, client_calls, usage).await;
        Ok(outcome)
    }

    /// Returns the calls of `turn` that the client must answer. Whatever it will not see is stored
    /// for its next request.
    async fn pause_if_needed(
        &mut self,
        turn: &Turn,
        calls: Vec<PendingCall>,
    ) -> Result<Vec<Value>, Stop> {
        let client_sees_all =
            self.transcript.turns.is_empty() && calls.iter().all(PendingCall::is_for_client);
        if calls.is_empty() || client_sees_all {
            return Ok(turn.calls.iter().map(|call| call.item.clone()).collect());
        }
        let id = pause::new_id()?;
        let client_calls = pause::calls_for_client(self.job.dialect(), &id, &calls, &turn.calls);
        self.transcript.extend(&turn.items);
        let paused = PausedLoop {
            format: pause::FORMAT,
            first_id: self.first_pause_id.take().unwrap_or_else(|| id.clone()),
            id,
            request_key: self.tools.request_key.clone(),
            has_written: self.tools.has_written,
            turns: std::mem::take(&mut self.transcript.turns),
            calls,
        };
        paused.save(&self.services.state, &self.job).await?;
        Ok(client_calls)
    }

    /// Caches only an answer that can stand for another run: nothing was written, failed, skipped,
    /// paused or left to a fallback.
    async fn cache_answer(&self, turn: &Turn, passages_shown: usize) {
        let is_exceptional = self.tools.has_written
            || self.tools.has_failed_call
            || self.retrieval.is_skipped()
            || self.attempts.has_fallen_back()
            || self.first_pause_id.is_some();
        if is_exceptional || !turn.is_finished || turn.text.is_empty() {
            return;
        }
        if let Some(cache) = AnswerCache::open(&self.services.state, &self.job) {
            let answer = CachedAnswer {
                text: turn.text.clone(),
                sources: self.retrieval.sources(passages_shown),
            };
            cache.put(&answer).await;
        }
    }

    /// Gives the client the route's fallback reply, or else an error.
    async fn fail(&mut self, stop: Stop) -> LoopOutcome {
        if let Stop::GaveUp(reason) = &stop {
            debug!(route = self.job.route.name, reason, "a loop gave up");
        }
        let has_written = self.tools.has_written;
        let is_refused = matches!(stop, Stop::Refused(_));
        // After a write, a fixed apology would hide that something was changed.
        let may_fall_back = !is_refused && !has_written && !self.sink.is_mid_turn();
        if may_fall_back && let Some(text) = &self.job.route.fallback_reply {
            let usage = self.budget.take_usage();
            self.sink.finish_with_text(text, usage).await;
            return LoopOutcome::Fallback;
        }
        self.sink
            .fail(stop.into_reply(self.job.api(), has_written))
            .await;
        LoopOutcome::Failed
    }
}

/// A loop that failed, or whose client left, has not reported its usage.
impl Drop for Run {
    fn drop(&mut self) {
        if let Some(tokens) = self.budget.unreported_tokens() {
            self.job.host.charge(tokens);
        }
    }
}
