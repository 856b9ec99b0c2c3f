//! `signalbox tool …`

mod eval;
mod import;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, Subcommand};
use serde::Serialize;
use signalbox_compiler::Project;
use signalbox_core::route::Grants;
use signalbox_files::unknown_name;
use signalbox_state::State;
use signalbox_tools::operate::{Advice, CaseResult, Drift, Verdict, advise};
use signalbox_tools::{Call, Caller, Executor, Registry, Tool};

pub use self::eval::EvalTools;
use super::{ConfigFile, Output};

#[derive(Args)]
pub struct ToolCommand {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Action {
    /// List the tools, with what each costs in a prompt.
    List,
    /// Call a tool and print its outcome.
    Call {
        /// The tool's name.
        name: String,
        /// The arguments, as a JSON object.
        #[arg(default_value = "{}")]
        arguments: String,
        /// Makes a repeat return this call's outcome. Between commands, that needs `state.redis`.
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
        #[command(flatten)]
        identity: Identity,
    },
    /// Show the tools that a request would be offered.
    Select {
        /// The request.
        query: String,
        /// How many tools to keep, in place of the config's rule.
        #[arg(short, long)]
        k: Option<usize>,
        #[command(flatten)]
        identity: Identity,
    },
    /// Write descriptors for an OpenAPI document or an MCP server.
    Import(import::Import),
    /// Run the descriptors' golden cases.
    Test {
        /// The tools to test; all of them if none is named.
        names: Vec<String>,
        /// Also run the cases of tools that write.
        #[arg(long)]
        allow_writes: bool,
    },
    /// Compare descriptors with the live OpenAPI or MCP schema.
    Drift,
    /// Propose timeouts and concurrency caps from the audit log.
    Advise {
        /// The audit log, in place of the config's.
        log: Option<PathBuf>,
    },
    /// Print the JSON Schema of a descriptor.
    Schema,
}

#[derive(Args)]
struct Identity {
    /// Act as this tenant, with its grants and credentials.
    #[arg(long)]
    tenant: Option<String>,
    /// Act as this user.
    #[arg(long)]
    user: Option<String>,
}

impl Identity {
    fn caller(self, project: &Project) -> Result<Caller> {
        let grants = match (&project.config.tenants, &self.tenant) {
            (Some(known), Some(name)) => Some(
                known
                    .get(name)
                    .with_context(|| unknown_name("tenant", name, known.keys()))?,
            ),
            _ => None,
        };
        let caller = signalbox_protocol::callout::Caller {
            tenant: self.tenant,
            user: self.user,
        };
        Ok(signalbox_server::tool_caller(&caller, Grants(grants), None))
    }
}

impl ToolCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let Self {
            action,
            config,
            output,
        } = self;
        let succeeded = match action {
            Action::List => output
                .print(&Listing::of(config.load()?.tools.tools()), Listing::table)
                .map(|()| true)?,
            Action::Call {
                name,
                arguments,
                idempotency_key,
                identity,
            } => {
                let (project, arguments) = (
                    config.load()?,
                    serde_json::from_str(&arguments).context("the arguments are not JSON")?,
                );
                let executor =
                    Executor::new(project.tools.clone(), State::new(&project.config.state)?)?;
                let outcome = executor
                    .call(
                        Call {
                            idempotency_key,
                            ..Call::new(name, arguments)
                        },
                        &identity.caller(&project)?,
                    )
                    .await;
                executor.flush_audit().await;
                output.print(&outcome, |outcome| {
                    format!("{}\n{:#}", outcome.status, outcome.data)
                })?;
                outcome.is_ok()
            }
            Action::Select { query, k, identity } => {
                let project = config.load()?;
                let executor = alone(project.tools.clone())?;
                executor.warm_up().await?;
                let tools = executor
                    .select(&query, k, &identity.caller(&project)?)
                    .await;
                output
                    .print(&Listing::of(&tools), Listing::table)
                    .map(|()| true)?
            }
            Action::Import(import) => import.run(&config, &output).await?,
            Action::Test {
                names,
                allow_writes,
            } => test(config.load()?.tools, &names, allow_writes, &output).await?,
            Action::Drift => drift(config.load()?.tools, &output).await?,
            Action::Advise { log } => {
                let log = log.map_or_else(|| audit_log(&config.load()?.tools), Ok)?;
                output
                    .print(&advise(&log)?, |advice| {
                        advice.iter().map(word_advice).collect()
                    })
                    .map(|()| true)?
            }
            Action::Schema => {
                super::print(&super::schema::<signalbox_tools::Descriptor>()).map(|()| true)?
            }
        };
        Ok(if succeeded {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

/// An executor that shares no cache or breaker with running sidecars.
fn alone(registry: Registry) -> Result<Executor> {
    Ok(Executor::new(registry, State::default())?)
}

#[derive(Serialize)]
struct Listing {
    tools: Vec<Listed>,
    tokens: usize,
}

#[derive(Serialize)]
struct Listed {
    name: String,
    summary: String,
    adapter: &'static str,
    writes: bool,
    idempotent: bool,
    timeout_ms: u128,
    tokens: usize,
    parameters: serde_json::Value,
}

impl Listing {
    fn of<'a>(tools: impl IntoIterator<Item = &'a Arc<Tool>>) -> Self {
        let listed = |tool: &Arc<Tool>| Listed {
            name: tool.name().to_owned(),
            summary: tool.summary().to_owned(),
            adapter: tool.kind(),
            writes: tool.writes(),
            idempotent: tool.is_idempotent(),
            timeout_ms: tool.timeout().as_millis(),
            tokens: tool.token_cost(),
            parameters: tool.parameters().clone(),
        };
        let tools: Vec<Listed> = tools.into_iter().map(listed).collect();
        Self {
            tokens: tools.iter().map(|tool| tool.tokens).sum(),
            tools,
        }
    }

    fn table(&self) -> String {
        let width = self
            .tools
            .iter()
            .map(|tool| tool.name.len())
            .max()
            .unwrap_or_default();
        let row = |Listed {
                       name,
                       summary,
                       adapter,
                       writes,
                       tokens,
                       ..
                   }: &Listed| {
            let (effect, summary) = (
                if *writes { "writes" } else { "reads" },
                summary.lines().next().unwrap_or_default(),
            );
            format!("{name:width$}  {adapter:7}  {effect:6}  {tokens:5} tokens  {summary}\n")
        };
        self.tools
            .iter()
            .map(row)
            .chain([format!(
                "{} tools, {} tokens",
                self.tools.len(),
                self.tokens
            )])
            .collect()
    }
}

/// A line for `check`, if there are tools: their cost in a prompt, dearest first.
pub fn word_costs(tokens: &BTreeMap<String, usize>) -> Option<String> {
    const NAMED: usize = 10;
    let mut costs: Vec<_> = tokens.iter().collect();
    costs.sort_by_key(|(_, tokens)| std::cmp::Reverse(*tokens));
    let dearest: Vec<_> = costs
        .iter()
        .take(NAMED)
        .map(|(name, tokens)| format!("{name} {tokens}"))
        .collect();
    let (total, more) = (
        tokens.values().sum::<usize>(),
        if costs.len() > NAMED { ", …" } else { "" },
    );
    (total > 0).then(|| {
        format!(
            "tools: {total} tokens in a prompt ({}{more})\n",
            dearest.join(", ")
        )
    })
}

async fn test(
    registry: Registry,
    names: &[String],
    allow_writes: bool,
    output: &Output,
) -> Result<bool> {
    if let Some(name) = names.iter().find(|name| registry.get(name).is_none()) {
        bail!(unknown_name("tool", name, registry.names()));
    }
    let (executor, mut results) = (alone(registry.clone())?, Vec::new());
    for tool in registry
        .tools()
        .filter(|tool| names.is_empty() || names.iter().any(|name| name == tool.name()))
    {
        results.extend(executor.test(tool, allow_writes).await);
    }
    let count = |verdict| {
        results
            .iter()
            .filter(|result| result.verdict == verdict)
            .count()
    };
    output.print(&results, |results| {
        let line = |CaseResult {
                        tool,
                        case,
                        verdict,
                        reason,
                    }: &CaseResult| match (verdict, reason) {
            (Verdict::Failed, Some(reason)) => format!("FAILED   {tool}: {case}: {reason}\n"),
            (Verdict::Skipped, _) => {
                format!("skipped  {tool}: {case}: it writes; run it with --allow-writes\n")
            }
            _ => format!("passed   {tool}: {case}\n"),
        };
        let [passed, failed, skipped] =
            [Verdict::Passed, Verdict::Failed, Verdict::Skipped].map(count);
        results
            .iter()
            .map(line)
            .chain([format!(
                "{passed} passed, {failed} failed, {skipped} skipped"
            )])
            .collect()
    })?;
    Ok(count(Verdict::Failed) == 0)
}

async fn drift(registry: Registry, output: &Output) -> Result<bool> {
    let unchecked = registry.tools().len();
    let report = alone(registry)?.drift().await;
    let drifted = report
        .iter()
        .filter(|drift| drift.error.is_some() || !drift.changes.is_empty())
        .count();
    output.print(&report, |report| {
        let lines = report.iter().flat_map(|Drift { tool, changes, error }| {
            changes.iter().chain(error).map(move |change| format!("{tool}: {change}\n"))
        });
        let (checked, unchecked) = (report.len(), unchecked - report.len());
        lines
            .chain([format!(
                "{drifted} of {checked} tools differ or cannot be compared; {unchecked} more name no live schema"
            )])
            .collect()
    })?;
    Ok(drifted == 0)
}

fn audit_log(registry: &Registry) -> Result<PathBuf> {
    let path = registry
        .config()
        .audit
        .path
        .as_ref()
        .ok_or_else(|| anyhow!("name a log, or set `tools.audit.path`"))?;
    Ok(registry.base_dir().join(path))
}

fn word_advice(advice: &Advice) -> String {
    let Advice {
        tool,
        calls,
        p50_ms,
        p95_ms,
        p99_ms,
        timeout_ms,
        peak_concurrency,
        max_concurrency,
        notes,
    } = advice;
    let notes: String = notes.iter().map(|note| format!("  # {note}\n")).collect();
    format!(
        "{tool}:  # {calls} calls; p50 {p50_ms:.1} ms, p95 {p95_ms:.1} ms, p99 {p99_ms:.1} ms; at most {peak_concurrency} at once\n\
         {notes}  timeout_ms: {timeout_ms}\n  max_concurrency: {max_concurrency}\n"
    )
}
