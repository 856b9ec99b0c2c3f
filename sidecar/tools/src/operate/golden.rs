//! Runs descriptors' golden cases.

use serde::Serialize;
use serde_json::Value;

use crate::call::{Call, Caller, Grant};
use crate::descriptor::GoldenCase;
use crate::executor::Executor;
use crate::tool::Tool;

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
        for (number, case) in (1..).zip(&tool.descriptor.tests) {
            let mut result = CaseResult {
                tool: tool.name().to_owned(),
                case: case
                    .name
                    .clone()
                    .unwrap_or_else(|| format!("case {number}")),
                verdict: Verdict::Passed,
                reason: None,
            };
            if tool.writes() && !allow_writes {
                result.verdict = Verdict::Skipped;
                result.reason = Some("the tool writes".to_owned());
            } else if let Err(reason) = self.run_case(tool, case).await {
                result.verdict = Verdict::Failed;
                result.reason = Some(reason);
            }
            results.push(result);
        }
        results
    }

    async fn run_case(&self, tool: &Tool, case: &GoldenCase) -> Result<(), String> {
        let caller = Caller {
            tenant: case.tenant.clone(),
            user: case.user.clone(),
            // Only this tool is granted, so that no fallback can pass for it.
            tools: Grant::from_iter([tool.name()]),
            ..Caller::default()
        };
        let call = Call::new(tool.name(), case.arguments.clone().into());
        let outcome = self.call(call, &caller).await;
        let expected = case.expected_status();
        if outcome.status != expected {
            return Err(format!(
                "the status is {}, not {expected}: {}",
                outcome.status, outcome.data
            ));
        }
        match &case.data {
            Some(expected) => ensure_contains(&outcome.data, expected, "data"),
            None => Ok(()),
        }
    }
}

/// Fails at the first place where `actual` does not hold `expected`. Objects may have more fields.
fn ensure_contains(actual: &Value, expected: &Value, path: &str) -> Result<(), String> {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, field) in fields {
                ensure_contains(&actual[name], field, &format!("{path}.{name}"))?;
            }
        }
        (Value::Array(found), Value::Array(items)) if found.len() == items.len() => {
            for (index, item) in items.iter().enumerate() {
                ensure_contains(&found[index], item, &format!("{path}[{index}]"))?;
            }
        }
        // `2` and `2.0` are the same number.
        (Value::Number(a), Value::Number(b))
            if a.is_f64() != b.is_f64() && a.as_f64() == b.as_f64() => {}
        _ if actual == expected => {}
        _ => return Err(format!("{path} is {actual}, not {expected}")),
    }
    Ok(())
}
