//! The tools that Signalbox offers the model for one request.

use std::sync::Arc;

use serde_json::Value;
use signalbox_tools::{Executor, Tool};

use super::calls::Invocation;
use super::job::Job;
use super::request::Request;
use crate::plan;

#[derive(Default)]
pub struct OfferedTools(Vec<Arc<Tool>>);

impl OfferedTools {
    /// Selects among the route's tools. A client's tool hides one of ours with the same name.
    pub async fn select(executor: &Executor, job: &Job, request: &Request) -> Self {
        if job.route.tools.is_empty() {
            return Self::default();
        }
        let names = job
            .route
            .tools
            .iter()
            .filter(|name| !request.client_tools.contains(*name));
        let caller = job.caller.narrowed_to(names);
        Self(executor.select(&job.ticket.query, None, &caller).await)
    }

    pub fn all(&self) -> &[Arc<Tool>] {
        &self.0
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Tool>> {
        self.0.iter().find(|tool| tool.name() == name)
    }

    /// The entries to add to the request's `tools`.
    pub fn definitions(&self, job: &Job) -> Vec<Value> {
        let mut functions: Vec<_> = self.0.iter().map(|tool| tool.definition()).collect();
        if job.route.planning && !functions.is_empty() {
            functions.push(plan::tool_definition());
        }
        let dialect = job.dialect();
        functions
            .into_iter()
            .map(|function| dialect.tool_definition(function))
            .collect()
    }

    pub fn needs_confirmation(&self, invocation: &Invocation) -> bool {
        self.any_tool(invocation, Tool::needs_confirmation)
    }

    pub fn writes(&self, invocation: &Invocation) -> bool {
        self.any_tool(invocation, Tool::writes)
    }

    /// Whether `test` holds for any tool of `invocation`. It is assumed to hold for a tool that has
    /// gone since a pause.
    fn any_tool(&self, invocation: &Invocation, test: fn(&Tool) -> bool) -> bool {
        invocation
            .tools()
            .into_iter()
            .any(|name| self.get(name).is_none_or(|tool| test(tool)))
    }
}
