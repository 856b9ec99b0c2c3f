//! The edits that send a request to its upstream.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use signalbox_protocol::callout::{Grounding, Skipped};
use signalbox_protocol::headers;
use signalbox_protocol::policy::{Api, Target, Upstream};
use signalbox_protocol::refusal::{Cause, Refusal};

use super::{Exchange, Proxy};
use crate::mask::Masker;
use crate::prepare::Recipe;
use crate::route::Plan;
use signalbox_wire::conversation::Conversation;
use signalbox_wire::json::Document;
use signalbox_wire::observe::rough_count;

const CREDENTIAL_PARAMETERS: [&str; 4] = ["key", "api_key", "api-key", "access_token"];

/// How a request is changed before Envoy routes it.
#[derive(Debug, Default)]
pub struct Forward {
    /// The new body, never compressed, or `None` when the original goes as it is.
    pub body: Option<String>,
    /// Changes to the headers, apart from `content-length`.
    pub headers: Vec<HeaderEdit>,
}

/// A header's new value, or `None` to remove it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeaderEdit(pub Cow<'static, str>, pub Option<String>);

/// Shows no value, since one may be a key.
impl std::fmt::Debug for HeaderEdit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} {}",
            if self.1.is_some() { "set" } else { "remove" },
            self.0
        )
    }
}

impl HeaderEdit {
    /// Sets the header `name`.
    pub fn set(name: &'static str, value: impl Into<String>) -> Self {
        Self(name.into(), Some(header_value(value.into())))
    }
}

/// A control character would split the header, or make Envoy refuse the host call.
pub(super) fn header_value(text: String) -> String {
    if text.bytes().any(|byte| byte.is_ascii_control()) {
        text.replace(|c: char| c.is_ascii_control(), " ")
    } else {
        text
    }
}

impl Exchange {
    pub(super) fn forward(
        &mut self,
        proxy: &Proxy,
        conversation: &Conversation<'_>,
        plan: &Plan<'_>,
        grounding: Option<Grounding>,
    ) -> Result<Forward, Refusal> {
        let target = plan.target();
        if let Some(Target {
            knowledge: Some(name),
            knowledge_optional,
            ..
        }) = target.filter(|_| grounding.is_none())
        {
            if !knowledge_optional {
                return Err(Refusal::new(
                    Cause::Unavailable,
                    format!("the knowledge base `{name}` cannot be reached"),
                ));
            }
            self.record.degraded.push(Skipped::Knowledge);
        }
        // A request that no route claims is passed on as it is, but its destination's masks still
        // hold.
        let routed = plan.upstream.filter(|_| target.is_some());
        let mut edits = routed.map_or(Ok(Vec::new()), |upstream| self.address(proxy, upstream))?;
        let recipe = Recipe {
            counter: self.bundle.counter(plan.upstream),
            window: routed.and_then(|upstream| upstream.window),
            overflow: target.map(|target| target.overflow).unwrap_or_default(),
            model: plan.model,
            prompt: target.and_then(|target| target.prompt.as_deref()),
            grounding: grounding.as_ref(),
        };
        let mut masker = plan.upstream.and_then(|upstream| {
            Masker::new(&upstream.mask, proxy.token(), self.caller.tenant.as_deref())
        });
        let prepared = recipe.apply(conversation, masker.as_mut())?;

        let sent = prepared
            .body
            .as_deref()
            .unwrap_or(conversation.document.text());
        let counted = self
            .is_metered()
            .then(|| count(&recipe, sent, conversation.api))
            .flatten();
        self.input_estimate = counted.unwrap_or(rough_count(sent.len()));
        self.record.upstream = plan.upstream.map(|upstream| upstream.name.clone());
        self.record.trimmed = prepared.trimmed;
        if let Some(Grounding { version, passages }) = grounding {
            if prepared.passages == 0 && !passages.is_empty() {
                self.record.degraded.push(Skipped::Knowledge);
            }
            self.record.kb_version = Some(version);
            self.record.sources = passages
                .into_iter()
                .take(prepared.passages)
                .map(|passage| passage.chunk_id)
                .collect();
        }

        let facts = [
            (
                headers::INTENT,
                self.understanding
                    .as_ref()
                    .map(|understanding| understanding.intent.as_str()),
            ),
            (
                headers::PRIORITY,
                self.understanding
                    .as_ref()
                    .map(|understanding| understanding.priority.as_str()),
            ),
            (headers::ROUTE, self.record.route.as_deref()),
            (
                headers::UPSTREAM,
                routed.map(|upstream| upstream.name.as_str()),
            ),
            (headers::KB_VERSION, self.record.kb_version.as_deref()),
        ];
        edits.extend(
            facts
                .into_iter()
                .filter_map(|(name, value)| Some(HeaderEdit::set(name, value?))),
        );
        // A compressed reply would hide its usage.
        edits.extend(self.removal("accept-encoding"));
        edits.extend(
            prepared
                .body
                .as_ref()
                .and_then(|_| self.removal("content-encoding")),
        );
        Ok(Forward {
            body: prepared.body,
            headers: edits,
        })
    }

