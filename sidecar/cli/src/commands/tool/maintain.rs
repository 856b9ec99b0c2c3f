//! `tool test`, `tool drift` and `tool advise`, which keep descriptors true to their back ends.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use signalbox_files::unknown_name;
use signalbox_state::State;
use signalbox_tools::operate::{self, Advice, CaseResult, Drift, Verdict};
use signalbox_tools::{Executor, Registry};

use crate::options::ConfigFile;
use crate::output::Output;

/// An executor that shares no cache or breaker with running sidecars.
pub fn isolated_executor(registry: Registry) -> Result<Executor> {
    Ok(Executor::new(registry, State::default())?)
}

/// Runs the golden cases of the named tools, or of all. Says whether none failed.
pub async fn test(
    registry: Registry,
    names: &[String],
    allow_writes: bool,
    output: &Output,
) -> Result<bool> {
    if let Some(name) = names.iter().find(|name| registry.get(name).is_none()) {
        bail!(unknown_name("tool", name, registry.names()));
    }
    let executor = isolated_executor(registry.clone())?;
    let mut results = Vec::new();
    for tool in registry.tools() {
        if names.is_empty() || names.iter().any(|name| name == tool.name()) {
            results.extend(executor.test(tool, allow_writes).await);
        }
    }
    output.print(results.as_slice(), render_cases)?;
    Ok(count(&results, Verdict::Failed) == 0)
}

fn count(results: &[CaseResult], verdict: Verdict) -> usize {
    results
        .iter()
        .filter(|result| result.verdict == verdict)
        .count()
}

fn render_cases(results: &[CaseResult]) -> String {
    let mut lines: Vec<String> = results.iter().map(render_case).collect();
    let passed = count(results, Verdict::Passed);
    let failed = count(results, Verdict::Failed);
    let skipped = count(results, Verdict::Skipped);
    lines.push(format!(
        "{passed} passed, {failed} failed, {skipped} skipped"
    ));
    lines.join("\n")
}

fn render_case(result: &CaseResult) -> String {
    let case = format!("{}: {}", result.tool, result.case);
    match result.verdict {
        Verdict::Passed => format!("passed   {case}"),
        Verdict::Skipped => format!("skipped  {case}: it writes; run it with --allow-writes"),
        Verdict::Failed => {
            let reason = result.reason.as_deref().unwrap_or_default();
            format!("FAILED   {case}: {reason}")
        }
    }
}

/// Compares descriptors with their live schemas. Says whether all agree.
pub async fn drift(registry: Registry, output: &Output) -> Result<bool> {
    let tool_count = registry.tools().len();
    let compared = isolated_executor(registry)?.drift().await;
    output.print(&compared, |compared| render_drift(compared, tool_count))?;
    Ok(!compared.iter().any(has_drifted))
}

fn has_drifted(drift: &Drift) -> bool {
    drift.error.is_some() || !drift.changes.is_empty()
}

fn render_drift(compared: &[Drift], tool_count: usize) -> String {
    let mut lines = Vec::new();
    for drift in compared {
        for change in drift.changes.iter().chain(&drift.error) {
            lines.push(format!("{}: {change}", drift.tool));
        }
    }
    let drifted = compared.iter().filter(|drift| has_drifted(drift)).count();
    let checked = compared.len();
    let unchecked = tool_count - checked;
    lines.push(format!(
        "{drifted} of {checked} tools differ or cannot be compared; \
         {unchecked} more name no live schema"
    ));
    lines.join("\n")
}

/// Proposes limits from `log`, or else from the config's audit log.
pub fn advise(log: Option<&Path>, config: &ConfigFile, output: &Output) -> Result<()> {
    let log = match log {
        Some(log) => log.to_owned(),
        None => audit_log(&config.load()?.tools)?,
    };
    let advice = operate::advise(&log)?;
    output.print(&advice, |advice| advice.iter().map(render_advice).collect())
}

fn audit_log(registry: &Registry) -> Result<PathBuf> {
    let path = registry.config().audit.path.as_ref();
    let path = path.context("name a log, or set `tools.audit.path`")?;
    Ok(registry.base_dir().join(path))
}

/// As YAML, to paste into a descriptor.
fn render_advice(advice: &Advice) -> String {
    let latency = format!(
        "p50 {:.1} ms, p95 {:.1} ms, p99 {:.1} ms",
        advice.p50_ms, advice.p95_ms, advice.p99_ms
    );
    let mut text = format!(
        "{}:  # {} calls; {latency}; at most {} at once\n",
        advice.tool, advice.calls, advice.peak_concurrency
    );
    for note in &advice.notes {
        text += &format!("  # {note}\n");
    }
    text += &format!("  timeout_ms: {}\n", advice.timeout_ms);
    text += &format!("  max_concurrency: {}\n", advice.max_concurrency);
    text
}
