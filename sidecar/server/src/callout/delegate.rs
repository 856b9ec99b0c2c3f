//! Chooses an agent for a request, or admits it to the tool loop.

use signalbox_agent::{Need, Ticket};
use signalbox_core::route::Plan;
use signalbox_protocol::callout::{Assignment, Callout, Verdict};
use signalbox_protocol::policy::{Carrier, Policy, Target};
use signalbox_protocol::refusal::{Cause, Refusal};

use super::context::{CalloutContext, Effects};
use super::retrieval::Retrieval;

/// A ticket is a header, so the texts in it are cut to this.
const MAX_TICKET_TEXT_BYTES: usize = 2_000;

/// The verdict for the route at `position`, which Envoy does not carry out alone.
pub(super) async fn decide(
    context: CalloutContext<'_>,
    position: usize,
    target: &Target,
    plan: &Plan<'_>,
    callout: &Callout,
) -> Result<Verdict, Refusal> {
    let CalloutContext {
        sidecar,
        generation,
        effects,
        ..
    } = context;
    let Callout {
        caller,
        understanding,
        ..
    } = callout;
    let policy = &generation.bundle.policy;
    let route = &generation.project.config.routes[position];
    let requirements = route
        .capability
        .as_deref()
        .map(|capability| Need::new(capability, policy, caller));
    let kb_version = target
        .knowledge
        .as_ref()
        .map(|name| knowledge_version(context, name, requirements.as_ref()));
    let upstream = upstream_position(policy, plan);

    if target.carrier == Carrier::Loop && effects == Effects::All {
        let mut ticket = Ticket {
            bundle: callout.bundle.clone(),
            route: position,
            // With a capability, the loop chooses an agent itself.
            upstream: if requirements.is_none() {
                upstream
            } else {
                None
            },
            home: callout.candidates.home,
            model: plan.model.map(str::to_owned),
            api: callout.api,
            caller: caller.clone(),
            kb_version: kb_version.clone(),
            digest: callout.digest.clone().unwrap_or_default(),
            query: truncate(&understanding.search_text()),
            intent: understanding.intent.clone(),
            entropy: understanding.entropy,
            priority: understanding.priority,
            captures: Default::default(),
        };
        if route.memory {
            let captures = understanding.captures.iter();
            ticket.captures = captures
                .map(|(name, text)| (name.clone(), truncate(text)))
                .collect();
        }
        let ticket = sidecar.tickets()?.sign(&ticket, signalbox_agent::now());
        return Ok(Verdict::Loop { ticket, kb_version });
    }

    let retrieval = Retrieval {
        version: kb_version.as_deref(),
        ..Retrieval::new(position, understanding, caller)
    };
    let grounding = retrieval.for_target(sidecar, generation, target).await?;
    let assignment = match requirements {
        Some(mut requirements) => {
            requirements.knowledge = target.knowledge.clone().zip(kb_version);
            assign_agent(context, requirements, callout).await?
        }
        None => first_turn_assignment(upstream)?,
    };
    Ok(Verdict::Assign(assignment, grounding))
}

/// The version of the knowledge base `name` to search. Agents may be on an earlier one.
fn knowledge_version(
    context: CalloutContext<'_>,
    name: &str,
    requirements: Option<&Need>,
) -> String {
    let current = context.generation.knowledge[name]
        .current()
        .version()
        .to_owned();
    match requirements {
        Some(requirements) => context
            .sidecar
            .fleet
            .version_for(requirements, name, &current),
        None => current,
    }
}

fn upstream_position(policy: &Policy, plan: &Plan<'_>) -> Option<usize> {
    let chosen = plan.upstream?;
    policy
        .upstreams
        .iter()
        .position(|upstream| upstream.name == chosen.name)
}

fn truncate(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TICKET_TEXT_BYTES)].to_owned()
}

/// Takes a slot at an agent for a client's request. For one that is only explained, says which
/// agent it would be.
async fn assign_agent(
    context: CalloutContext<'_>,
    requirements: Need,
    callout: &Callout,
) -> Result<Assignment, Refusal> {
    let pool = &context.sidecar.fleet;
    let policy = &context.generation.bundle.policy;
    let lease = match callout.lease {
        Some(lease) if context.effects == Effects::All => lease,
        _ => return pool.preview(&requirements, policy),
    };
    let permit = pool
        .acquire(requirements, callout.understanding.priority, lease)
        .await?;
    let assignment = permit.assignment(policy)?;
    permit.hand_over();
    Ok(assignment)
}

/// For a loop route that is only explained: where the loop's first turn would go.
fn first_turn_assignment(upstream: Option<usize>) -> Result<Assignment, Refusal> {
    let upstream =
        upstream.ok_or_else(|| Refusal::new(Cause::Unavailable, "the route has no upstream"))?;
    Ok(Assignment {
        agent: String::new(),
        upstream,
        window: None,
    })
}
