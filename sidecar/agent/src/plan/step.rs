//! One step of a plan, as a config or a model writes it.

use std::iter;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::references::{self, INPUT, Reference};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "PlanStep")]
pub struct Step {
    /// Names the step and its result.
    pub id: String,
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
    pub optional: bool,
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

/// A call that a step may make, with references still in its arguments.
pub struct CallTemplate<'p> {
    pub tool: &'p str,
    pub arguments: &'p Map<String, Value>,
}

impl Step {
    /// Its own call, and then its fallback.
    pub fn calls(&self) -> impl Iterator<Item = CallTemplate<'_>> {
        let own = CallTemplate {
            tool: &self.tool,
            arguments: &self.arguments,
        };
        let fallback = self.on_failure.as_ref().map(|branch| CallTemplate {
            tool: &branch.tool,
            arguments: &branch.arguments,
        });
        iter::once(own).chain(fallback)
    }

    pub fn references(&self) -> impl Iterator<Item = Reference<'_>> {
        self.calls()
            .flat_map(|call| references::find_all(call.arguments))
    }

    /// The ids of the steps that must succeed first: those that it lists or refers to.
    pub fn dependencies(&self) -> impl Iterator<Item = &str> {
        let referred_to = self
            .references()
            .map(Reference::source)
            .filter(|source| *source != INPUT);
        self.needs.iter().map(String::as_str).chain(referred_to)
    }
}

/// The position in `steps` of the first step with `id`.
pub fn position_of(steps: &[Step], id: &str) -> Option<usize> {
    steps.iter().position(|step| step.id == id)
}
