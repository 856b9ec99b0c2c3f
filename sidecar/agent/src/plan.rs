//! Plans: tool calls that depend on one another, checked as a whole before any of them runs.

mod graph;
mod references;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use signalbox_files::{start_of_name, unknown_name};
use signalbox_tools::{Caller, Tool};

pub use self::graph::{Report, Setting};
use self::references::Reference;

/// The tool with which a model writes a plan.
pub(crate) const TOOL: &str = "run_plan";
/// The name under which references find a plan's input.
const INPUT: &str = "input";
const MAX_STEPS: usize = 64;
const MAX_PROBLEMS: usize = 8;

/// Steps, which run as soon as those that they need have succeeded.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Plan(Vec<Step>);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "PlanStep")]
struct Step {
    /// Names the step and its result.
    id: String,
    /// The tool to call.
    tool: String,
    /// In a string, `${step.field}` stands for a part of an earlier result, and `${input.name}` for
    /// the plan's input.
    #[serde(default)]
    arguments: Map<String, Value>,
    /// Steps that must succeed first, apart from those that the arguments refer to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    needs: Vec<String>,
    /// The call that stands in when this one fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    on_failure: Option<Branch>,
    /// If it fails, only the steps that need it are skipped. Otherwise no further step starts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    optional: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "PlanBranch")]
struct Branch {
    /// The tool to call.
    tool: String,
    /// As a step's.
    #[serde(default)]
    arguments: Map<String, Value>,
}

/// Everything that is wrong with a plan, as a model or a person should read it.
#[derive(Debug, thiserror::Error)]
#[error("the plan is not valid: {}", .0.join("; "))]
pub struct PlanError(Vec<String>);

impl Step {
    /// Its own call, and then the one that stands in.
    fn calls(&self) -> impl Iterator<Item = (&str, &Map<String, Value>)> {
        let branch = self
            .on_failure
            .iter()
            .map(|branch| (branch.tool.as_str(), &branch.arguments));
        [(self.tool.as_str(), &self.arguments)]
            .into_iter()
            .chain(branch)
    }

    fn references(&self) -> impl Iterator<Item = Reference<'_>> {
        self.calls()
            .flat_map(|(_, arguments)| references::within(arguments))
    }

    fn needs(&self) -> impl Iterator<Item = &str> {
        let referred = self
            .references()
            .map(|reference| reference.source())
            .filter(|source| *source != INPUT);
        self.needs.iter().map(String::as_str).chain(referred)
    }
}

/// How a plan's steps depend on one another.
struct Graph {
    /// For each step, the positions of those that it needs.
    needs: Vec<BTreeSet<usize>>,
    /// For each step, the longest chain of timeouts from its start to the plan's end.
    remaining: Vec<Duration>,
}

