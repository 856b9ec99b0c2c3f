//! A rule's direct tool call, or its plan.

use serde_json::json;
use signalbox_agent::{Plan, Report, Setting, Worded};
use signalbox_core::route::Grants;
use signalbox_protocol::callout::{Caller, Callout, Skipped, Verdict};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_tools::{Call, Caller as ToolCaller, Grant, Status};

use super::context::CalloutContext;
use crate::telemetry;

/// `caller` as the executor knows callers.
pub fn tool_caller(caller: &Caller, grants: Grants<'_>, traceparent: Option<&str>) -> ToolCaller {
    let tools = match grants.0 {
        Some(tenant) if !tenant.tools.contains("*") => tenant.tools.iter().collect(),
        _ => Grant::All,
    };
    ToolCaller {
        tenant: caller.tenant.clone(),
        user: caller.user.clone(),
        tools,
        trace_id: traceparent.and_then(telemetry::trace_id),
        traceparent: traceparent.map(str::to_owned),
    }
}

/// Calls the tool `name`, or runs the plan, of the route at position `route`, and renders the
/// outcome with its templates.
pub(super) async fn answer(
    context: CalloutContext<'_>,
    route: usize,
    name: &str,
    callout: &Callout,
    caller: &ToolCaller,
    degraded: &mut Vec<Skipped>,
) -> Result<Verdict, Refusal> {
    let project = &context.generation.project;
    let captures = &callout.understanding.captures;
    let channel = callout.channel.as_deref();

    let subject;
    let status;
    let rendered = if let Some(plan) = &project.config.routes[route].plan {
        let report = run_plan(context, plan, callout, caller).await?;
        subject = "the plan".to_owned();
        status = report.status;
        project
            .replies
            .for_report(route, channel, captures, &report)
    } else {
        let arguments = project
            .tools
            .get(name)
            .map_or_default(|tool| tool.arguments_from_text(captures));
        let outcome = context
            .sidecar
            .executor
            .call(Call::new(name, arguments), caller)
            .await;
        subject = format!("the tool `{name}`");
        status = outcome.status;
        project
            .replies
            .for_outcome(route, channel, captures, &outcome)
    };
    if status != Status::Ok {
        degraded.push(Skipped::Tool);
    }

    let message = match rendered {
        Ok(Some(reply)) => return Ok(respond_with(reply)),
        Ok(None) => format!("{subject} failed with the status `{status}`"),
        Err(error) => format!(
            "{subject} gave the status `{status}`, but its result does not fit the route's reply: \
             {error}"
        ),
    };
    // The executor has retried whatever was safe to, so the HTTP status is one that clients do not
    // retry.
    Err(Refusal::new(Cause::ToolFailed, message))
}

/// Runs no step unless the tenant is granted the tools of all of them.
async fn run_plan(
    context: CalloutContext<'_>,
    plan: &Plan,
    callout: &Callout,
    caller: &ToolCaller,
) -> Result<Report, Refusal> {
    let policy = &context.generation.project.policy;
    for tool in plan.tools() {
        Grants::of(policy, caller.tenant.as_deref())?.tool(tool)?;
    }
    let input = json!(callout.understanding.captures);
    let plan_context = Setting::new(&context.sidecar.executor, caller, &input, plan);
    plan.run(&plan_context)
        .await
        .map_err(|error| Refusal::new(Cause::ToolFailed, error.to_string()))
}

fn respond_with(reply: Worded) -> Verdict {
    match reply.data {
        Some(data) => Verdict::Show(reply.text, json!(data).to_string()),
        None => Verdict::Say(reply.text),
    }
}
