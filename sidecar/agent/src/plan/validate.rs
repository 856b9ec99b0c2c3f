//! Checks a plan before any of it runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use signalbox_files::{start_of_name, unknown_name};
use signalbox_tools::{Caller, Tool};

use super::graph::Graph;
use super::references::{self, INPUT};
use super::step::{CallTemplate, Step, position_of};

const MAX_STEPS: usize = 64;
const MAX_ID_BYTES: usize = 64;
const MAX_PROBLEMS: usize = 8;

/// Everything that is wrong with a plan, as a model or a person should read it.
#[derive(Debug, thiserror::Error)]
#[error("the plan is not valid: {}", .0.join("; "))]
pub struct PlanError(Vec<String>);

pub struct Validator<'p> {
    pub steps: &'p [Step],
    /// The tools that the plan may call.
    pub tools: &'p [Arc<Tool>],
    pub caller: &'p Caller,
    /// While it is absent, references to it are trusted.
    pub input: Option<&'p Value>,
}

impl Validator<'_> {
    pub fn validate(&self) -> Result<Graph, PlanError> {
        if !(1..=MAX_STEPS).contains(&self.steps.len()) {
            let problem = format!("a plan has 1 to {MAX_STEPS} steps");
            return Err(PlanError(vec![problem]));
        }
        let mut problems = Vec::new();
        for (position, step) in self.steps.iter().enumerate() {
            let room = MAX_PROBLEMS - problems.len();
            for problem in self.problems_of(position, step).take(room) {
                problems.push(format!("step `{}`: {problem}", start_of_name(&step.id)));
            }
        }
        if !problems.is_empty() {
            return Err(PlanError(problems));
        }
        self.build_graph()
    }

    /// Finds problems only as they are asked for, since a model's plan may hold very many.
    fn problems_of(&self, position: usize, step: &Step) -> impl Iterator<Item = String> {
        let bad_id = self.check_id(position, &step.id).err();
        let bad_dependencies = step
            .dependencies()
            .filter_map(|id| self.check_dependency(id).err());
        let bad_calls = step.calls().filter_map(|call| self.check_call(&call).err());
        bad_id.into_iter().chain(bad_dependencies).chain(bad_calls)
    }

    fn check_id(&self, position: usize, id: &str) -> Result<(), String> {
        let is_well_formed = (1..=MAX_ID_BYTES).contains(&id.len())
            && id
                .chars()
                .all(|c| c.is_alphanumeric() || c == '_' || c == '-');
        if is_well_formed && id != INPUT && position_of(self.steps, id) == Some(position) {
            return Ok(());
        }
        Err(format!(
            "an id is unique, has up to {MAX_ID_BYTES} letters, digits, `_` and `-`, and is not \
             `{INPUT}`"
        ))
    }

    fn check_dependency(&self, id: &str) -> Result<(), String> {
        if position_of(self.steps, id).is_some() {
            return Ok(());
        }
        let known = self.steps.iter().map(|step| &step.id);
        Err(unknown_name("step", id, known))
    }

    fn check_call(&self, call: &CallTemplate<'_>) -> Result<(), String> {
        let Some(tool) = self.tool(call.tool) else {
            let known = self.tools.iter().map(|tool| tool.name());
            return Err(unknown_name("tool", call.tool, known));
        };
        let filled = references::fill(tool, call.arguments, &|source| {
            self.input.filter(|_| source == INPUT)
        })?;
        tool.check(&filled.arguments, &filled.unresolved, self.caller)
    }

    fn build_graph(&self) -> Result<Graph, PlanError> {
        let dependencies = self
            .steps
            .iter()
            .map(|step| self.dependency_positions(step))
            .collect();
        let timeouts: Vec<_> = self.steps.iter().map(|step| self.timeout(step)).collect();
        Graph::new(dependencies, &timeouts).map_err(|cycle| {
            let ids: Vec<_> = cycle
                .steps
                .iter()
                .map(|&step| self.steps[step].id.as_str())
                .collect();
            let problem = format!("there is a cycle among the steps `{}`", ids.join("`, `"));
            PlanError(vec![problem])
        })
    }

    fn dependency_positions(&self, step: &Step) -> BTreeSet<usize> {
        step.dependencies()
            .filter_map(|id| position_of(self.steps, id))
            .collect()
    }

    /// The longest that `step` can take, with its fallback.
    fn timeout(&self, step: &Step) -> Duration {
        step.calls()
            .filter_map(|call| self.tool(call.tool))
            .map(|tool| tool.timeout())
            .sum()
    }

    fn tool(&self, name: &str) -> Option<&Arc<Tool>> {
        self.tools.iter().find(|tool| tool.name() == name)
    }
}
