//! Runs descriptors' golden cases.

use serde::Serialize;
use serde_json::Value;

use crate::{Call, Caller, Executor, Status, Tool, descriptor::GoldenCase};

/// How one golden case went.
#[derive(Debug, Serialize)]
pub struct CaseResult {
    /// The tool's name.
    pub tool: String,
    /// The case's name, or its number.
    pub case: String,
    /// Whether it passed.
    pub verdict: Verdict,
    /// Why it failed or was skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Whether a golden case passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The outcome was as expected.
    Passed,
    /// It was not.
    Failed,
    /// The case was not run, because it writes.
    Skipped,
}

impl Executor {
    /// Runs a tool's golden cases in order. Those of a tool that writes are skipped unless
    /// `allow_writes`.
    pub async fn test(&self, tool: &Tool, allow_writes: bool) -> Vec<CaseResult> {
        let mut results = Vec::new();
        for (number, case) in (1..).zip(&tool.spec.tests) {
            let (verdict, reason) = if tool.writes() && !allow_writes {
                (Verdict::Skipped, Some("the tool writes".to_owned()))
            } else {
                let fault = self.fault_in(tool, case).await;
                (
                    if fault.is_some() {
                        Verdict::Failed
                    } else {
                        Verdict::Passed
                    },
                    fault,
                )
            };
            let case = case
                .name
                .clone()
                .unwrap_or_else(|| format!("case {number}"));
            results.push(CaseResult {
                tool: tool.name().to_owned(),
                case,
                verdict,
                reason,
            });
        }
        results
    }

    async fn fault_in(&self, tool: &Tool, case: &GoldenCase) -> Option<String> {
        // Granted this tool alone, so that no fallback can pass for it.
        let tools = [tool.name()].into_iter().collect();
        let caller = Caller {
            tenant: case.tenant.clone(),
            user: case.user.clone(),
            tools,
            ..Caller::default()
        };
        let outcome = self
            .call(
                Call::new(tool.name(), case.arguments.clone().into()),
                &caller,
            )
            .await;
        let expected = case.status.unwrap_or(Status::Ok);
        if outcome.status != expected {
            return Some(format!(
                "the status is {}, not {expected}: {}",
                outcome.status, outcome.data
            ));
        }
        difference(case.data.as_ref()?, &outcome.data, "data")
    }
}

/// The first place at which `actual` does not hold `expected`. Objects may have more fields.
fn difference(expected: &Value, actual: &Value, path: &str) -> Option<String> {
    match (expected, actual) {
        (Value::Object(fields), Value::Object(_)) => fields
            .iter()
            .find_map(|(name, field)| difference(field, &actual[name], &format!("{path}.{name}"))),
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            let mut pairs = items.iter().zip(others).enumerate();
            pairs.find_map(|(index, (item, other))| {
                difference(item, other, &format!("{path}[{index}]"))
            })
        }
        (Value::Number(a), Value::Number(b))
            if a.is_f64() != b.is_f64() && a.as_f64() == b.as_f64() =>
        {
            None
        }
        _ => (expected != actual).then(|| format!("{path} is {actual}, not {expected}")),
    }
}