    pub(super) fn removal(&self, name: &'static str) -> Option<HeaderEdit> {
        self.head
            .all(name)
            .next()
            .map(|_| HeaderEdit(name.into(), None))
    }

    /// The credential and path for `upstream`.
    fn address(&self, proxy: &Proxy, upstream: &Upstream) -> Result<Vec<HeaderEdit>, Refusal> {
        let mut edits = Vec::with_capacity(8);
        let key = proxy.key(upstream)?;
        let Some(address) = &upstream.address else {
            return Ok(edits);
        };
        let home = self
            .candidates
            .home
            .and_then(|home| self.bundle.policy.upstreams.get(home)?.address.as_ref());
        let stays_home = home.is_some_and(|home| home.origin == address.origin);
        let keeps_credentials = key.is_none() && (stays_home || upstream.forward_credentials);
        if !keeps_credentials {
            edits.extend(
                headers::CREDENTIALS
                    .into_iter()
                    .filter_map(|name| self.removal(name)),
            );
        }
        edits.extend(key.map(|key| match self.record.api {
            Api::Messages => HeaderEdit::set("x-api-key", key),
            Api::Chat | Api::Responses => HeaderEdit::set("authorization", format!("Bearer {key}")),
        }));

        // A key goes to the API's own endpoint, and not to whatever path the client put before it.
        let base = address.base_path.as_deref().or(key.map(|_| "/v1"));
        edits.extend(self.path(base, keeps_credentials));
        Ok(edits)
    }

    /// The path for the API's endpoint under `base`, or for the client's own, if that is a change.
    pub(super) fn path(&self, base: Option<&str>, keeps_credentials: bool) -> Option<HeaderEdit> {
        let original = self.head.text(":path").unwrap_or_default();
        let (path, query) = original.split_once('?').unwrap_or((&original, ""));
        let mut target = base.map_or_else(
            || path.to_owned(),
            |base| [base, self.record.api.endpoint()].concat(),
        );
        let is_credential = |pair: &str| {
            pair.split_once('=')
                .is_some_and(|(name, _)| CREDENTIAL_PARAMETERS.contains(&name))
        };
        let parameters = query
            .split('&')
            .filter(|pair| !pair.is_empty() && (keeps_credentials || !is_credential(pair)));
        target.extend(
            std::iter::once("?")
                .chain(std::iter::repeat("&"))
                .zip(parameters)
                .flat_map(<[_; 2]>::from),
        );
        (target != original).then(|| HeaderEdit::set(":path", target))
    }
}

fn count(recipe: &Recipe<'_>, body: &str, api: Api) -> Option<u64> {
    let document = Document::parse(body.as_bytes(), usize::MAX).ok()?;
    Some(
        recipe
            .counter
            .conversation(&Conversation::read(&document, api).ok()?, recipe.window)
            .tokens as u64,
    )
}
