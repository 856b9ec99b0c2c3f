//! One tool's part of a call: breaker, quota, concurrency limit, retries and shaping.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, timeout_at};

use super::breaker::{BreakerState, Breakers, Health};
use super::context::{Generation, Shared};
use super::execution::Execution;
use super::quota;
use super::retry::{Attempts, Retry};
use crate::adapter::{self, Reply, Request};
use crate::call::{Call, Caller};
use crate::config::Credential;
use crate::digest::digest;
use crate::failure::{Delivery, Failure};
use crate::json::size_within;
use crate::outcome::Outcome;
use crate::shape;
use crate::status::Status;
use crate::tool::Tool;

/// An inner step leaves the time left, divided by this, to the step around it.
const MARGIN_DIVISOR: u32 = 20;
const MAX_MARGIN: Duration = Duration::from_millis(20);

/// An admitted call of one tool.
pub(super) struct Invocation<'a> {
    pub shared: &'a Shared,
    pub generation: &'a Generation,
    pub tool: &'a Tool,
    pub caller: &'a Caller,
    pub arguments: Map<String, Value>,
    /// The caller's key, made unique to tenant, user and tool.
    pub idempotency_key: Option<String>,
    pub deadline: Instant,
    /// Whether the caller allows less than half of the tool's timeout. Running out of that is no
    /// fault of the tool's.
    pub has_short_deadline: bool,
    credential: Option<String>,
}

