//! A rule's direct tool call, or its plan.

use serde_json::json;
use signalbox_agent::{Setting, Worded};
use signalbox_core::route::Grants;
use signalbox_protocol::callout::{Caller, Callout, Skipped, Verdict};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_tools::{Call, Grant, Status};

use crate::sidecar::{Generation, Sidecar};

/// `caller` as the executor knows callers.
pub fn tool_caller(
    caller: &Caller,
    grants: Grants<'_>,
    traceparent: Option<&str>,
) -> signalbox_tools::Caller {
    let named = grants
        .0
        .map(|tenant| &tenant.tools)
        .filter(|tools| !tools.contains("*"));
    signalbox_tools::Caller {
        tenant: caller.tenant.clone(),
        user: caller.user.clone(),
        tools: named.map_or(Grant::All, |tools| tools.iter().collect()),
        trace_id: traceparent
            .and_then(|context| context.split('-').nth(1))
            .map(str::to_owned),
        traceparent: traceparent.map(str::to_owned),
    }
}

/// Calls the tool `name`, or runs the plan, of the route at position `route`, and words the outcome
/// with its templates.
pub(super) async fn answer(
    sidecar: &Sidecar,
    generation: &Generation,
    route: usize,
    name: &str,
    callout: &Callout,
    caller: &signalbox_tools::Caller,
    degraded: &mut Vec<Skipped>,
) -> Result<Verdict, Refusal> {
    let (project, captures, channel) = (
        &generation.project,
        &callout.understanding.captures,
        callout.channel.as_deref(),
    );
    let (subject, status, worded) = match &project.config.routes[route].plan {
        Some(plan) => {
            plan.tools().try_for_each(|tool| {
                Grants::of(&project.policy, caller.tenant.as_deref())?.tool(tool)
            })?;
            let report = plan
                .run(&Setting::new(
                    &sidecar.executor,
                    caller,
                    &json!(captures),
                    plan,
                ))
                .await;
            let report =
                report.map_err(|error| Refusal::new(Cause::ToolFailed, error.to_string()))?;
            (
                "the plan".to_owned(),
                report.status,
                project
                    .replies
                    .for_report(route, channel, captures, &report),
            )
        }
        None => {
            let arguments = project
                .tools
                .get(name)
                .map(|tool| tool.arguments_from_text(captures))
                .unwrap_or_default();
            let outcome = sidecar
                .executor
                .call(Call::new(name, arguments), caller)
                .await;
            (
                format!("the tool `{name}`"),
                outcome.status,
                project
                    .replies
                    .for_outcome(route, channel, captures, &outcome),
            )
        }
    };
    degraded.extend((status != Status::Ok).then_some(Skipped::Tool));
    // The executor has retried whatever was safe to, so the status is one that clients do not
    // retry.
    let failed = |why: String| Err(Refusal::new(Cause::ToolFailed, format!("{subject} {why}")));
    match worded {
        Ok(Some(Worded { text, data: None })) => Ok(Verdict::Say(text)),
        Ok(Some(Worded {
            text,
            data: Some(data),
        })) => Ok(Verdict::Show(text, json!(data).to_string())),
        Ok(None) => failed(format!("failed with the status `{status}`")),
        Err(error) => failed(format!(
            "gave the status `{status}`, but its result does not fit the route's reply: {error}"
        )),
    }
}
