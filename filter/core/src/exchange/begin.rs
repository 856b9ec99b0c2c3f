//! Reads, guards and classifies a request, and finds the routes that it could take.

use std::collections::BTreeMap;
use std::sync::Arc;

use signalbox_protocol::callout::{Candidates, Verdict};
use signalbox_protocol::policy::Target;
use signalbox_protocol::refusal::Refusal;
use signalbox_protocol::understand::Understanding;
use signalbox_wire::conversation::{Conversation, ReadError};
use signalbox_wire::json::{Document, JsonError};

use super::{Exchange, Forward, Proxy, Step};
use crate::encoding::decompress;
use crate::route::{Plan, RequestFacts};

impl Exchange {
    pub(super) fn try_begin(&mut self, proxy: &Proxy, body: Vec<u8>) -> Result<Step, Refusal> {
        self.admit(body.len())?;
        let bundle = Arc::clone(&self.bundle);
        let body = self.decompressed(body)?;
        let document = match Document::parse(&body, bundle.policy.limits.max_json_depth) {
            Ok(document) => document,
            Err(error) => return self.pass_or_refuse(error.into()),
        };
        let conversation = match Conversation::read(&document, self.record.api) {
            Ok(conversation) => conversation,
            Err(error) => return self.pass_or_refuse(error),
        };
        bundle.guard.check(&conversation)?;

        let (question, history) = conversation.question();
        let mut understanding = bundle.understand(&question, &history);
        self.candidates = self.find_candidates(proxy, &conversation);
        let plan = Plan::choose(&bundle.policy, &self.candidates, &understanding);
        let may_search = self
            .possible_targets(&plan, &understanding)
            .any(Target::needs_sidecar);
        if may_search || self.is_explained {
            bundle.complete(&mut understanding, &history);
        }
        let Some(timeout_ms) = self.callout_timeout_ms(&plan, &understanding)? else {
            return self.conclude(proxy, &conversation, understanding, Verdict::Proceed(None));
        };

        let mut callout = self.callout(&understanding, &question, &history);
        let agent_wait_ms = self.offer_delegation(&mut callout, &plan, &body);
        self.record_route(&plan, understanding);
        self.waiting_body = body;
        let timeout_ms = timeout_ms.saturating_add(agent_wait_ms);
        Ok(Step::Call(Box::new(callout), timeout_ms))
    }

    /// The settings of the routes that could forward the request once the sidecar has had its say.
    pub(super) fn possible_targets(
        &self,
        plan: &Plan<'_>,
        understanding: &Understanding,
    ) -> impl Iterator<Item = &Target> {
        let chosen = plan.route.map(|(position, _)| position);
        let may_change = understanding.wants_sidecar;
        let positions = self.candidates.routes.iter().copied();
        positions
            .filter(move |&position| may_change || chosen == Some(position))
            .filter_map(|position| self.bundle.policy.routes.get(position)?.target())
    }

    fn decompressed(&self, body: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        let encodings: Vec<_> = self
            .headers
            .all("content-encoding")
            .map(String::from_utf8_lossy)
            .collect();
        let limit = self.bundle.policy.limits.max_body_bytes;
        Ok(decompress(&encodings.join(","), &body, limit)?.unwrap_or(body))
    }

    /// For a body that cannot be read. The policy may pass on one that is merely not a chat.
    fn pass_or_refuse(&self, error: ReadError) -> Result<Step, Refusal> {
        let is_unparsable = matches!(
            error,
            ReadError::Json(JsonError::Syntax(_) | JsonError::Encoding) | ReadError::Shape(_)
        );
        if is_unparsable && self.bundle.policy.limits.pass_unparsable {
            return Ok(Step::Forward(Forward::default()));
        }
        Err(error.into())
    }

    fn find_candidates(&self, proxy: &Proxy, conversation: &Conversation<'_>) -> Candidates {
        let policy = &self.bundle.policy;
        let original_upstream = proxy.original_upstream(policy, &self.headers);
        let model = conversation.model.and_then(|model| model.string());
        let facts = RequestFacts::new(
            &self.headers,
            &self.caller,
            model.as_deref().unwrap_or_default(),
        );
        // Routes that share an upstream share its count.
        let mut counts = BTreeMap::new();
        let routes = facts.eligible_routes(policy, |upstream| {
            *counts
                .entry(upstream)
                .or_insert_with(|| self.input_tokens(conversation, upstream.or(original_upstream)))
        });
        Candidates {
            routes,
            home: original_upstream,
            stateful: conversation.stateful,
        }
    }

    /// The tokens that the upstream at `position` would read.
    fn input_tokens(&self, conversation: &Conversation<'_>, position: Option<usize>) -> usize {
        let upstream = position.and_then(|position| self.bundle.policy.upstreams.get(position));
        let window = upstream.and_then(|upstream| upstream.window);
        let counter = self.bundle.counter(upstream);
        counter.conversation(conversation, window).tokens
    }
}
