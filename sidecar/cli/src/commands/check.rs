//! `signalbox check`: builds all that a config needs, and runs its `tests:`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use signalbox_compiler::config::RouteTest;
use signalbox_server::{Effects, Probe, Sidecar, explain};

use crate::options::ConfigFile;
use crate::output::{Output, exit_code};

/// How many tools are named with their cost. The JSON has them all.
const NAMED_TOOLS: usize = 10;

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Findings {
    ok: bool,
    bundle: Option<String>,
    tests: usize,
    errors: Vec<String>,
    warnings: Vec<String>,
    hints: Vec<String>,
    /// What each tool adds to a prompt.
    tool_tokens: BTreeMap<String, usize>,
}

impl Check {
    pub async fn run(self) -> Result<ExitCode> {
        let findings = match self.check().await {
            Ok(findings) => findings,
            Err(error) if self.output.json => Findings {
                errors: vec![format!("{error:#}")],
                ..Findings::default()
            },
            Err(error) => return Err(error),
        };
        self.output.print(&findings, render)?;
        Ok(exit_code(findings.ok))
    }

    async fn check(&self) -> Result<Findings> {
        let sidecar = Sidecar::open(self.config.load()?, String::new()).await?;
        let generation = sidecar.current();
        let project = &generation.project;
        for (name, base) in &generation.knowledge {
            // An earlier version would serve, which is right for `serve` and must not pass here.
            if let Some(cause) = base.build_error() {
                return Err(project
                    .file
                    .error_at(&format!("knowledge/{name}"), cause)
                    .into());
            }
        }

        let mut errors = Vec::new();
        for (position, test) in project.config.tests.iter().enumerate() {
            if let Err(cause) = run_test(&sidecar, test).await {
                let error = project.file.error_at(&format!("tests/{position}"), cause);
                errors.push(error.to_string());
            }
        }
        let tools = project.tools.tools();
        Ok(Findings {
            ok: errors.is_empty(),
            bundle: Some(generation.bundle.id.clone()),
            tests: project.config.tests.len(),
            errors,
            warnings: generation.warnings(),
            hints: generation.hints(),
            tool_tokens: tools
                .map(|tool| (tool.name().into(), tool.token_cost()))
                .collect(),
        })
    }
}

/// The error says how the decision differs from what `test` expects.
async fn run_test(sidecar: &Sidecar, test: &RouteTest) -> Result<(), String> {
    if test.intent.is_none() && test.route.is_none() && test.upstream.is_none() {
        let cause = "this test expects nothing; give it an `intent`, a `route` or an `upstream`";
        return Err(cause.to_owned());
    }
    let mut probe = Probe::chat(&test.history, &test.text, test.model.as_deref());
    probe.caller.tenant.clone_from(&test.tenant);
    probe.headers.extend(test.headers.clone());
    let decision = explain(sidecar, probe, Effects::None).await;

    for (field, expected, actual) in [
        ("intent", &test.intent, decision.intent),
        ("route", &test.route, decision.route),
        ("upstream", &test.upstream, decision.upstream),
    ] {
        if let Some(expected) = expected
            && actual.as_ref() != Some(expected)
        {
            let text = &test.text;
            let actual = actual.map_or("none".to_owned(), |name| format!("`{name}`"));
            let refusal = decision.error.map_or_default(|error| format!(" ({error})"));
            return Err(format!(
                "{text:?} should have the {field} `{expected}`, but has {actual}{refusal}"
            ));
        }
    }
    Ok(())
}

fn render(findings: &Findings) -> String {
    let mut lines = Vec::new();
    for hint in &findings.hints {
        lines.push(format!("hint: {hint}"));
    }
    for warning in &findings.warnings {
        lines.push(format!("warning: {warning}"));
    }
    for error in &findings.errors {
        lines.push(format!("error: {error}"));
    }
    lines.extend(render_tool_costs(&findings.tool_tokens));
    let status = if findings.ok { "ok" } else { "failed" };
    let passed = findings.tests - findings.errors.len();
    lines.push(format!(
        "{status}: {passed} of {} tests pass",
        findings.tests
    ));
    lines.join("\n")
}

/// What the tools cost in a prompt, dearest first, if there are any.
fn render_tool_costs(tokens: &BTreeMap<String, usize>) -> Option<String> {
    let total: usize = tokens.values().sum();
    if total == 0 {
        return None;
    }
    let mut costs: Vec<_> = tokens.iter().collect();
    costs.sort_by_key(|(_, tokens)| Reverse(*tokens));
    let mut dearest = Vec::new();
    for (name, tokens) in costs.iter().take(NAMED_TOOLS) {
        dearest.push(format!("{name} {tokens}"));
    }
    if costs.len() > NAMED_TOOLS {
        dearest.push("…".to_owned());
    }
    Some(format!(
        "tools: {total} tokens in a prompt ({})",
        dearest.join(", ")
    ))
}
