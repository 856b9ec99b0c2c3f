//! Chooses an agent for a request, or admits it to the tool loop.

use signalbox_agent::{Need, Ticket, Tickets};
use signalbox_core::route::Plan;
use signalbox_protocol::callout::{Assignment, Callout, Verdict};
use signalbox_protocol::policy::{Carrier, Target};
use signalbox_protocol::refusal::{Cause, Refusal};

use super::{Effects, Search};
use crate::sidecar::{Generation, Sidecar};

/// A ticket is a header, so the texts in it are cut to this.
const MAX_TEXT_BYTES: usize = 2_000;

/// Signs and checks tickets with the present config's keys, so that a key that is taken out stops
/// working at once.
pub fn tickets(sidecar: &Sidecar) -> Result<Tickets, Refusal> {
    Tickets::new(&sidecar.current().project.config.tickets, &sidecar.token).map_err(|error| {
        Refusal::new(
            Cause::Unavailable,
            format!("a key of `tickets` is missing: {error}"),
        )
    })
}

/// The verdict for the route at `position`, which Envoy does not carry out alone.
pub(super) async fn decide(
    sidecar: &Sidecar,
    generation: &Generation,
    (position, target): (usize, &Target),
    plan: &Plan<'_>,
    callout: &Callout,
    effects: Effects,
) -> Result<Verdict, Refusal> {
    let (policy, route) = (
        &generation.bundle.policy,
        &generation.project.config.routes[position],
    );
    let Callout {
        caller,
        understanding,
        ..
    } = callout;
    let need = route
        .capability
        .as_deref()
        .map(|capability| Need::new(capability, policy, caller));
    let kb_version = target.knowledge.as_ref().map(|name| {
        let current = generation.knowledge[name].current().version().to_owned();
        need.as_ref()
            .map(|need| sidecar.fleet.version_for(need, name, &current))
            .unwrap_or(current)
    });
    let upstream = policy
        .upstreams
        .iter()
        .position(|it| plan.upstream.is_some_and(|chosen| chosen.name == it.name));
    if target.carrier == Carrier::Loop && effects == Effects::All {
        let start = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        let captures = understanding.captures.iter().filter(|_| route.memory);
        let ticket = Ticket {
            bundle: callout.bundle.clone(),
            route: position,
            upstream: upstream.filter(|_| need.is_none()),
            home: callout.candidates.home,
            model: plan.model.map(str::to_owned),
            api: callout.api,
            caller: caller.clone(),
            kb_version: kb_version.clone(),
            digest: callout.digest.clone().unwrap_or_default(),
            query: start(&understanding.search_text()),
            intent: understanding.intent.clone(),
            entropy: understanding.entropy,
            priority: understanding.priority,
            captures: captures
                .map(|(name, text)| (name.clone(), start(text)))
                .collect(),
        };
        return Ok(Verdict::Loop {
            ticket: tickets(sidecar)?.sign(&ticket, signalbox_agent::now()),
            kb_version,
        });
    }

    let search = Search {
        version: kb_version.as_deref(),
        ..Search::of(position, understanding, caller)
    };
    let grounding = search.for_route(sidecar, generation, target).await?;
    let Some(mut need) = need else {
        // Only explained: what the loop's first turn would send, apart from its tools.
        let upstream = upstream
            .ok_or_else(|| Refusal::new(Cause::Unavailable, "the route has no upstream"))?;
        return Ok(Verdict::Assign(
            Assignment {
                agent: String::new(),
                upstream,
                window: None,
            },
            grounding,
        ));
    };
    need.knowledge = target.knowledge.clone().zip(kb_version);
    let Some(lease) = callout.lease.filter(|_| effects == Effects::All) else {
        return Ok(Verdict::Assign(
            sidecar.fleet.preview(&need, policy)?,
            grounding,
        ));
    };
    let slot = sidecar
        .fleet
        .acquire(need, understanding.priority, lease)
        .await?;
    let assignment = slot.assignment(policy)?;
    slot.hand_over();
    Ok(Verdict::Assign(assignment, grounding))
}
