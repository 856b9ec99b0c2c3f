//! How a loop ends: what is kept, what the client is told, and what the tenant is charged.

use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use signalbox_protocol::callout::Skipped;
use signalbox_protocol::headers;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_wire::reply::Reply;

use super::{Run, Stop};
use crate::wire::Turn;

const NOT_IN_A_LIST: &AsciiSet = &CONTROLS.add(b',').add(b'%').add(b' ');

impl Run {
    /// Caches and remembers a finished answer.
    pub(super) async fn keep(&mut self, question: &str, turn: &Turn, passages: usize) {
        if turn.is_finished {
            self.store_in_cache(turn, passages).await;
        }
        if let Some(thread) = self.job.thread().filter(|_| turn.calls.is_empty()) {
            thread
                .remember(question, &turn.text, &self.job.ticket.captures)
                .await;
        }
    }

    pub(super) async fn stop(&mut self, stop: Stop) -> &'static str {
        let route = Arc::clone(&self.job.route);
        // A fixed apology would hide that something was changed.
        let may_apologise =
            !matches!(stop, Stop::Refused(_)) && !self.has_written && !self.client.is_mid_turn();
        if let Some(text) = route.fallback_reply.as_ref().filter(|_| may_apologise) {
            self.client.say(text, self.usage.take()).await;
            return "fallback";
        }
        let no_answer =
            |why: String| Reply::refusal(self.job.ticket.api, &Refusal::new(Cause::NoAnswer, why));
        let written = "a tool that writes has run, so do not repeat the request";
        let reply = match stop {
            Stop::GaveUp(why) if self.has_written => no_answer(format!("{why}; {written}")),
            Stop::GaveUp(why) => no_answer(why),
            Stop::Outage(reply) | Stop::Refused(reply) if self.has_written => no_answer(format!(
                "the loop ended with status {}; {written}",
                reply.status
            )),
            Stop::Outage(reply) | Stop::Refused(reply) => reply,
        };
        self.client.fail(reply).await;
        "failed"
    }

    /// The value of `x-signalbox-sources` when the model was shown this many passages.
    pub(super) fn sources(&self, passages: usize) -> String {
        let shown = self
            .grounding
            .iter()
            .flat_map(|grounding| &grounding.passages)
            .take(passages);
        shown
            .map(|it| utf8_percent_encode(&it.chunk_id, NOT_IN_A_LIST).to_string())
            .collect::<Vec<_>>()
            .join(",")
    }

    /// The headers that the filter would have given the client, had it prepared the request.
    pub(super) fn notes(
        &self,
        passages: usize,
        dropped: Option<usize>,
    ) -> Vec<(&'static str, String)> {
        let is_crowded_out = passages == 0
            && self
                .grounding
                .as_ref()
                .is_some_and(|it| !it.passages.is_empty());
        let notes = [
            (
                headers::SOURCES,
                Some(self.sources(passages)).filter(|sources| !sources.is_empty()),
            ),
            (
                headers::TRIMMED,
                dropped.map(|messages| messages.to_string()),
            ),
            (
                headers::DEGRADED,
                (self.is_degraded || is_crowded_out)
                    .then(|| Skipped::Knowledge.as_str().to_owned()),
            ),
        ];
        notes
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect()
    }
}

/// A loop that failed, or whose client left, has not reported its usage.
impl Drop for Run {
    fn drop(&mut self) {
        if !self.usage.is_null() {
            self.job.host.charge(self.tokens);
        }
    }
}
