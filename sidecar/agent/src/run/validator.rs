//! Sorts a turn's calls into ours, the client's and invalid ones.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;
use signalbox_files::unknown_name;
use signalbox_tools::Tool;

use super::calls::{CallState, Invocation, PendingCall, Rejection};
use super::job::Job;
use super::maskers::Maskers;
use super::offered::OfferedTools;
use crate::plan::{self, Plan};
use crate::wire::ToolCall;

const MAX_CALLS_PER_TURN: usize = 64;

pub struct CallValidator<'r> {
    pub job: &'r Job,
    pub offered: &'r OfferedTools,
    pub client_tools: &'r BTreeSet<String>,
    pub maskers: &'r Maskers,
}

impl CallValidator<'_> {
    pub fn validate(&self, calls: &[ToolCall]) -> Vec<PendingCall> {
        calls
            .iter()
            .enumerate()
            .map(|(position, call)| PendingCall {
                id: call.id.clone(),
                state: self.first_state(position, call),
            })
            .collect()
    }

    fn first_state(&self, position: usize, call: &ToolCall) -> CallState {
        let Some(arguments) = &call.arguments else {
            return CallState::ForClient;
        };
        if self.client_tools.contains(&call.name) {
            return CallState::ForClient;
        }
        match self.parse(position, &call.name, arguments) {
            Ok(invocation) if self.offered.needs_confirmation(&invocation) => {
                CallState::Unconfirmed(invocation)
            }
            Ok(invocation) => CallState::Ready(invocation),
            Err(rejection) => CallState::Invalid(rejection.to_result(self.job.dialect(), &call.id)),
        }
    }

    fn parse(&self, position: usize, name: &str, arguments: &str) -> Result<Invocation, Rejection> {
        if position >= MAX_CALLS_PER_TURN {
            let message = format!("Make at most {MAX_CALLS_PER_TURN} calls at once.");
            return Err(Rejection::new("too_many_calls", message));
        }
        if let Some(tool) = self.offered.get(name) {
            return self.parse_call(tool, arguments);
        }
        if self.job.route.planning && name == plan::TOOL_NAME {
            return self.parse_plan(arguments);
        }
        let ours = self.offered.all().iter().map(|tool| tool.name());
        let known = ours.chain(self.client_tools.iter().map(String::as_str));
        Err(Rejection::new(
            "unknown_tool",
            unknown_name("tool", name, known),
        ))
    }

    fn parse_call(&self, tool: &Tool, arguments: &str) -> Result<Invocation, Rejection> {
        let arguments = self.parse_arguments(arguments)?;
        tool.check(&arguments, &[], &self.job.caller)
            .map_err(Rejection::invalid_arguments)?;
        Ok(Invocation::Call {
            tool: tool.name().to_owned(),
            arguments,
        })
    }

    fn parse_plan(&self, arguments: &str) -> Result<Invocation, Rejection> {
        let arguments = self.parse_arguments(arguments)?;
        let steps = Plan::deserialize(&arguments["steps"])
            .map_err(|error| Rejection::invalid_arguments(format!("`steps`: {error}")))?;
        steps
            .check(self.offered.all(), &self.job.caller, Some(&Value::Null))
            .map_err(|error| Rejection::invalid_arguments(error.to_string()))?;
        Ok(Invocation::Plan { steps })
    }

    /// Reads the arguments, and puts back the values that were masked from the model.
    fn parse_arguments(&self, text: &str) -> Result<Value, Rejection> {
        let json = if text.trim().is_empty() { "{}" } else { text };
        let mut arguments = serde_json::from_str(json).map_err(|error| {
            Rejection::invalid_arguments(format!("The arguments are not JSON: {error}."))
        })?;
        self.maskers.restore(&mut arguments);
        Ok(arguments)
    }
}
