//! Plans: tool calls that depend on one another, checked as a whole before any of them runs.

mod context;
mod definition;
mod execution;
mod graph;
mod references;
mod step;
mod validate;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use signalbox_tools::{Caller, Registry, Tool};

pub use self::context::Setting;
pub(crate) use self::definition::{TOOL_NAME, tool_definition};
pub use self::execution::Report;
use self::references::INPUT;
use self::step::Step;
pub use self::validate::PlanError;
use self::validate::Validator;

/// Steps, which run as soon as those that they need have succeeded.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Plan(Vec<Step>);

impl Plan {
    /// Every tool that it may call.
    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(Step::calls).map(|call| call.tool)
    }

    /// The names that it reads from its input.
    pub fn inputs(&self) -> BTreeSet<String> {
        let references = self.0.iter().flat_map(Step::references);
        references
            .filter(|reference| reference.source() == INPUT)
            .filter_map(|reference| reference.keys().next())
            .map(str::to_owned)
            .collect()
    }

    /// The longest that it can take, if its steps ran one by one.
    pub fn longest(&self, tools: &Registry) -> Duration {
        self.tools()
            .filter_map(|name| tools.get(name))
            .map(|tool| tool.timeout())
            .sum()
    }

    /// Checks tools, permissions, schemas, references and cycles. With no `input`, references to it
    /// are trusted.
    pub fn check(
        &self,
        tools: &[Arc<Tool>],
        caller: &Caller,
        input: Option<&Value>,
    ) -> Result<(), PlanError> {
        let validator = Validator {
            steps: &self.0,
            tools,
            caller,
            input,
        };
        validator.validate()?;
        Ok(())
    }

    /// Checks the whole plan, and then runs it. Of the steps that are ready, those on the critical
    /// path start first.
    pub async fn run(&self, context: &Setting<'_>) -> Result<Report, PlanError> {
        let registry = context.executor.registry();
        let allowed_tools: Vec<_> = registry
            .tools()
            .filter(|tool| context.caller.tools.allows(tool.name()))
            .cloned()
            .collect();
        let validator = Validator {
            steps: &self.0,
            tools: &allowed_tools,
            caller: context.caller,
            input: Some(context.input),
        };
        let graph = validator.validate()?;
        Ok(execution::run(&self.0, graph, &registry, context).await)
    }
}
