//! Acts on the sidecar's verdict and on the route, once the intent is final.

use std::sync::Arc;

use signalbox_protocol::callout::Verdict;
use signalbox_protocol::policy::{Action, Carrier};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::understand::Understanding;
use signalbox_wire::conversation::Conversation;
use signalbox_wire::reply::Answer;

use super::{Exchange, Proxy, Step};
use crate::route::Plan;

impl Exchange {
    pub(super) fn conclude(
        &mut self,
        proxy: &Proxy,
        conversation: &Conversation<'_>,
        understanding: Understanding,
        verdict: Verdict,
    ) -> Result<Step, Refusal> {
        let bundle = Arc::clone(&self.bundle);
        let plan = Plan::choose(&bundle.policy, &self.candidates, &understanding);
        self.record_route(&plan, understanding);
        let (assignment, grounding) = match verdict {
            Verdict::Refuse(refusal) => return Err(refusal),
            Verdict::Say(text) => return Ok(self.answer(conversation, &text, None)),
            Verdict::Show(text, data) => return Ok(self.answer(conversation, &text, Some(&data))),
            Verdict::Loop { ticket, kb_version } => {
                let forward = self.enter_loop(proxy, conversation, &plan, ticket, kb_version)?;
                return Ok(Step::Forward(forward));
            }
            Verdict::Assign(assignment, grounding) => (Some(assignment), grounding),
            Verdict::Proceed(grounding) => (None, grounding),
        };
        plan.authorize(self.grants()?)?;
        match plan.action() {
            Some(Action::Refuse(message)) => Err(Refusal::new(Cause::Denied, message)),
            Some(Action::Say(text)) => Ok(self.answer(conversation, text, None)),
            Some(Action::Tool { name, .. }) => Err(unanswered_tool_call(name)),
            Some(Action::Forward(target)) if target.carrier != Carrier::Envoy => self
                .forward_to_agent(proxy, conversation, &plan, assignment, grounding)
                .map(Step::Forward),
            Some(Action::Forward(_)) | None => self
                .forward(proxy, conversation, &plan, grounding)
                .map(Step::Forward),
        }
    }

    /// Keeps `understanding`, and records its intent and the route that it leads to.
    pub(super) fn record_route(&mut self, plan: &Plan<'_>, understanding: Understanding) {
        self.record.intent = Some((
            understanding.intent.clone(),
            understanding.tier,
            understanding.confidence,
        ));
        self.record.route = plan.route.map(|(_, route)| route.name.clone());
        self.understanding = Some(understanding);
    }

    /// Answers with `text` as a model would, and with any JSON `data` beside it.
    fn answer(&self, conversation: &Conversation<'_>, text: &str, data: Option<&str>) -> Step {
        let model = conversation.model.and_then(|model| model.string());
        let answer = Answer {
            api: conversation.api,
            stream: conversation.stream,
            model: model.as_deref().unwrap_or("signalbox"),
            text,
            created: self.arrived_at,
        };
        Step::Reply(answer.reply_with(data))
    }
}

/// The call may have been made, so the client is not told to repeat it.
fn unanswered_tool_call(name: &str) -> Refusal {
    Refusal {
        cause: Cause::Unavailable,
        message: format!("the sidecar gave no answer for the tool `{name}`"),
        retry_after: None,
    }
}
