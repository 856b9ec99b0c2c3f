//! Runs a plan.

use std::cmp::Reverse;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::Serialize;
use serde_json::{Map, Value, json};
use signalbox_tools::{Call, Caller, Executor, Meta, Outcome, Status, Tool};
use tokio::time::Instant;

use super::{INPUT, Plan, PlanError, references};

const MAX_PARALLEL: usize = 8;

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
            max_parallel: MAX_PARALLEL,
            dry_run: false,
        }
    }

    /// The executor adds the tenant and the user to a write's key.
    pub(crate) async fn call(&self, mut call: Call) -> Outcome {
        if self
            .executor
            .registry()
            .get(&call.tool)
            .is_some_and(|tool| tool.writes())
        {
            let mut arguments = call.arguments.clone();
            arguments.sort_all_objects();
            call.idempotency_key = self
                .request_key
                .map(|request| crate::digest(&(request, &call.tool, arguments)));
        }
        call.deadline = Some(self.deadline);
        self.executor.call(call, self.caller).await
    }

    /// Makes a step's own call and, if that fails, the one that stands in.
    async fn step(
        &self,
        position: usize,
        calls: Vec<(&Tool, Result<Value, String>)>,
    ) -> (usize, Option<Outcome>) {
        let mut last: Option<Outcome> = None;
        for (tool, arguments) in calls {
            let made_up = |(status, data)| Outcome {
                status,
                data,
                meta: Meta::default(),
            };
            let mut outcome = match arguments {
                Err(error) => made_up((Status::InvalidArguments, json!({"error": error}))),
                Ok(arguments) if self.dry_run => made_up(rehearse(tool, &arguments, self.caller)),
                Ok(arguments) => self.call(Call::new(tool.name(), arguments)).await,
            };
            outcome.meta.fallback = last
                .map(|_| tool.name().to_owned())
                .or(outcome.meta.fallback);
            // Work that is under way, or that may have been done, must not be done again in another
            // way.
            let is_settled = matches!(
                outcome.status,
                Status::Ok | Status::Pending | Status::OutcomeUnknown
            );
            last = Some(outcome);
            if is_settled {
                break;
            }
        }
        (position, last)
    }
}

fn rehearse(tool: &Tool, arguments: &Value, caller: &Caller) -> (Status, Value) {
    if let Err(error) = tool.check(arguments, &[], caller) {
        return (Status::InvalidArguments, json!({"error": error}));
    }
    let missing = || {
        (
            Status::Unavailable,
            json!({"error": format!("`{}` has no golden case", tool.name())}),
        )
    };
    tool.golden(arguments).unwrap_or_else(missing)
}

/// How a plan went.
#[derive(Debug, Serialize)]
pub struct Report {
    /// `ok`, or the status of the first step that failed and was not optional.
    pub status: Status,
    /// Each step's `status` and `data`, by its id. A step that did not run has the status
    /// `skipped`.
    pub steps: Map<String, Value>,
}

impl Report {
    /// Whether every step succeeded that had to.
    pub fn is_ok(&self) -> bool {
        self.status == Status::Ok
    }
}

impl Plan {
    /// The longest that it can take, if its steps ran one by one.
    pub fn longest(&self, tools: &signalbox_tools::Registry) -> Duration {
        self.tools()
            .filter_map(|name| tools.get(name))
            .map(|tool| tool.timeout())
            .sum()
    }

    /// Checks the whole plan, and then runs it. Of the steps that are ready, those on the critical
    /// path start first.
    pub async fn run(&self, setting: &Setting<'_>) -> Result<Report, PlanError> {
        let registry = setting.executor.registry();
        let tools: Vec<_> = registry
            .tools()
            .filter(|tool| setting.caller.tools.allows(tool.name()))
            .cloned()
            .collect();
        let graph = self.graph(&tools, setting.caller, Some(setting.input))?;
        let mut waiting: Vec<usize> = (0..self.0.len()).collect();
        waiting.sort_by_key(|step| Reverse(graph.remaining[*step]));
        let mut outcomes: Vec<Option<Outcome>> = vec![None; self.0.len()];
        let (mut running, mut status) = (FuturesUnordered::new(), Status::Ok);
        loop {
            let has_succeeded = |step: &usize| outcomes[*step].as_ref().is_some_and(Outcome::is_ok);
            while status == Status::Ok
                && running.len() < setting.max_parallel
                && let Some(next) = waiting
                    .iter()
                    .position(|step| graph.needs[*step].iter().all(has_succeeded))
            {
                let position = waiting.remove(next);
                let known = |source: &str| match self.0.iter().position(|step| step.id == source) {
                    Some(step) => outcomes[step].as_ref().map(|outcome| &outcome.data),
                    None => (source == INPUT).then_some(setting.input),
                };
                let calls = self.0[position].calls().filter_map(|(name, arguments)| {
                    let tool = &**registry.get(name)?;
                    Some((
                        tool,
                        references::fill(tool, arguments, &known).map(|(filled, _)| filled),
                    ))
                });
                running.push(setting.step(position, calls.collect()));
            }
            let Some((position, outcome)) = running.next().await else {
                break;
            };
            if let Some(outcome) = outcome
                .as_ref()
                .filter(|_| status == Status::Ok && !self.0[position].optional)
            {
                status = outcome.status;
            }
            outcomes[position] = outcome;
        }
        // A step that had to run, but needed an optional one that failed.
        if status == Status::Ok && waiting.iter().any(|step| !self.0[*step].optional) {
            status = outcomes
                .iter()
                .flatten()
                .map(|it| it.status)
                .find(|it| *it != Status::Ok)
                .unwrap_or(Status::Failed);
        }
        let seen = outcomes.iter().map(|outcome| {
            outcome
                .as_ref()
                .map_or(json!({"status": "skipped"}), Outcome::for_model)
        });
        Ok(Report {
            status,
            steps: self
                .0
                .iter()
                .map(|step| step.id.clone())
                .zip(seen)
                .collect(),
        })
    }
}
