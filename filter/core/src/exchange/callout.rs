//! Whether and what to ask the sidecar, and how to go on with or without its answer.

use std::mem;

use signalbox_protocol::callout::{Callout, Decision, RecentTurn, Skipped, Verdict};
use signalbox_protocol::headers;
use signalbox_protocol::history::History;
use signalbox_protocol::policy::{Action, Route, Target};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::report::Settlement;
use signalbox_protocol::understand::Understanding;
use signalbox_wire::conversation::{Conversation, ReadError};
use signalbox_wire::json::Document;

use super::{Exchange, Proxy, Step};
use crate::route::Plan;

/// How many earlier turns, and how much of each one's end, a later tier is shown.
const RECENT_TURNS: usize = 6;
const RECENT_TURN_BYTES: usize = 2_000;
const MAX_CHANNEL_BYTES: usize = 64;

impl Exchange {
    /// How long to wait for the sidecar, or `None` when it need not be asked.
    pub(super) fn callout_timeout_ms(
        &self,
        plan: &Plan<'_>,
        understanding: &Understanding,
    ) -> Result<Option<u64>, Refusal> {
        let policy = &self.bundle.policy;
        let base_ms = policy.limits.callout_timeout_ms;
        let grants = self.grants()?;
        if understanding.wants_sidecar {
            // A later tier may choose any route, and so any route's tool.
            let tool_ms = policy.routes.iter().filter_map(tool_timeout_ms).max();
            let extra_ms = policy.refinement_ms.saturating_add(tool_ms.unwrap_or(0));
            return Ok(Some(base_ms.saturating_add(extra_ms)));
        }
        plan.authorize(grants)?;
        if let Some(tool_ms) = plan.route.and_then(|(_, route)| tool_timeout_ms(route)) {
            return Ok(Some(base_ms.saturating_add(tool_ms)));
        }
        let has_limits = grants.0.is_some_and(|tenant| tenant.limits.is_some());
        let is_needed = has_limits || plan.target().is_some_and(Target::needs_sidecar);
        Ok(is_needed.then_some(base_ms))
    }

    pub(super) fn callout(
        &self,
        understanding: &Understanding,
        question: &str,
        history: &dyn History,
    ) -> Callout {
        let may_ask_llm = understanding.wants_sidecar && self.bundle.policy.refinement_ms > 0;
        let turns = if may_ask_llm {
            recent_turns(question, history)
        } else {
            Vec::new()
        };
        Callout {
            bundle: self.bundle.id.clone(),
            api: self.record.api,
            caller: self.caller.clone(),
            turns,
            understanding: understanding.clone(),
            candidates: self.candidates.clone(),
            settlement: Settlement::default(),
            digest: None,
            lease: None,
            channel: self.headers.short_text(headers::CHANNEL, MAX_CHANNEL_BYTES),
        }
    }

    pub(super) fn try_resume(
        &mut self,
        proxy: &Proxy,
        decision: Option<Decision>,
    ) -> Result<Step, Refusal> {
        let body = mem::take(&mut self.waiting_body);
        let Some(local) = self.understanding.take() else {
            return Err(Refusal::new(Cause::Misconfigured, "no callout was made"));
        };
        let decision = match decision {
            Some(decision) => {
                if !matches!(decision.verdict, Verdict::Assign(..)) {
                    self.lease = None;
                }
                decision
            }
            // There is no telling whether a lease was granted, so it is kept, to be given back.
            None => self.decide_without_sidecar(&local)?,
        };
        self.record.degraded = decision.degraded;

        let max_depth = self.bundle.policy.limits.max_json_depth;
        let document = Document::parse(&body, max_depth).map_err(ReadError::from)?;
        let conversation = Conversation::read(&document, self.record.api)?;
        let understanding = decision.understanding.unwrap_or(local);
        self.conclude(proxy, &conversation, understanding, decision.verdict)
    }

    fn decide_without_sidecar(&self, understanding: &Understanding) -> Result<Decision, Refusal> {
        let mut degraded = Vec::new();
        if understanding.wants_sidecar {
            degraded.push(Skipped::Intent);
        }
        if let Some(limits) = self.rate_limits()? {
            if limits.strict {
                return Err(Refusal::new(
                    Cause::Unavailable,
                    "the sidecar cannot be reached to check this tenant's limits",
                ));
            }
            degraded.push(Skipped::Limits);
        }
        Ok(Decision {
            understanding: None,
            degraded,
            verdict: Verdict::Proceed(None),
        })
    }
}

fn tool_timeout_ms(route: &Route) -> Option<u64> {
    match route.action {
        Action::Tool { timeout_ms, .. } => Some(timeout_ms),
        _ => None,
    }
}

/// The question and the turns before it, newest first.
fn recent_turns(question: &str, history: &dyn History) -> Vec<RecentTurn> {
    let earlier = (0..RECENT_TURNS)
        .map_while(|back| history.turn(back))
        .map(|turn| end_of_turn(turn.from_user, &turn.text));
    std::iter::once(end_of_turn(true, question))
        .chain(earlier)
        .collect()
}

fn end_of_turn(from_user: bool, text: &str) -> RecentTurn {
    let start = text.ceil_char_boundary(text.len().saturating_sub(RECENT_TURN_BYTES));
    RecentTurn {
        from_user,
        text: text.get(start..).unwrap_or_default().to_owned(),
    }
}
