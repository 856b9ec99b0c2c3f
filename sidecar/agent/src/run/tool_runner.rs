//! Runs the calls that are ready, and remembers what they did.

use std::mem::DropGuard;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::stream::{self, StreamExt};
use serde_json::{Value, json};
use signalbox_tools::Call;
use tokio::time::Instant;

use super::calls::{CallState, Invocation, PendingCall, Rejection};
use super::job::Job;
use super::offered::OfferedTools;
use super::services::Services;
use crate::digest::digest;
use crate::plan::Setting;

/// With this many calls in flight on a replica, each loop is down to one at a time.
const BUSY_CALLS: usize = 512;

pub struct ToolRunner {
    services: Arc<Services>,
    deadline: Instant,
    pub offered: OfferedTools,
    /// The same for a client's retries, and for the requests that carry on after a pause.
    pub request_key: String,
    /// Whether a tool that writes has been started, in this request or before its pause.
    pub has_written: bool,
    pub has_failed_call: bool,
}

/// A call after [`ToolRunner::run_call`].
struct CallResult {
    /// Its position in the turn.
    position: usize,
    call: PendingCall,
    /// Whether it was run and failed.
    is_failure: bool,
}

/// What the model is told of an invocation.
struct Output {
    content: Value,
    is_ok: bool,
}

impl ToolRunner {
    pub fn new(services: Arc<Services>, job: &Job, deadline: Instant) -> Self {
        let ticket = &job.ticket;
        let idempotency_key = job.header("idempotency-key");
        Self {
            services,
            deadline,
            offered: OfferedTools::default(),
            request_key: digest(&(&ticket.caller, &ticket.digest, idempotency_key)),
            has_written: false,
            has_failed_call: false,
        }
    }

    /// Runs the calls that are ready, and returns all of `calls` in their order. A turn that writes
    /// runs in the model's order, since a read may depend on the write.
    pub async fn run(&mut self, job: &Job, calls: Vec<PendingCall>) -> Vec<PendingCall> {
        let writes = calls.iter().any(|call| self.is_ready_write(call));
        self.has_written |= writes;
        let in_flight = self.services.calls_in_flight.load(Ordering::Relaxed);
        let max_parallel = parallelism(job.route.limits.max_parallel as usize, in_flight);
        let calls_at_once = if writes { 1 } else { max_parallel };

        let runs: Vec<_> = calls
            .into_iter()
            .enumerate()
            .map(|(position, call)| self.run_call(job, position, call, max_parallel))
            .collect();
        let mut results: Vec<_> = stream::iter(runs)
            .buffer_unordered(calls_at_once)
            .collect()
            .await;
        results.sort_by_key(|result| result.position);
        self.has_failed_call |= results.iter().any(|result| result.is_failure);
        results.into_iter().map(|result| result.call).collect()
    }

    fn is_ready_write(&self, call: &PendingCall) -> bool {
        matches!(&call.state, CallState::Ready(invocation) if self.offered.writes(invocation))
    }

    /// Runs `call` if it is ready, and otherwise returns it as it is.
    async fn run_call(
        &self,
        job: &Job,
        position: usize,
        mut call: PendingCall,
        max_parallel: usize,
    ) -> CallResult {
        let CallState::Ready(invocation) = call.state else {
            return CallResult {
                position,
                call,
                is_failure: false,
            };
        };
        let in_flight = &self.services.calls_in_flight;
        in_flight.fetch_add(1, Ordering::Relaxed);
        let _counted = DropGuard::new(in_flight, |in_flight| {
            in_flight.fetch_sub(1, Ordering::Relaxed);
        });
        let context = Setting {
            executor: &self.services.executor,
            caller: &job.caller,
            input: &Value::Null,
            request_key: Some(&self.request_key),
            deadline: self.deadline,
            max_parallel,
            dry_run: false,
        };
        let output = invoke(&context, invocation).await;
        let is_failure = !output.is_ok;
        let result = job
            .dialect()
            .tool_result(&call.id, output.content.to_string(), is_failure);
        call.state = CallState::Done(result);
        CallResult {
            position,
            call,
            is_failure,
        }
    }
}

async fn invoke(context: &Setting<'_>, invocation: Invocation) -> Output {
    match invocation {
        Invocation::Call { tool, arguments } => {
            let outcome = Box::pin(context.call(Call::new(tool, arguments))).await;
            Output {
                content: outcome.for_model(),
                is_ok: outcome.is_ok(),
            }
        }
        Invocation::Plan { steps } => match Box::pin(steps.run(context)).await {
            Ok(result) => Output {
                content: json!(result),
                is_ok: result.is_ok(),
            },
            Err(error) => Output {
                content: Rejection::invalid_arguments(error.to_string()).to_json(),
                is_ok: false,
            },
        },
    }
}

/// How many calls of one loop may run at once, while `in_flight` run on the replica.
fn parallelism(max_parallel: usize, in_flight: usize) -> usize {
    let spare = BUSY_CALLS.saturating_sub(in_flight);
    (max_parallel * spare).div_ceil(BUSY_CALLS).max(1)
}
