//! The classifier tiers that follow the filter's own.

use std::sync::Arc;

use signalbox_protocol::callout::{Callout, Skipped};
use signalbox_protocol::history::Turn;

use super::context::{CalloutContext, Effects};
use crate::asker::Asker;

/// Improves the callout's classification in place, and returns the tiers that could not be asked.
pub(super) async fn refine(context: CalloutContext<'_>, callout: &mut Callout) -> Vec<Skipped> {
    let CalloutContext {
        sidecar,
        generation,
        effects,
        ..
    } = context;
    let Callout {
        caller,
        turns,
        understanding,
        ..
    } = callout;
    // The callout lists turns newest first, and the classifier takes them oldest first.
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

    let refiner = &generation.compiled.refiner;
    let mut skipped = Vec::new();
    if refiner.would_reconsider(understanding) {
        let generation = Arc::clone(generation);
        let first = understanding.clone();
        let second = sidecar
            .compute(move || generation.compiled.refiner.reconsider(first))
            .await;
        match second {
            Ok(Some(second)) => *understanding = second,
            Ok(None) | Err(_) => skipped.push(Skipped::Intent),
        }
    }
    skipped.extend(refiner.consult(understanding, text, &history, &asker).await);
    skipped
}
