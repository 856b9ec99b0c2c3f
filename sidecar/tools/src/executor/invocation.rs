//! One tool's part of a call: cache, breaker, quota, execution and shaping.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use signalbox_state::Admission;
use tokio::time::{Instant, timeout_at};

use super::{
    Loaded, Shared,
    breaker::{Breakers, Health, Position},
    inside,
    retry::Retry,
};
use crate::{
    Call, Caller, Credential, Meta, Outcome, Status, Tool,
    adapter::{Reply, Request},
    digest::digest,
    failure::{Failure, Reach},
    shape,
};

/// An admitted call of one tool.
pub(super) struct Invocation<'a> {
    pub shared: &'a Shared,
    pub loaded: &'a Loaded,
    pub tool: &'a Tool,
    pub caller: &'a Caller,
    pub arguments: Map<String, Value>,
    /// The caller's key, made unique to tenant, user and tool.
    pub idempotency_key: Option<String>,
    pub deadline: Instant,
    /// Whether the caller allows less than half of the tool's timeout. Running out of that is no
    /// fault of the tool's.
    pub hurried: bool,
    credential: Option<String>,
}

/// An outcome, with what the steps around it need to know.
#[derive(Clone)]
pub(super) struct Attempted {
    pub outcome: Outcome,
    /// Whether a request left for the tool.
    pub sent: bool,
    pub breaker: Position,
}

impl Attempted {
    pub fn without_sending(outcome: Outcome) -> Self {
        Self {
            outcome,
            sent: false,
            breaker: Position::Closed,
        }
    }
}

impl From<Failure> for Attempted {
    fn from(failure: Failure) -> Self {
        let (status, sent) = (failure.status, failure.reach != Reach::NotSent);
        let retry_after_ms = failure
            .retry_after
            .map(|wait| wait.as_nanos().div_ceil(1_000_000) as u64);
        let outcome = Outcome {
            status,
            data: failure.into_data(),
            meta: Meta {
                retry_after_ms,
                ..Meta::default()
            },
        };
        Self {
            outcome,
            sent,
            breaker: if status == Status::CircuitOpen {
                Position::Open
            } else {
                Position::Closed
            },
        }
    }
}

impl<'a> Invocation<'a> {
    pub fn admit(
        shared: &'a Shared,
        loaded: &'a Loaded,
        tool: &'a Tool,
        call: &Call,
        caller: &'a Caller,
    ) -> Result<Self, Failure> {
        let now = Instant::now();
        let allowed = call.deadline.map_or(Duration::MAX, |deadline| {
            deadline.saturating_duration_since(now)
        });
        let scoped =
            |key| digest([&json!([caller.tenant, caller.user, call.tool, key])]).to_string();
        Ok(Self {
            arguments: tool.admit(&call.arguments, caller)?,
            credential: tool.credential_for(caller)?,
            idempotency_key: call
                .idempotency_key
                .as_ref()
                .filter(|key| !key.is_empty())
                .map(scoped),
            deadline: inside(now + allowed.min(tool.timeout())),
            hurried: allowed < tool.timeout() / 2,
            shared,
            loaded,
            tool,
            caller,
        })
    }

    pub async fn run(&self) -> Attempted {
        match &self.tool.spec.cache {
            Some(policy) => Box::pin(self.through_cache(policy)).await,
            None => self.execute().await,
        }
    }

    /// Everything after the cache.
    pub async fn execute(&self) -> Attempted {
        if let Some(left) = self.tool.maintenance_left(Timestamp::now()) {
            return Failure::not_sent(Status::Maintenance, "The tool is down for maintenance.")
                .retry_after(left)
                .into();
        }
        let Tool { spec, .. } = self.tool;
        let breakers = Breakers::new(
            &self.shared.lenient_state,
            self.tool.name(),
            self.caller.tenant.as_deref(),
            &spec.breaker,
        );
        let pass = match breakers.admit(self.tool.timeout()).await {
            Ok(pass) => pass,
            Err(open) => return open.into(),
        };
        let breaker = pass.position();
        let retries = if breaker == Position::HalfOpen {
            0
        } else {
            spec.retries as u32
        };
        let (reply, retries) = self
            .within_limits(retries)
            .await
            .unwrap_or_else(|refusal| (Err(refusal), 0));
        breakers.report(pass, self.health(&reply)).await;

        let mut attempted = self.shape(reply).await;
        attempted.outcome.meta.retries = retries;
        Attempted {
            breaker,
            ..attempted
        }
    }

