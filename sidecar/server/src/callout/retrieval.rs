//! Finds the passages that ground a route's answer.

use std::sync::Arc;

use signalbox_knowledge::{Hit, Query};
use signalbox_protocol::callout::{Caller, Grounding, Passage};
use signalbox_protocol::policy::Target;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::understand::Understanding;

use crate::generation::Generation;
use crate::sidecar::Sidecar;

/// A search for the passages of one route.
pub struct Retrieval<'a> {
    /// The route's position in the config.
    pub route: usize,
    pub query: String,
    pub intent_entropy: f32,
    pub caller: &'a Caller,
    /// The version of the knowledge base. The default is the one that serves.
    pub version: Option<&'a str>,
}

impl<'a> Retrieval<'a> {
    pub(super) fn new(route: usize, understanding: &Understanding, caller: &'a Caller) -> Self {
        Self {
            route,
            query: understanding.search_text(),
            intent_entropy: understanding.entropy,
            caller,
            version: None,
        }
    }

    /// `None` when `target` has no knowledge, or the search failed and it may go on without.
    pub(super) async fn for_target(
        &self,
        sidecar: &Sidecar,
        generation: &Generation,
        target: &Target,
    ) -> Result<Option<Grounding>, Refusal> {
        if target.knowledge.is_none() {
            return Ok(None);
        }
        match self.run(sidecar, generation).await {
            Ok(grounding) => Ok(Some(grounding)),
            Err(refusal) if target.knowledge_optional => {
                tracing::debug!("going on without passages: {}", refusal.message);
                Ok(None)
            }
            Err(refusal) => Err(refusal),
        }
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
        let base = Arc::clone(&generation.knowledge[name]);
        let wanted_version = self.version.map(str::to_owned);
        let options = route.retrieval.clone().unwrap_or_default();
        let tenant = self.caller.tenant.clone();
        let text = self.query.clone();
        let intent_entropy = self.intent_entropy;
        let search = sidecar.compute(move || {
            let snapshot = match wanted_version {
                Some(version) => base.at(&version)?,
                None => base.current(),
            };
            let query = Query {
                text: &text,
                options: &options,
                tenant: tenant.as_deref(),
                intent_entropy,
            };
            Some((snapshot.version().to_owned(), snapshot.passages(&query)))
        });

        let Some((version, hits)) = search.await? else {
            let problem = "no longer keeps the version that the route's agents are on";
            return Err(unavailable(name, problem));
        };
        let hits = hits.map_err(|error| {
            tracing::error!("searching `{name}` failed: {error}");
            unavailable(name, "cannot be searched")
        })?;
        let passages = hits.into_iter().map(passage).collect();
        Ok(Grounding { version, passages })
    }
}

fn unavailable(base: &str, problem: &str) -> Refusal {
    Refusal::new(
        Cause::Unavailable,
        format!("the knowledge base `{base}` {problem}"),
    )
}

fn passage(hit: Hit) -> Passage {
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
}
