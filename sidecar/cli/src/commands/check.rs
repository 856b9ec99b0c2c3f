use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use signalbox_compiler::config::RouteTest;

use super::{ConfigFile, Output};
use signalbox_server::Effects;
use signalbox_server::Sidecar;
use signalbox_server::{Probe, explain};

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
    /// What each tool adds to a prompt.
    tool_tokens: std::collections::BTreeMap<String, usize>,
}

impl Check {
    pub async fn run(self) -> Result<ExitCode> {
        let findings = match self.examine().await {
            Err(error) if self.output.json => Findings {
                errors: vec![format!("{error:#}")],
                ..Findings::default()
            },
            findings => findings?,
        };
        self.output.print(
            &findings,
            |Findings {
                 ok,
                 tests,
                 errors,
                 warnings,
                 tool_tokens,
                 ..
             }| {
                let notes = warnings
                    .iter()
                    .map(|text| format!("warning: {text}\n"))
                    .chain(errors.iter().map(|text| format!("error: {text}\n")));
                let notes = notes.chain(super::tool::word_costs(tool_tokens));
                let verdict = if *ok { "ok" } else { "failed" };
                notes
                    .chain([format!(
                        "{verdict}: {} of {tests} tests pass",
                        tests - errors.len()
                    )])
                    .collect()
            },
        )?;
        Ok(if findings.ok {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    async fn examine(&self) -> Result<Findings> {
        let sidecar = Sidecar::open(self.config.load()?, String::new()).await?;
        let generation = sidecar.current();
        let (file, tests) = (&generation.project.file, &generation.project.config.tests);
        for (name, base) in &generation.knowledge {
            // An earlier version would serve, which is right for `serve` and must not pass here.
            if let Some(cause) = base.build_error() {
                return Err(file.error_at(&format!("knowledge/{name}"), cause).into());
            }
        }
        let mut errors = Vec::new();
        for (position, test) in tests.iter().enumerate() {
            let failure = failure(&sidecar, test).await;
            errors.extend(failure.map(|cause| {
                file.error_at(&format!("tests/{position}"), cause)
                    .to_string()
            }));
        }
        Ok(Findings {
            ok: errors.is_empty(),
            bundle: Some(generation.bundle.id.clone()),
            tests: tests.len(),
            errors,
            warnings: generation.warnings(),
            tool_tokens: generation
                .project
                .tools
                .tools()
                .map(|tool| (tool.name().into(), tool.token_cost()))
                .collect(),
        })
    }
}

/// How the decision for `test` differs from what it expects, if it does.
async fn failure(sidecar: &Sidecar, test: &RouteTest) -> Option<String> {
    let mut probe = Probe::chat(&test.history, &test.text, test.model.as_deref());
    probe.caller.tenant.clone_from(&test.tenant);
    probe.headers.extend(test.headers.clone());
    let decided = explain(sidecar, probe, Effects::None).await;
    let comparisons = [
        ("intent", &test.intent, decided.intent),
        ("route", &test.route, decided.route),
        ("upstream", &test.upstream, decided.upstream),
    ];
    if comparisons
        .iter()
        .all(|(_, expected, _)| expected.is_none())
    {
        return Some(
            "this test expects nothing; give it an `intent`, a `route` or an `upstream`".to_owned(),
        );
    }
    let (what, expected, got) = comparisons
        .into_iter()
        .find(|(_, expected, got)| expected.is_some() && *expected != got)?;
    let name = |name: &Option<String>| {
        name.as_ref()
            .map_or("none".to_owned(), |name| format!("`{name}`"))
    };
    let refusal = decided
        .error
        .map(|error| format!(" ({error})"))
        .unwrap_or_default();
    Some(format!(
        "{:?} should have the {what} {}, but has {}{refusal}",
        test.text,
        name(expected),
        name(&got)
    ))
}