    async fn within_limits(&self, retries: u32) -> Result<(Result<Reply, Failure>, u32), Failure> {
        self.check_quotas().await?;
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(Failure::not_sent(
                Status::Timeout,
                "No time was left to call the tool.",
            ));
        }
        let _slot = self.loaded.slots[self.tool.name()].take(left / 2).await?;
        let retry = Retry {
            retries,
            idempotent: self.tool.is_idempotent(),
            deadline: self.deadline,
        };
        Ok(retry.run(|| self.attempt()).await)
    }

    async fn check_quotas(&self) -> Result<(), Failure> {
        let (spec, tool, tenant) = (
            &self.tool.spec,
            self.tool.name(),
            self.caller.tenant.as_deref(),
        );
        let quotas = [
            (spec.quota.as_ref(), tool, "*"),
            (spec.tenant_quota.as_ref(), tool, "tenant"),
            (
                self.loaded.registry.config().quota_of(tenant),
                "*",
                "tenant",
            ),
        ];
        let keyed = quotas.into_iter().filter_map(|(quota, tool, whose)| {
            let tenant = tenant.filter(|_| whose != "*").unwrap_or_default();
            quota.map(|quota| {
                (
                    quota,
                    format!("tool-quota:{}:{tool}:{whose}:{tenant}", quota.window_s),
                )
            })
        });
        let keyed: Vec<_> = keyed.collect();
        if keyed.is_empty() {
            return Ok(());
        }
        let limits: Vec<_> = keyed.iter().map(|(quota, key)| quota.limit(key)).collect();
        match self.shared.state.admit_all(&limits, 1).await {
            Admission::Admitted => Ok(()),
            Admission::Refused { retry_after } => Err(Failure::not_sent(
                Status::QuotaExceeded,
                "The quota of calls is used up.",
            )
            .retry_after(retry_after)),
        }
    }

    async fn attempt(&self) -> Result<Reply, Failure> {
        let own_limit = self
            .tool
            .spec
            .attempt_timeout_ms
            .map(|ms| Instant::now() + Duration::from_millis(ms));
        let deadline = own_limit.map_or(self.deadline, |limit| limit.min(self.deadline));
        let request = Request {
            tool: self.tool,
            arguments: &self.arguments,
            caller: self.caller,
            credential: self.credential.as_deref(),
            idempotency_key: self.idempotency_key.as_deref(),
            deadline: inside(deadline),
        };
        let sending = timeout_at(
            deadline,
            self.tool.adapter.send(request, &self.shared.connections),
        );
        match sending
            .await
            .unwrap_or_else(|_| Err(Failure::timed_out()))?
        {
            Reply::Done(Value::String(_)) if self.tool.fields.is_whitelist() => {
                Err(Failure::unknown(
                    Status::BadReply,
                    "The reply is text, where fields were expected.",
                ))
            }
            reply => Ok(reply),
        }
    }

    /// What an attempt shows about the tool. Arguments can make a tool hang or crash, and a
    /// tenant's credential can name a wrong host, so only a failure to connect with shared settings
    /// counts for everybody.
    fn health(&self, reply: &Result<Reply, Failure>) -> Health {
        let has_own_credential = matches!(self.tool.credential, Some(Credential::Tenants(_)));
        match reply
            .as_ref()
            .map_err(|failure| (failure.status, failure.reach))
        {
            Err((Status::Timeout, _)) if self.hurried => Health::Untested,
            Err((Status::Unavailable, Reach::NotSent)) if !has_own_credential => Health::DownForAll,
            Err((status, _)) if status.is_fault() => Health::DownForTenant,
            Err((_, Reach::NotSent)) => Health::Untested,
            _ => Health::Up,
        }
    }

    async fn shape(&self, reply: Result<Reply, Failure>) -> Attempted {
        let fields = &self.tool.fields;
        let answered = |status, data| {
            let outcome = Outcome {
                status,
                data,
                meta: Meta::default(),
            };
            Attempted {
                outcome,
                sent: true,
                breaker: Position::Closed,
            }
        };
        let mut attempted = match reply {
            Ok(Reply::Done(data)) => answered(Status::Ok, fields.apply(data)),
            Ok(Reply::Pending(receipt)) => answered(
                Status::Pending,
                json!({"advice": Status::Pending.advice(), "details": fields.apply(receipt)}),
            ),
            Err(mut failure) => {
                if failure.reach == Reach::Unknown && !self.tool.is_idempotent() {
                    failure.status = Status::OutcomeUnknown;
                    failure
                        .message
                        .push_str(" The request may have taken effect.");
                    failure.retry_after = None;
                }
                failure
                    .details
                    .iter_mut()
                    .for_each(|details| fields.apply_to_refusal(details));
                failure.into()
            }
        };
        let Outcome { data, meta, .. } = &mut attempted.outcome;
        self.credential
            .iter()
            .for_each(|secret| shape::redact(data, secret));
        // A token is at least a byte, so most results need no counting.
        let max_tokens = self.tool.spec.result.max_tokens;
        if shape::size_within(data, max_tokens).is_none() {
            let whole = data.take();
            let fitting = tokio::task::spawn_blocking(move || shape::fit(&whole, max_tokens));
            (*data, meta.cut) = fitting.await.unwrap_or_default();
        }
        attempted
    }
}
