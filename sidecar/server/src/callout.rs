//! Finishes deciding a request that the filter could not decide alone.

mod context;
mod delegate;
mod intent;
pub mod limits;
mod retrieval;
mod tool;

use signalbox_core::route::{Grants, Plan};
use signalbox_protocol::callout::{Callout, Decision, Verdict};
use signalbox_protocol::policy::{Action, Carrier};
use signalbox_protocol::refusal::Refusal;
use signalbox_protocol::report::Settlement;

pub use self::context::{CalloutContext, Effects};
pub use self::retrieval::Retrieval;
pub use self::tool::tool_caller;
use crate::sidecar::Sidecar;

/// Answers the filter's callout.
pub async fn decide(context: CalloutContext<'_>, mut callout: Callout) -> Decision {
    let mut decision = Decision {
        understanding: None,
        degraded: Vec::new(),
        verdict: Verdict::Proceed(None),
    };
    let verdict = reach_verdict(context, &mut callout, &mut decision).await;
    decision.verdict = verdict.unwrap_or_else(Verdict::Refuse);
    decision
}

/// Writes the classification and the skipped steps to `decision` as it goes, because the filter
/// needs them even when the request is refused.
async fn reach_verdict(
    context: CalloutContext<'_>,
    callout: &mut Callout,
    decision: &mut Decision,
) -> Result<Verdict, Refusal> {
    let sidecar = context.sidecar;
    let policy = &context.generation.bundle.policy;
    apply_charges(sidecar, std::mem::take(&mut callout.settlement)).await;
    let grants = Grants::of(policy, callout.caller.tenant.as_deref())?;
    if context.effects == Effects::All {
        limits::admit(&sidecar.state, &callout.caller, grants).await?;
    }
    if callout.understanding.wants_sidecar {
        decision.degraded = intent::refine(context, callout).await;
        decision.understanding = Some(callout.understanding.clone());
    }

    let plan = Plan::choose(policy, &callout.candidates, &callout.understanding);
    plan.authorize(grants)?;
    let Some((position, route)) = plan.route else {
        return Ok(Verdict::Proceed(None));
    };
    match &route.action {
        Action::Tool { name, .. } if context.effects == Effects::None => {
            let text = format!("(the answer of the tool `{name}`, which was not called)");
            Ok(Verdict::Say(text))
        }
        Action::Tool { name, .. } => {
            let caller = tool_caller(&callout.caller, grants, context.traceparent);
            tool::answer(
                context,
                position,
                name,
                callout,
                &caller,
                &mut decision.degraded,
            )
            .await
        }
        Action::Forward(target) if target.carrier != Carrier::Envoy => {
            delegate::decide(context, position, target, &plan, callout).await
        }
        Action::Forward(target) => {
            let retrieval = Retrieval::new(position, &callout.understanding, &callout.caller);
            let grounding = retrieval
                .for_target(sidecar, context.generation, target)
                .await?;
            Ok(Verdict::Proceed(grounding))
        }
        _ => Ok(Verdict::Proceed(None)),
    }
}

/// Frees the agents' slots that finished requests held, and charges the tokens that they used.
pub async fn apply_charges(sidecar: &Sidecar, charges: Settlement) {
    sidecar.fleet.release(charges.releases).await;
    limits::charge_tokens(&sidecar.state, charges.tokens).await;
}
