//! Finishes deciding a request that the filter could not settle alone.

pub mod limits;
mod tool;

use std::sync::Arc;

use signalbox_core::route::{Grants, Plan};
use signalbox_core::understand::Turn;
use signalbox_knowledge::Query;
use signalbox_protocol::callout::{Caller, Callout, Decision, Grounding, Passage, Skipped, Verdict};
use signalbox_protocol::policy::{Action, Target};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::understand::Understanding;

pub use self::tool::tool_caller;
use crate::models::Asker;
use crate::sidecar::{Generation, Sidecar};

/// What deciding a request may do beyond reading.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effects {
    /// Nothing: no tool or model is called, and no limit is spent.
    None,
    /// Tools and models are called, but no limit is spent.
    Calls,
    /// Everything, as for a client's request.
    All,
}

pub async fn decide(
    sidecar: &Sidecar,
    generation: &Arc<Generation>,
    mut callout: Callout,
    traceparent: Option<&str>,
    effects: Effects,
) -> Decision {
    let mut decision = Decision { understanding: None, degraded: Vec::new(), verdict: Verdict::Proceed(None) };
    let policy = &generation.bundle.policy;
    let verdict = async {
        let grants = Grants::of(policy, callout.caller.tenant.as_deref())?;
        if effects == Effects::All {
            limits::settle(&sidecar.state, std::mem::take(&mut callout.settlement)).await;
            limits::admit(&sidecar.state, &callout.caller, grants).await?;
        }
        if callout.understanding.wants_sidecar {
            decision.degraded = refine(sidecar, generation, &mut callout, effects).await;
            decision.understanding = Some(callout.understanding.clone());
        }
        let plan = Plan::choose(policy, &callout.candidates, &callout.understanding);
        plan.authorize(grants)?;
        match plan.route.map(|(position, route)| (position, &route.action)) {
            Some((_, Action::Tool { name, .. })) if effects == Effects::None => {
                Ok(Verdict::Say(format!("(the answer of the tool `{name}`, which was not called)")))
            }
            Some((position, Action::Tool { name, .. })) => {
                let caller = tool_caller(&callout.caller, grants, traceparent);
                tool::answer(sidecar, generation, position, name, &callout.understanding.captures, &caller)
                    .await
                    .map(Verdict::Say)
            }
            Some((position, Action::Forward(Target { knowledge: Some(_), knowledge_optional, .. }))) => {
                match ground(sidecar, generation, position, &callout.understanding, &callout.caller).await {
                    Err(refusal) if !knowledge_optional => Err(refusal),
                    grounding => Ok(Verdict::Proceed(grounding.ok())),
                }
            }
            _ => Ok(Verdict::Proceed(None)),
        }
    };
    let verdict = verdict.await.unwrap_or_else(Verdict::Refuse);
    Decision { verdict, ..decision }
}

async fn refine(
    sidecar: &Sidecar,
    generation: &Arc<Generation>,
    callout: &mut Callout,
    effects: Effects,
) -> Vec<Skipped> {
    let Callout { caller, turns, understanding, .. } = callout;
    let text = turns.first().map_or("", |newest| &newest.text);
    let history: Vec<_> = turns
        .iter()
        .skip(1)
        .rev()
        .map(|turn| Turn { from_user: turn.from_user, text: turn.text.as_str().into() })
        .collect();
    let asker = Asker {
        sidecar,
        policy: &generation.bundle.policy,
        tenant: caller.tenant.as_deref(),
        may_call: effects != Effects::None,
    };
    let mut skipped = Vec::new();
    if generation.compiled.refiner.would_reconsider(understanding) {
        let (generation, first) = (Arc::clone(generation), understanding.clone());
        match sidecar.compute(move || generation.compiled.refiner.reconsider(first)).await {
            Ok(Some(second)) => *understanding = second,
            _ => skipped.push(Skipped::Intent),
        }
    }
    skipped.extend(generation.compiled.refiner.consult(understanding, text, &history, &asker).await);
    skipped
}

/// The passages for the route at `position`, all from one version of its knowledge base.
async fn ground(
    sidecar: &Sidecar,
    generation: &Generation,
    position: usize,
    understanding: &Understanding,
    caller: &Caller,
) -> Result<Grounding, Refusal> {
    let route = &generation.project.config.routes[position];
    let name = route.knowledge.as_deref().unwrap_or_default();
    let snapshot = generation.knowledge[name].current();
    let (options, tenant) = (route.retrieval.clone().unwrap_or_default(), caller.tenant.clone());
    let (text, intent_entropy) = (understanding.search_text(), understanding.entropy);
    let version = snapshot.version().to_owned();
    let search =
        move || snapshot.passages(&Query { text: &text, options: &options, tenant: tenant.as_deref(), intent_entropy });
    let hits = sidecar.compute(search).await?.map_err(|error| {
        tracing::error!("searching `{name}` failed: {error}");
        Refusal::new(Cause::Unavailable, format!("the knowledge base `{name}` cannot be searched"))
    })?;
    let passages = hits.into_iter().map(|hit| Passage { chunk_id: hit.chunk_id, source: hit.doc_id, text: hit.text });
    Ok(Grounding { version, passages: passages.collect() })
}
