//! Makes the calls of a plan or a loop.

use serde_json::Value;
use signalbox_tools::{Call, Caller, Executor, Outcome};
use tokio::time::Instant;

use super::Plan;
use crate::digest::digest;

const DEFAULT_MAX_PARALLEL: usize = 8;

/// On whose behalf calls are made, and within which bounds.
pub struct Setting<'s> {
    /// Makes the calls.
    pub executor: &'s Executor,
    /// Whose permissions apply.
    pub caller: &'s Caller,
    /// What `${input.name}` refers to.
    pub input: &'s Value,
    /// Names the request. Under one such key, a write with the same arguments is made once.
    pub request_key: Option<&'s str>,
    /// When the last call must have ended.
    pub deadline: Instant,
    /// Calls that run at once.
    pub max_parallel: usize,
    /// Call nothing, and take each result from the tool's golden cases.
    pub dry_run: bool,
}

impl<'s> Setting<'s> {
    /// For a real run of `plan` outside a loop, in which each call has its tool's whole time.
    pub fn new(executor: &'s Executor, caller: &'s Caller, input: &'s Value, plan: &Plan) -> Self {
        let deadline = Instant::now() + plan.longest(&executor.registry());
        Self {
            executor,
            caller,
            input,
            request_key: None,
            deadline,
            max_parallel: DEFAULT_MAX_PARALLEL,
            dry_run: false,
        }
    }

    pub(crate) async fn call(&self, mut call: Call) -> Outcome {
        let writes = self
            .executor
            .registry()
            .get(&call.tool)
            .is_some_and(|tool| tool.writes());
        if writes {
            call.idempotency_key = self.idempotency_key(&call);
        }
        call.deadline = Some(self.deadline);
        self.executor.call(call, self.caller).await
    }

    /// The executor adds the tenant and the user to this key.
    fn idempotency_key(&self, call: &Call) -> Option<String> {
        let request_key = self.request_key?;
        let mut arguments = call.arguments.clone();
        arguments.sort_all_objects();
        Some(digest(&(request_key, &call.tool, arguments)))
    }
}
