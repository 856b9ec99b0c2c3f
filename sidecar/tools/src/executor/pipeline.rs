//! The outside of a call: its record, its idempotency key, and what is served while the tool is
//! down.

use std::time::Duration;

use signalbox_files::unknown_name;

use super::cache::ResultCache;
use super::context::{Generation, Shared};
use super::execution::Execution;
use super::idempotency::{Claim, IdempotencyKey};
use super::invocation::Invocation;
use super::recorder::Recorder;
use crate::call::{Call, Caller};
use crate::failure::Failure;
use crate::outcome::Outcome;
use crate::status::Status;

/// Runs a call and records it.
pub(super) async fn run(
    shared: &Shared,
    generation: &Generation,
    call: &Call,
    caller: &Caller,
) -> Outcome {
    let tool = generation.registry.get(&call.tool).map(AsRef::as_ref);
    let recorder = Recorder::start(&generation.audit, tool, call, caller);
    let Some(tool) = tool else {
        let granted = generation
            .registry
            .names()
            .filter(|name| caller.tools.allows(name));
        let message = unknown_name("tool", recorder.tool_name(), granted);
        return recorder.finish(Failure::not_sent(Status::UnknownTool, message).into());
    };
    let execution = match Invocation::admit(shared, generation, tool, call, caller) {
        Ok(invocation) => run_at_most_once(&invocation, call).await,
        Err(failure) => failure.into(),
    };
    recorder.finish(execution)
}

/// One claim covers the tool and its fallback, or a repeated key could reach first one and then the
/// other.
async fn run_at_most_once(invocation: &Invocation<'_>, call: &Call) -> Execution {
    let Some(key) = &invocation.idempotency_key else {
        return run_with_fallback(invocation, call).await;
    };
    let ttl_s = invocation.generation.registry.config().idempotency_ttl_s;
    let key = IdempotencyKey::new(
        &invocation.shared.state,
        key,
        &call.arguments,
        invocation.tool.is_idempotent(),
        Duration::from_secs(ttl_s.get()),
    );
    match key.claim(invocation.deadline).await {
        Ok(Claim::First) => {}
        Ok(Claim::Repeated(outcome)) => return Execution::without_sending(*outcome),
        Err(failure) => return failure.into(),
    }
    let execution = run_with_fallback(invocation, call).await;
    key.finish(&execution).await;
    execution
}

/// The tool's own outcome or, while it is down, its fallback's or a stale result.
async fn run_with_fallback(invocation: &Invocation<'_>, call: &Call) -> Execution {
    let mut primary = run_cached(invocation).await;
    if !primary.outcome.status.is_outage() {
        return primary;
    }
    let is_safe_to_resend = invocation.tool.is_idempotent() || !primary.sent;
    if is_safe_to_resend && let Some(mut fallback) = Box::pin(run_fallback(invocation, call)).await
    {
        fallback.breaker = primary.breaker;
        return fallback;
    }
    if let Some(cache) = ResultCache::of(invocation)
        && let Some(outcome) = cache.stale_result().await
    {
        tracing::debug!(tool = invocation.tool.name(), "serving a stale result");
        primary.outcome = outcome;
    }
    primary
}

/// The fallback's outcome, if the caller may use the fallback and its outcome is the one to give.
async fn run_fallback(primary: &Invocation<'_>, call: &Call) -> Option<Execution> {
    let tool = primary.generation.registry.fallback_of(primary.tool)?;
    let invocation = Invocation::admit(
        primary.shared,
        primary.generation,
        tool,
        call,
        primary.caller,
    )
    .ok()?;
    tracing::debug!(
        tool = primary.tool.name(),
        fallback = tool.name(),
        "calling the fallback"
    );
    let mut execution = run_cached(&invocation).await;
    // Once a write has gone to the fallback, its outcome is the one that counts, whatever it is.
    let is_final = primary.tool.writes() || !execution.outcome.status.is_outage();
    if execution.outcome.is_ok() || (execution.sent && is_final) {
        execution.outcome.meta.fallback = Some(tool.name().to_owned());
        return Some(execution);
    }
    None
}

async fn run_cached(invocation: &Invocation<'_>) -> Execution {
    match ResultCache::of(invocation) {
        Some(cache) => Box::pin(cache.get_or_execute()).await,
        None => invocation.execute().await,
    }
}