impl<'a> Invocation<'a> {
    /// Checks the caller's permission, the arguments and the credential.
    pub fn admit(
        shared: &'a Shared,
        generation: &'a Generation,
        tool: &'a Tool,
        call: &Call,
        caller: &'a Caller,
    ) -> Result<Self, Failure> {
        let now = Instant::now();
        let allowed = call.time_allowed(now);
        Ok(Self {
            arguments: tool.admit(&call.arguments, caller)?,
            credential: tool.credential_for(caller)?,
            idempotency_key: scoped_idempotency_key(call, caller),
            deadline: inner_deadline(now + allowed.min(tool.timeout())),
            has_short_deadline: allowed < tool.timeout() / 2,
            shared,
            generation,
            tool,
            caller,
        })
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Calls the tool, with no regard to its cache.
    pub async fn execute(&self) -> Execution {
        if let Some(left) = self.tool.maintenance_left(Timestamp::now()) {
            let message = "The tool is down for maintenance.";
            return Failure::not_sent(Status::Maintenance, message)
                .retry_after(left)
                .into();
        }
        let breakers = Breakers::new(
            &self.shared.state_or_local,
            self.tool.name(),
            self.caller.tenant.as_deref(),
            &self.tool.descriptor.breaker,
        );
        let permit = match breakers.admit(self.tool.timeout()).await {
            Ok(permit) => permit,
            Err(open) => return open.into(),
        };
        let breaker = permit.breaker_state();
        let max_retries = match breaker {
            BreakerState::HalfOpen => 0,
            _ => self.tool.descriptor.retries as u32,
        };
        let attempts = match self.send_within_limits(max_retries).await {
            Ok(attempts) => attempts,
            Err(failure) => Attempts {
                result: Err(failure),
                retries: 0,
            },
        };
        breakers.report(permit, self.health(&attempts.result)).await;

        let mut execution = self.filter_fields(attempts.result);
        self.redact_and_trim(&mut execution.outcome).await;
        execution.outcome.meta.retries = attempts.retries;
        execution.breaker = breaker;
        execution
    }

    /// Fails if a quota, the deadline or the concurrency limit allows no attempt.
    async fn send_within_limits(&self, max_retries: u32) -> Result<Attempts<Reply>, Failure> {
        let config = self.generation.registry.config();
        let tenant = self.caller.tenant.as_deref();
        quota::charge(&self.shared.state, config, self.tool, tenant).await?;
        let time_left = self.time_left();
        if time_left.is_zero() {
            let message = "No time was left to call the tool.";
            return Err(Failure::not_sent(Status::Timeout, message));
        }
        let limit = &self.generation.limits[self.tool.name()];
        let _permit = limit.acquire(time_left / 2).await?;
        let retry = Retry {
            max_retries,
            idempotent: self.tool.is_idempotent(),
            deadline: self.deadline,
        };
        Ok(retry.run(|| self.attempt()).await)
    }

    async fn attempt(&self) -> Result<Reply, Failure> {
        let mut deadline = self.deadline;
        if let Some(timeout_ms) = self.tool.descriptor.attempt_timeout_ms {
            deadline = deadline.min(Instant::now() + Duration::from_millis(timeout_ms));
        }
        let request = Request {
            tool: self.tool,
            arguments: &self.arguments,
            caller: self.caller,
            credential: self.credential.as_deref(),
            idempotency_key: self.idempotency_key.as_deref(),
            deadline: inner_deadline(deadline),
        };
        match timeout_at(deadline, adapter::send(request, &self.shared.connections)).await {
            Ok(Ok(Reply::Done(Value::String(_)))) if self.tool.fields.is_allowlist() => {
                let message = "The reply is text, where fields were expected.";
                Err(Failure::unknown(Status::BadReply, message))
            }
            Ok(result) => result,
            Err(_) => Err(Failure::timed_out()),
        }
    }

    /// What an attempt shows about the tool. Arguments can make a tool hang or crash, and a
    /// tenant's credential can name a wrong host, so only a failure to connect with shared settings
    /// counts for everybody.
    fn health(&self, result: &Result<Reply, Failure>) -> Health {
        let Err(failure) = result else {
            return Health::Up;
        };
        let has_own_credential = matches!(self.tool.credential, Some(Credential::Tenants(_)));
        match (failure.status, failure.delivery) {
            (Status::Timeout, _) if self.has_short_deadline => Health::Untested,
            (Status::Unavailable, Delivery::NotSent) if !has_own_credential => Health::DownForAll,
            (status, _) if status.is_fault() => Health::DownForTenant,
            (_, Delivery::NotSent) => Health::Untested,
            _ => Health::Up,
        }
    }

    /// Turns the last attempt's result into an outcome that has only the fields a model may see.
    fn filter_fields(&self, result: Result<Reply, Failure>) -> Execution {
        let fields = &self.tool.fields;
        match result {
            Ok(Reply::Done(data)) => Execution::answered(Status::Ok, fields.apply(data)),
            Ok(Reply::Pending(receipt)) => {
                let advice = Status::Pending.advice();
                let data = json!({"advice": advice, "details": fields.apply(receipt)});
                Execution::answered(Status::Pending, data)
            }
            Err(mut failure) => {
                if failure.delivery == Delivery::Unknown && !self.tool.is_idempotent() {
                    failure.status = Status::OutcomeUnknown;
                    failure.message += " The request may have taken effect.";
                    failure.retry_after = None;
                }
                if let Some(details) = &mut failure.details {
                    fields.apply_to_refusal(details);
                }
                failure.into()
            }
        }
    }

    async fn redact_and_trim(&self, outcome: &mut Outcome) {
        if let Some(secret) = &self.credential {
            shape::redact(&mut outcome.data, secret);
        }
        // A token is at least a byte, so most results need no counting.
        let max_tokens = self.tool.descriptor.result.max_tokens;
        if size_within(&outcome.data, max_tokens).is_some() {
            return;
        }
        let whole = outcome.data.take();
        let task = tokio::task::spawn_blocking(move || shape::fit(&whole, max_tokens));
        (outcome.data, outcome.meta.cut) = task.await.unwrap_or_default();
    }
}

fn scoped_idempotency_key(call: &Call, caller: &Caller) -> Option<String> {
    let key = call
        .idempotency_key
        .as_ref()
        .filter(|key| !key.is_empty())?;
    let scope = json!([caller.tenant, caller.user, call.tool, key]);
    Some(digest([&scope]).to_string())
}

/// The deadline for a step inside one that ends at `outer`: a little sooner, so that the innermost
/// fires first and the step around it has time to say what happened.
fn inner_deadline(outer: Instant) -> Instant {
    let time_left = outer.saturating_duration_since(Instant::now());
    outer - (time_left / MARGIN_DIVISOR).min(MAX_MARGIN)
}
