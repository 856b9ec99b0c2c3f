//! Runs a plan that has been checked.

use std::cmp::Reverse;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::Serialize;
use serde_json::{Map, Value, json};
use signalbox_tools::{Call, Caller, Meta, Outcome, Registry, Status, Tool};

use super::context::Setting;
use super::graph::Graph;
use super::references::{self, INPUT};
use super::step::{Step, position_of};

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

pub async fn run(
    steps: &[Step],
    graph: Graph,
    registry: &Registry,
    context: &Setting<'_>,
) -> Report {
    let mut progress = Progress::new(steps, context.input, graph);
    let mut running = FuturesUnordered::new();
    loop {
        while running.len() < context.max_parallel
            && let Some(position) = progress.take_ready()
        {
            let calls = progress.prepare_calls(position, registry);
            running.push(run_step(context, position, calls));
        }
        match running.next().await {
            Some(result) => progress.record(result),
            None => return progress.into_report(),
        }
    }
}

/// Which steps have yet to start, and how the others went.
struct Progress<'p> {
    steps: &'p [Step],
    input: &'p Value,
    graph: Graph,
    /// The positions of the steps that have not started, those on the critical path first.
    waiting: Vec<usize>,
    /// By position.
    outcomes: Vec<Option<Outcome>>,
    /// Once this is not `Ok`, no further step starts.
    status: Status,
}

/// A call whose references have been filled in, or could not be.
struct PreparedCall<'r> {
    tool: &'r Tool,
    arguments: Result<Value, String>,
}

struct StepResult {
    position: usize,
    outcome: Option<Outcome>,
}

impl<'p> Progress<'p> {
    fn new(steps: &'p [Step], input: &'p Value, graph: Graph) -> Self {
        let mut waiting: Vec<_> = (0..steps.len()).collect();
        waiting.sort_by_key(|&step| Reverse(graph.time_to_end[step]));
        Self {
            steps,
            input,
            graph,
            waiting,
            outcomes: vec![None; steps.len()],
            status: Status::Ok,
        }
    }

    /// Takes the position of the next step that may start.
    fn take_ready(&mut self) -> Option<usize> {
        if self.status != Status::Ok {
            return None;
        }
        let index = self.waiting.iter().position(|&step| self.is_ready(step))?;
        Some(self.waiting.remove(index))
    }

    fn is_ready(&self, step: usize) -> bool {
        self.graph.dependencies[step].iter().all(|&dependency| {
            self.outcomes[dependency]
                .as_ref()
                .is_some_and(Outcome::is_ok)
        })
    }

    fn prepare_calls<'r>(&self, position: usize, registry: &'r Registry) -> Vec<PreparedCall<'r>> {
        let mut calls = Vec::new();
        for call in self.steps[position].calls() {
            if let Some(tool) = registry.get(call.tool) {
                let filled = references::fill(tool, call.arguments, &|source| self.data_of(source));
                let arguments = filled.map(|filled| filled.arguments);
                calls.push(PreparedCall { tool, arguments });
            }
        }
        calls
    }

    /// What references to `source` read from.
    fn data_of(&self, source: &str) -> Option<&Value> {
        match position_of(self.steps, source) {
            Some(step) => self.outcomes[step].as_ref().map(|outcome| &outcome.data),
            None => (source == INPUT).then_some(self.input),
        }
    }

    fn record(&mut self, result: StepResult) {
        if let Some(outcome) = &result.outcome
            && self.status == Status::Ok
            && !self.steps[result.position].optional
        {
            self.status = outcome.status;
        }
        self.outcomes[result.position] = result.outcome;
    }

    fn into_report(self) -> Report {
        let mut steps = Map::new();
        for (step, outcome) in self.steps.iter().zip(&self.outcomes) {
            let result = match outcome {
                Some(outcome) => outcome.for_model(),
                None => json!({"status": "skipped"}),
            };
            steps.insert(step.id.clone(), result);
        }
        Report {
            status: self.final_status(),
            steps,
        }
    }

    fn final_status(&self) -> Status {
        let skipped_required_step = self.waiting.iter().any(|&step| !self.steps[step].optional);
        if self.status != Status::Ok || !skipped_required_step {
            return self.status;
        }
        // A step had to run, but needed an optional one that failed.
        let mut statuses = self.outcomes.iter().flatten().map(|outcome| outcome.status);
        statuses
            .find(|status| *status != Status::Ok)
            .unwrap_or(Status::Failed)
    }
}

/// Makes a step's own call and, if that fails, its fallback.
async fn run_step(
    context: &Setting<'_>,
    position: usize,
    calls: Vec<PreparedCall<'_>>,
) -> StepResult {
    let mut last = None;
    for PreparedCall { tool, arguments } in calls {
        let mut outcome = match arguments {
            Err(error) => error_outcome(Status::InvalidArguments, error),
            Ok(arguments) if context.dry_run => dry_run(tool, &arguments, context.caller),
            Ok(arguments) => context.call(Call::new(tool.name(), arguments)).await,
        };
        if last.is_some() {
            outcome.meta.fallback = Some(tool.name().to_owned());
        }
        // Work that is under way, or that may have been done, must not be done again in another
        // way.
        let is_final = matches!(
            outcome.status,
            Status::Ok | Status::Pending | Status::OutcomeUnknown
        );
        last = Some(outcome);
        if is_final {
            break;
        }
    }
    StepResult {
        position,
        outcome: last,
    }
}

/// Takes a call's outcome from the tool's golden cases.
fn dry_run(tool: &Tool, arguments: &Value, caller: &Caller) -> Outcome {
    if let Err(error) = tool.check(arguments, &[], caller) {
        return error_outcome(Status::InvalidArguments, error);
    }
    let Some((status, data)) = tool.golden(arguments) else {
        let error = format!("`{}` has no golden case", tool.name());
        return error_outcome(Status::Unavailable, error);
    };
    Outcome {
        status,
        data,
        meta: Meta::default(),
    }
}

fn error_outcome(status: Status, error: String) -> Outcome {
    Outcome {
        status,
        data: json!({"error": error}),
        meta: Meta::default(),
    }
}
