//! Sorts a turn's calls into ours, the client's and mistakes, and runs ours.

use std::mem::DropGuard;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::stream::{self, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use signalbox_tools::{Call, Tool};

use super::Run;
use super::pause::{Slot, Standing};
use crate::plan::{self, Plan, Setting};
use crate::wire::{ToolCall, Turn};

const MAX_CALLS_A_TURN: usize = 64;
/// With this many calls in flight on a replica, each loop is down to one at a time.
const BUSY_CALLS: usize = 512;

/// What a model asked for, checked, and with masked values put back.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Work {
    Call { tool: String, arguments: Value },
    Plan { steps: Plan },
}

impl Work {
    fn tools(&self) -> Vec<&str> {
        match self {
            Self::Call { tool, .. } => vec![tool],
            Self::Plan { steps } => steps.tools().collect(),
        }
    }
}

/// How many calls of one loop may run at once, while `in_flight` run on the replica.
fn parallelism(most: usize, in_flight: usize) -> usize {
    (most * BUSY_CALLS.saturating_sub(in_flight))
        .div_ceil(BUSY_CALLS)
        .max(1)
}

impl Run {
    fn offered(&self, name: &str) -> Option<&Arc<Tool>> {
        self.offered.iter().find(|tool| tool.name() == name)
    }

    /// Whether `test` holds for any tool of `work`. A tool that has gone since a pause is taken at
    /// its worst.
    fn any_tool(&self, work: &Work, test: fn(&Tool) -> bool) -> bool {
        work.tools()
            .into_iter()
            .any(|name| self.offered(name).is_none_or(|tool| test(tool)))
    }

    pub(super) fn sort(&self, turn: &Turn) -> Vec<Slot> {
        let standing = |(position, call): (usize, &ToolCall)| match &call.arguments {
            Some(arguments) if !self.transcript.own_tools.contains(&call.name) => {
                match self.understand(position, &call.name, arguments) {
                    Ok(work) if self.any_tool(&work, Tool::needs_confirmation) => {
                        Standing::Unconfirmed(work)
                    }
                    Ok(work) => Standing::Ready(work),
                    Err((status, error)) => {
                        Standing::Mistaken(self.failure(&call.id, status, &error))
                    }
                }
            }
            _ => Standing::Clients,
        };
        let standings = turn.calls.iter().enumerate().map(standing);
        turn.calls
            .iter()
            .zip(standings)
            .map(|(call, standing)| Slot {
                id: call.id.clone(),
                standing,
            })
            .collect()
    }

    pub(super) fn failure(&self, id: &str, status: &str, error: &str) -> Value {
        self.dialect.result(
            id,
            json!({"status": status, "data": {"error": error}}).to_string(),
            true,
        )
    }

    fn understand(
        &self,
        position: usize,
        name: &str,
        arguments: &str,
    ) -> Result<Work, (&'static str, String)> {
        let invalid = |why: String| ("invalid_arguments", why);
        if position >= MAX_CALLS_A_TURN {
            return Err((
                "too_many_calls",
                format!("Make at most {MAX_CALLS_A_TURN} calls at once."),
            ));
        }
        let is_plan = self.job.route.planning && name == plan::TOOL;
        let tool = self.offered(name);
        if tool.is_none() && !is_plan {
            let own = self.transcript.own_tools.iter().map(String::as_str);
            let known = self.offered.iter().map(|tool| tool.name()).chain(own);
            return Err((
                "unknown_tool",
                signalbox_files::unknown_name("tool", name, known),
            ));
        }
        let written = if arguments.trim().is_empty() {
            "{}"
        } else {
            arguments
        };
        let mut arguments: Value = serde_json::from_str(written)
            .map_err(|error| invalid(format!("The arguments are not JSON: {error}.")))?;
        self.unmask(&mut arguments);
        if let Some(tool) = tool {
            tool.check(&arguments, &[], &self.job.caller)
                .map_err(invalid)?;
            return Ok(Work::Call {
                tool: name.to_owned(),
                arguments,
            });
        }
        let steps = Plan::deserialize(&arguments["steps"])
            .map_err(|error| invalid(format!("`steps`: {error}")))?;
        steps
            .check(&self.offered, &self.job.caller, Some(&Value::Null))
            .map_err(|error| invalid(error.to_string()))?;
        Ok(Work::Plan { steps })
    }

    fn unmask(&self, value: &mut Value) {
        match value {
            Value::String(text) => self
                .maskers
                .values()
                .for_each(|masker| *text = masker.restore(text)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.unmask(item)),
            Value::Object(members) => members.values_mut().for_each(|member| self.unmask(member)),
            _ => {}
        }
    }

    /// Runs whatever is ready. A turn that writes runs in the model's order, since a read may
    /// depend on the write.
    pub(super) async fn work(&mut self, slots: Vec<Slot>) -> Vec<Slot> {
        let writes = slots.iter().any(
            |it| matches!(&it.standing, Standing::Ready(it) if self.any_tool(it, Tool::writes)),
        );
        self.has_written |= writes;
        let in_flight = self.loops.calls_in_flight.load(Ordering::Relaxed);
        let cap = parallelism(self.job.route.limits.max_parallel as usize, in_flight);
        let runs: Vec<_> = slots
            .into_iter()
            .enumerate()
            .map(|(position, slot)| self.fill(position, slot, cap))
            .collect();
        let mut filled: Vec<_> = stream::iter(runs)
            .buffer_unordered(if writes { 1 } else { cap })
            .collect()
            .await;
        filled.sort_by_key(|(position, ..)| *position);
        self.has_failed_call |= filled.iter().any(|(.., has_failed)| *has_failed);
        filled.into_iter().map(|(_, slot, _)| slot).collect()
    }

    /// Also says whether the work was run and failed.
    async fn fill(
        &self,
        position: usize,
        Slot { id, standing }: Slot,
        cap: usize,
    ) -> (usize, Slot, bool) {
        let Standing::Ready(work) = standing else {
            return (position, Slot { id, standing }, false);
        };
        self.loops.calls_in_flight.fetch_add(1, Ordering::Relaxed);
        let _counted = DropGuard::new(&self.loops.calls_in_flight, |calls| {
            calls.fetch_sub(1, Ordering::Relaxed);
        });
        let setting = Setting {
            executor: &self.loops.executor,
            caller: &self.job.caller,
            input: &Value::Null,
            request_key: Some(&self.request_key),
            deadline: self.deadline,
            max_parallel: cap,
            dry_run: false,
        };
        let (seen, is_ok) = match work {
            Work::Call { tool, arguments } => {
                let outcome = Box::pin(setting.call(Call::new(tool, arguments))).await;
                (outcome.for_model(), outcome.is_ok())
            }
            Work::Plan { steps } => match Box::pin(steps.run(&setting)).await {
                Ok(report) => (json!(report), report.is_ok()),
                Err(error) => (
                    json!({"status": "invalid_arguments", "data": {"error": error.to_string()}}),
                    false,
                ),
            },
        };
        (
            position,
            Slot {
                standing: Standing::Done(self.dialect.result(&id, seen.to_string(), !is_ok)),
                id,
            },
            !is_ok,
        )
    }
}
