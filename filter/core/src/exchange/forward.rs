//! Sends a request to its upstream: the body, the credential, the path and Signalbox's headers.

use signalbox_protocol::callout::{Grounding, Skipped};
use signalbox_protocol::headers;
use signalbox_protocol::policy::{Address, Api, Target, Upstream};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_wire::conversation::Conversation;
use signalbox_wire::json::Document;
use signalbox_wire::observe::rough_count;

use super::{Exchange, Forward, HeaderEdit, Proxy};
use crate::mask::Masker;
use crate::prepare::Recipe;
use crate::route::Plan;

const CREDENTIAL_PARAMETERS: [&str; 4] = ["key", "api_key", "api-key", "access_token"];
/// Room for the edits of a typical routed request.
const USUAL_EDITS: usize = 8;

impl Exchange {
    pub(super) fn forward(
        &mut self,
        proxy: &Proxy,
        conversation: &Conversation<'_>,
        plan: &Plan<'_>,
        grounding: Option<Grounding>,
    ) -> Result<Forward, Refusal> {
        let target = plan.target();
        if let Some(target) = target
            && grounding.is_none()
        {
            self.go_without_passages(target)?;
        }
        // A request that no route claims is passed on as it is, but its destination's masks still
        // hold.
        let routed = plan.upstream.filter(|_| target.is_some());
        let mut edits = match routed {
            Some(upstream) => self.credential_and_path_edits(proxy, upstream)?,
            None => Vec::new(),
        };
        let recipe = Recipe {
            counter: self.bundle.counter(plan.upstream),
            window: routed.and_then(|upstream| upstream.window),
            overflow: target.map_or_default(|target| target.overflow),
            model: plan.model,
            prompt: target.and_then(|target| target.prompt.as_deref()),
            grounding: grounding.as_ref(),
        };
        let mut masker = plan.upstream.and_then(|upstream| {
            Masker::new(&upstream.mask, proxy.token(), self.caller.tenant.as_deref())
        });
        let prepared = recipe.apply(conversation, masker.as_mut())?;

        let original = conversation.document.text();
        let sent = prepared.body.as_deref().unwrap_or(original);
        self.input_estimate = self.estimate_input(&recipe, sent);
        self.record.upstream = plan.upstream.map(|upstream| upstream.name.clone());
        self.record.trimmed = prepared.trimmed;
        if let Some(grounding) = grounding {
            self.record_passages(grounding, prepared.passages);
        }

        self.add_decision_headers(&mut edits, routed);
        // A compressed reply would hide its usage.
        edits.extend(self.removal("accept-encoding"));
        if prepared.body.is_some() {
            edits.extend(self.removal("content-encoding"));
        }
        Ok(Forward {
            body: prepared.body,
            headers: edits,
        })
    }

    /// The edit that removes the header `name`, if the request has it.
    pub(super) fn removal(&self, name: &'static str) -> Option<HeaderEdit> {
        self.headers
            .contains(name)
            .then(|| HeaderEdit::remove(name))
    }

    /// The path for the API's endpoint under `base`, or for the client's own, if that is a change.
    pub(super) fn path_edit(
        &self,
        base: Option<&str>,
        keeps_credentials: bool,
    ) -> Option<HeaderEdit> {
        let original = self.headers.text(":path").unwrap_or_default();
        let (path, query) = original.split_once('?').unwrap_or((&original, ""));
        let mut target = match base {
            Some(base) => [base, self.record.api.endpoint()].concat(),
            None => path.to_owned(),
        };
        let mut separator = '?';
        for parameter in query.split('&') {
            if !parameter.is_empty() && (keeps_credentials || !is_credential(parameter)) {
                target.push(separator);
                target.push_str(parameter);
                separator = '&';
            }
        }
        (target != original).then(|| HeaderEdit::set(":path", target))
    }

