//! Finishes deciding a request that the filter could not settle alone.

mod delegate;
pub mod limits;
mod tool;

use std::sync::Arc;

use signalbox_core::route::{Grants, Plan};
use signalbox_knowledge::Query;
use signalbox_protocol::callout::{
    Caller, Callout, Decision, Grounding, Passage, Skipped, Verdict,
};
use signalbox_protocol::history::Turn;
use signalbox_protocol::policy::{Action, Carrier, Target};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::report::Settlement;
use signalbox_protocol::understand::Understanding;

pub use self::delegate::tickets;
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
    let mut decision = Decision {
        understanding: None,
        degraded: Vec::new(),
        verdict: Verdict::Proceed(None),
    };
    let policy = &generation.bundle.policy;
    let verdict = async {
        settle(sidecar, std::mem::take(&mut callout.settlement)).await;
        let grants = Grants::of(policy, callout.caller.tenant.as_deref())?;
        if effects == Effects::All {
            limits::admit(&sidecar.state, &callout.caller, grants).await?;
        }
        if callout.understanding.wants_sidecar {
            decision.degraded = refine(sidecar, generation, &mut callout, effects).await;
            decision.understanding = Some(callout.understanding.clone());
        }
        let plan = Plan::choose(policy, &callout.candidates, &callout.understanding);
        plan.authorize(grants)?;
        match plan
            .route
            .map(|(position, route)| (position, &route.action))
        {
            Some((_, Action::Tool { name, .. })) if effects == Effects::None => Ok(Verdict::Say(
                format!("(the answer of the tool `{name}`, which was not called)"),
            )),
            Some((position, Action::Tool { name, .. })) => {
                let caller = tool_caller(&callout.caller, grants, traceparent);
                tool::answer(
                    sidecar,
                    generation,
                    position,
                    name,
                    &callout,
                    &caller,
                    &mut decision.degraded,
                )
                .await
            }
            Some((position, Action::Forward(target))) if target.carrier != Carrier::Envoy => {
                delegate::decide(
                    sidecar,
                    generation,
                    (position, target),
                    &plan,
                    &callout,
                    effects,
                )
                .await
            }
            Some((position, Action::Forward(target))) => {
                let search = Search::of(position, &callout.understanding, &callout.caller);
                search
                    .for_route(sidecar, generation, target)
                    .await
                    .map(Verdict::Proceed)
            }
            _ => Ok(Verdict::Proceed(None)),
        }
    };
    let verdict = verdict.await.unwrap_or_else(Verdict::Refuse);
    Decision {
        verdict,
        ..decision
    }
}

async fn refine(
    sidecar: &Sidecar,
    generation: &Arc<Generation>,
    callout: &mut Callout,
    effects: Effects,
) -> Vec<Skipped> {
    let Callout {
        caller,
        turns,
        understanding,
        ..
    } = callout;
    let text = turns.first().map_or_default(|newest| newest.text.as_str());
    let history: Vec<_> = turns
        .iter()
        .skip(1)
        .rev()
        .map(|turn| Turn {
            from_user: turn.from_user,
            text: turn.text.as_str().into(),
        })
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
        match sidecar
            .compute(move || generation.compiled.refiner.reconsider(first))
            .await
        {
            Ok(Some(second)) => *understanding = second,
            _ => skipped.push(Skipped::Intent),
        }
    }
    skipped.extend(
        generation
            .compiled
            .refiner
            .consult(understanding, text, &history, &asker)
            .await,
    );
    skipped
}

/// Takes what finished requests owe.
pub async fn settle(sidecar: &Sidecar, Settlement { tokens, releases }: Settlement) {
    sidecar.fleet.release(releases).await;
    limits::settle(&sidecar.state, tokens).await;
}

/// A search for the passages of one route.
pub struct Search<'s> {
    pub route: usize,
    pub query: String,
    pub entropy: f32,
    pub caller: &'s Caller,
    /// The default is the one that serves.
    pub version: Option<&'s str>,
}

impl<'s> Search<'s> {
    fn of(route: usize, understanding: &'s Understanding, caller: &'s Caller) -> Self {
        Self {
            route,
            query: understanding.search_text(),
            entropy: understanding.entropy,
            caller,
            version: None,
        }
    }

    /// `None` when the route has no knowledge, or may go on without it.
    async fn for_route(
        &self,
        sidecar: &Sidecar,
        generation: &Generation,
        target: &Target,
    ) -> Result<Option<Grounding>, Refusal> {
        if target.knowledge.is_none() {
            return Ok(None);
        }
        self.run(sidecar, generation)
            .await
            .map(Some)
            .or_else(|why| {
                if target.knowledge_optional {
                    Ok(None)
                } else {
                    Err(why)
                }
            })
    }

    /// The passages, all from one version of the route's knowledge base.
    #[tracing::instrument(name = "retrieval", level = "debug", skip_all)]
    pub async fn run(
        &self,
        sidecar: &Sidecar,
        generation: &Generation,
    ) -> Result<Grounding, Refusal> {
        let route = &generation.project.config.routes[self.route];
        let name = route.knowledge.as_deref().unwrap_or_default();
        let (base, wanted) = (
            Arc::clone(&generation.knowledge[name]),
            self.version.map(str::to_owned),
        );
        let (options, tenant) = (
            route.retrieval.clone().unwrap_or_default(),
            self.caller.tenant.clone(),
        );
        let (text, intent_entropy) = (self.query.clone(), self.entropy);
        let search = move || {
            let snapshot =
                wanted.map_or_else(|| Some(base.current()), |version| base.at(&version))?;
            let query = Query {
                text: &text,
                options: &options,
                tenant: tenant.as_deref(),
                intent_entropy,
            };
            Some((snapshot.version().to_owned(), snapshot.passages(&query)))
        };
        let unavailable = |why: &str| {
            Refusal::new(
                Cause::Unavailable,
                format!("the knowledge base `{name}` {why}"),
            )
        };
        let gone = || unavailable("no longer keeps the version that the route's agents are on");
        let (version, hits) = sidecar.compute(search).await?.ok_or_else(gone)?;
        let hits = hits.map_err(|error| {
            tracing::error!("searching `{name}` failed: {error}");
            unavailable("cannot be searched")
        })?;
        let passages = hits.into_iter().map(|hit| {
            // A chunk's own text lacks the headings above it, which often name its subject.
            let text = if hit.title.is_empty() {
                hit.text
            } else {
                format!("{}\n{}", hit.title, hit.text)
            };
            Passage {
                chunk_id: hit.chunk_id,
                source: hit.doc_id,
                text,
            }
        });
        Ok(Grounding {
            version,
            passages: passages.collect(),
        })
    }
}
