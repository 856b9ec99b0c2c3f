//! A rule's direct tool call.

use std::collections::BTreeMap;

use signalbox_core::route::Grants;
use signalbox_protocol::callout::Caller;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_tools::{Call, Grant};

use crate::sidecar::{Generation, Sidecar};

/// `caller` as the executor knows callers.
pub fn tool_caller(caller: &Caller, grants: Grants<'_>, traceparent: Option<&str>) -> signalbox_tools::Caller {
    let named = grants.0.map(|tenant| &tenant.tools).filter(|tools| !tools.contains("*"));
    signalbox_tools::Caller {
        tenant: caller.tenant.clone(),
        user: caller.user.clone(),
        tools: named.map_or(Grant::All, |tools| tools.iter().collect()),
        trace_id: traceparent.and_then(|context| context.split('-').nth(1)).map(str::to_owned),
        traceparent: traceparent.map(str::to_owned),
    }
}

/// Calls the tool and words its outcome with the templates of the route at position `route`.
pub(super) async fn answer(
    sidecar: &Sidecar,
    generation: &Generation,
    route: usize,
    name: &str,
    captures: &BTreeMap<String, String>,
    caller: &signalbox_tools::Caller,
) -> Result<String, Refusal> {
    let texts = captures.iter().map(|(name, text)| (name.as_str(), text.as_str()));
    let arguments = generation.project.tools.get(name).map(|tool| tool.arguments_from_text(texts)).unwrap_or_default();
    let outcome = sidecar.executor.call(Call::new(name, arguments), caller).await;
    // The executor has retried whatever was safe to, so the status is one that clients do not retry.
    let failed = |why: String| Refusal::new(Cause::ToolFailed, format!("the tool `{name}` {why}"));
    match generation.project.replies.render(route, captures, &outcome) {
        Ok(Some(text)) => Ok(text),
        Ok(None) => Err(failed(format!("failed with the status `{}`", outcome.status))),
        Err(error) => Err(failed(format!(
            "gave the status `{}`, but its result does not fit the route's reply: {error}",
            outcome.status
        ))),
    }
}
