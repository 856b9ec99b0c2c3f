//! Tools as `tool list` and `tool select` print them.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use signalbox_tools::Tool;

#[derive(Serialize)]
pub struct Listing {
    tools: Vec<Row>,
    tokens: usize,
}

#[derive(Serialize)]
struct Row {
    name: String,
    summary: String,
    adapter: &'static str,
    writes: bool,
    idempotent: bool,
    timeout_ms: u128,
    tokens: usize,
    parameters: Value,
}

impl Listing {
    pub fn new<'a>(tools: impl IntoIterator<Item = &'a Arc<Tool>>) -> Self {
        let tools: Vec<Row> = tools.into_iter().map(|tool| Row::new(tool)).collect();
        let tokens = tools.iter().map(|tool| tool.tokens).sum();
        Self { tools, tokens }
    }

    pub fn render(&self) -> String {
        let name_lengths = self.tools.iter().map(|tool| tool.name.len());
        let width = name_lengths.max().unwrap_or_default();
        let mut lines: Vec<String> = self.tools.iter().map(|row| row.render(width)).collect();
        lines.push(format!(
            "{} tools, {} tokens",
            self.tools.len(),
            self.tokens
        ));
        lines.join("\n")
    }
}

impl Row {
    fn new(tool: &Tool) -> Self {
        Self {
            name: tool.name().to_owned(),
            summary: tool.summary().to_owned(),
            adapter: tool.kind(),
            writes: tool.writes(),
            idempotent: tool.is_idempotent(),
            timeout_ms: tool.timeout().as_millis(),
            tokens: tool.token_cost(),
            parameters: tool.parameters().clone(),
        }
    }

    fn render(&self, name_width: usize) -> String {
        let effect = if self.writes { "writes" } else { "reads" };
        let summary = self.summary.lines().next().unwrap_or_default();
        format!(
            "{:name_width$}  {:7}  {effect:6}  {:5} tokens  {summary}",
            self.name, self.adapter, self.tokens
        )
    }
}