impl Plan {
    /// Every tool that it may call.
    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(Step::calls).map(|(tool, _)| tool)
    }

    /// The names that it reads from its input.
    pub fn inputs(&self) -> BTreeSet<String> {
        let read = self
            .0
            .iter()
            .flat_map(Step::references)
            .filter(|reference| reference.source() == INPUT);
        read.filter_map(|reference| Some(reference.path.split('.').nth(1)?.to_owned()))
            .collect()
    }

    /// Checks tools, permissions, schemas, references and cycles. With no `input`, references to it
    /// are trusted.
    pub fn check(
        &self,
        tools: &[Arc<Tool>],
        caller: &Caller,
        input: Option<&Value>,
    ) -> Result<(), PlanError> {
        self.graph(tools, caller, input).map(drop)
    }

    fn graph(
        &self,
        tools: &[Arc<Tool>],
        caller: &Caller,
        input: Option<&Value>,
    ) -> Result<Graph, PlanError> {
        if !(1..=MAX_STEPS).contains(&self.0.len()) {
            return Err(PlanError(vec![format!(
                "a plan has 1 to {MAX_STEPS} steps"
            )]));
        }
        let ids = || self.0.iter().map(|step| step.id.as_str());
        let position = |id: &str| ids().position(|known| known == id);
        let mut problems = Vec::new();
        for (own, step) in self.0.iter().enumerate() {
            let is_name = (1..=64).contains(&step.id.len())
                && step
                    .id
                    .chars()
                    .all(|c| c.is_alphanumeric() || "_-".contains(c));
            let misnamed = (!is_name || step.id == INPUT || position(&step.id) != Some(own))
                .then(|| format!("an id is unique, has up to 64 letters, digits, `_` and `-`, and is not `{INPUT}`"));
            let missing = step
                .needs()
                .filter(|id| position(id).is_none())
                .map(|id| unknown_name("step", id, ids()));
            let calls = step.calls().filter_map(|(tool, arguments)| {
                check_call(tool, arguments, tools, caller, input).err()
            });
            let found = misnamed
                .into_iter()
                .chain(missing)
                .chain(calls)
                .take(MAX_PROBLEMS - problems.len());
            problems.extend(
                found.map(|problem| format!("step `{}`: {problem}", start_of_name(&step.id))),
            );
        }
        if !problems.is_empty() {
            return Err(PlanError(problems));
        }
        let needs: Vec<BTreeSet<_>> = self
            .0
            .iter()
            .map(|step| step.needs().filter_map(position).collect())
            .collect();
        let timeout = |name: &str| {
            tools
                .iter()
                .find(|tool| tool.name() == name)
                .map(|tool| tool.timeout())
        };
        // From the last steps backwards: a step's time is known once that of all that need it is.
        let mut remaining: Vec<Option<Duration>> = vec![None; needs.len()];
        while let Some((step, after)) = (0..needs.len())
            .filter(|step| remaining[*step].is_none())
            .find_map(|step| {
                let mut later = (0..needs.len()).filter(|later| needs[*later].contains(&step));
                Some((
                    step,
                    later.try_fold(Duration::ZERO, |longest, later| {
                        Some(longest.max(remaining[later]?))
                    })?,
                ))
            })
        {
            remaining[step] = Some(
                after
                    + self.0[step]
                        .calls()
                        .filter_map(|(tool, _)| timeout(tool))
                        .sum::<Duration>(),
            );
        }
        let stuck: Vec<_> = ids()
            .zip(&remaining)
            .filter(|(_, time)| time.is_none())
            .map(|(id, _)| id)
            .collect();
        if !stuck.is_empty() {
            return Err(PlanError(vec![format!(
                "there is a cycle among the steps `{}`",
                stuck.join("`, `")
            )]));
        }
        Ok(Graph {
            needs,
            remaining: remaining.into_iter().flatten().collect(),
        })
    }
}

fn check_call(
    name: &str,
    arguments: &Map<String, Value>,
    tools: &[Arc<Tool>],
    caller: &Caller,
    input: Option<&Value>,
) -> Result<(), String> {
    let tool = tools.iter().find(|tool| tool.name() == name);
    let tool =
        tool.ok_or_else(|| unknown_name("tool", name, tools.iter().map(|tool| tool.name())))?;
    let (arguments, pending) =
        references::fill(tool, arguments, &|source| input.filter(|_| source == INPUT))?;
    tool.check(&arguments, &pending, caller)
}

/// `{name, description, parameters}` of the tool with which a model writes a plan.
pub(crate) fn definition() -> Value {
    let (text, object) = (json!({"type": "string"}), json!({"type": "object"}));
    let branch = json!({"type": "object", "properties": {"tool": text, "arguments": object}, "required": ["tool"]});
    let step = json!({
        "type": "object",
        "properties": {
            "id": text, "tool": text, "arguments": object, "needs": {"type": "array", "items": text},
            "on_failure": branch, "optional": {"type": "boolean"},
        },
        "required": ["id", "tool"],
    });
    json!({
        "name": TOOL,
        "description": "Run several calls of the other tools at once, when some need the results of others. In \
                        `arguments`, the string \"${id.field}\" stands for that field of the data of the step `id`. \
                        `needs` lists other steps to wait for. `on_failure` is a call to make if the step's own fails.",
        "parameters": {"type": "object", "properties": {"steps": {"type": "array", "items": step}}, "required": ["steps"]},
    })
}