    /// Refuses a route that must have passages, and marks one that would have liked them.
    fn go_without_passages(&mut self, target: &Target) -> Result<(), Refusal> {
        let Some(name) = &target.knowledge else {
            return Ok(());
        };
        if !target.knowledge_optional {
            let message = format!("the knowledge base `{name}` cannot be reached");
            return Err(Refusal::new(Cause::Unavailable, message));
        }
        self.record.degraded.push(Skipped::Knowledge);
        Ok(())
    }

    /// Records that the body holds the best `sent` passages of `grounding`.
    fn record_passages(&mut self, grounding: Grounding, sent: usize) {
        if sent == 0 && !grounding.passages.is_empty() {
            self.record.degraded.push(Skipped::Knowledge);
        }
        self.record.kb_version = Some(grounding.version);
        let passages = grounding.passages.into_iter().take(sent);
        self.record.sources = passages.map(|passage| passage.chunk_id).collect();
    }

    /// Counting parses the body again, so only a tenant that is charged pays for it.
    fn estimate_input(&self, recipe: &Recipe<'_>, body: &str) -> u64 {
        if self.is_metered()
            && let Ok(document) = Document::parse(body.as_bytes(), usize::MAX)
            && let Ok(conversation) = Conversation::read(&document, self.record.api)
        {
            let count = recipe.counter.conversation(&conversation, recipe.window);
            return count.tokens as u64;
        }
        rough_count(body.len())
    }

    /// Tells Envoy's router and the upstream what was decided.
    fn add_decision_headers(&self, edits: &mut Vec<HeaderEdit>, routed: Option<&Upstream>) {
        if let Some(understanding) = &self.understanding {
            let priority = understanding.priority.as_str();
            edits.push(HeaderEdit::set(headers::INTENT, &understanding.intent));
            edits.push(HeaderEdit::set(headers::PRIORITY, priority));
        }
        if let Some(route) = &self.record.route {
            edits.push(HeaderEdit::set(headers::ROUTE, route));
        }
        if let Some(upstream) = routed {
            edits.push(HeaderEdit::set(headers::UPSTREAM, &upstream.name));
        }
        if let Some(version) = &self.record.kb_version {
            edits.push(HeaderEdit::set(headers::KB_VERSION, version));
        }
    }

    fn credential_and_path_edits(
        &self,
        proxy: &Proxy,
        upstream: &Upstream,
    ) -> Result<Vec<HeaderEdit>, Refusal> {
        let mut edits = Vec::with_capacity(USUAL_EDITS);
        let key = proxy.key(upstream)?;
        let Some(address) = &upstream.address else {
            return Ok(edits);
        };
        let keeps_credentials =
            key.is_none() && (upstream.forward_credentials || self.was_addressed_to(address));
        if !keeps_credentials {
            for name in headers::CREDENTIALS {
                edits.extend(self.removal(name));
            }
        }
        let mut base = address.base_path.as_deref();
        if let Some(key) = key {
            edits.push(key_header(self.record.api, key));
            // A key goes to the API's own endpoint, and not to whatever path the client put before
            // it.
            base = base.or(Some("/v1"));
        }
        edits.extend(self.path_edit(base, keeps_credentials));
        Ok(edits)
    }

    /// Whether the request would reach the origin of `address` without Signalbox.
    fn was_addressed_to(&self, address: &Address) -> bool {
        let upstreams = &self.bundle.policy.upstreams;
        self.candidates
            .home
            .and_then(|position| upstreams.get(position)?.address.as_ref())
            .is_some_and(|original| original.origin == address.origin)
    }
}

fn key_header(api: Api, key: &str) -> HeaderEdit {
    match api {
        Api::Messages => HeaderEdit::set("x-api-key", key),
        Api::Chat | Api::Responses => HeaderEdit::set("authorization", format!("Bearer {key}")),
    }
}

fn is_credential(parameter: &str) -> bool {
    parameter
        .split_once('=')
        .is_some_and(|(name, _)| CREDENTIAL_PARAMETERS.contains(&name))
}
