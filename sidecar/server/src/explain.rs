//! Takes one request through the filter's own code and the callout, in process, and reports every
//! decision.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use signalbox_core::exchange::{Exchange, Proxy, Step};
use signalbox_core::head::Head;
use signalbox_protocol::callout::{Caller, Passage, Skipped, Verdict};
use signalbox_protocol::plugin::Role;
use signalbox_protocol::policy::{Api, Window};
use signalbox_protocol::report::Trimmed;
use signalbox_protocol::understand::{Complexity, Language, Priority, Score, Tier};
use signalbox_wire::conversation::Conversation;
use signalbox_wire::json::Document;

use crate::callout::{self, Effects};
use crate::sidecar::{Generation, Sidecar};

/// A request to explain.
pub struct Probe {
    /// The API that the body is written for.
    pub api: Api,
    /// The body, as a client would send it.
    pub body: Vec<u8>,
    /// Who sends it.
    pub caller: Caller,
    /// `host` and `:path` stand for the request's own.
    pub headers: Vec<(String, String)>,
}

impl Probe {
    /// A chat in which `history` alternates from the user to the assistant.
    pub fn chat(history: &[String], text: &str, model: Option<&str>) -> Self {
        let turns = ["user", "assistant"]
            .into_iter()
            .cycle()
            .zip(history.iter().map(String::as_str))
            .chain([("user", text)]);
        let messages: Vec<_> = turns
            .map(|(role, content)| json!({"role": role, "content": content}))
            .collect();
        Self::body(
            Some(Api::Chat),
            json!({"model": model.unwrap_or("auto"), "messages": messages})
                .to_string()
                .into_bytes(),
        )
    }

    /// A request body. With no `api`, its keys tell which it is for.
    pub fn body(api: Option<Api>, body: Vec<u8>) -> Self {
        let guess = || match Document::parse(&body, 512)
            .ok()?
            .root()
            .fields(["messages", "input", "system"])
            .ok()?
        {
            [None, Some(_), _] => Some(Api::Responses),
            [_, _, Some(_)] => Some(Api::Messages),
            _ => None,
        };
        Self {
            api: api.or_else(guess).unwrap_or_default(),
            body,
            caller: Caller::default(),
            headers: Vec::new(),
        }
    }

    fn head(&self) -> Head {
        let usual = [
            (":method", "POST".to_owned()),
            (":path", format!("/v1{}", self.api.endpoint())),
        ];
        let given = self
            .headers
            .iter()
            .map(|(name, value)| match name.to_ascii_lowercase() {
                name if name == "host" => (":authority".to_owned(), value.clone()),
                name => (name, value.clone()),
            });
        Head(
            given
                .chain(usual.map(|(name, value)| (name.to_owned(), value)))
                .map(|(name, value)| (name, value.into_bytes()))
                .collect(),
        )
    }
}

/// Every decision that was made about one request.
#[derive(Default, Serialize)]
pub struct Explanation {
    /// The newest user message, as rewritten.
    pub query: Option<String>,
    /// That message's intent.
    pub intent: Option<String>,
    /// How it was classified.
    #[serde(flatten)]
    pub signals: Option<Signals>,
    /// The name of the route that matched.
    pub route: Option<String>,
    /// The name of the upstream that was chosen.
    pub upstream: Option<String>,
    /// The version of the knowledge base that was searched.
    pub kb_version: Option<String>,
    /// Those that were injected.
    pub passages: Vec<Passage>,
    /// The size of what the upstream gets.
    pub tokens: Option<Tokens>,
    /// What was cut to fit its window.
    pub trimmed: Option<Trimmed>,
    /// The steps that the request went without.
    pub degraded: Vec<Skipped>,
    /// What the upstream gets.
    pub body: Option<Value>,
    /// Present when Signalbox answers the client itself.
    pub status: Option<u16>,
    /// The text of that answer.
    pub reply: Option<String>,
    /// The message of that answer, if it is an error.
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct Signals {
    pub tier: Tier,
    pub confidence: f32,
    pub scores: Vec<Score>,
    pub captures: BTreeMap<String, String>,
    pub complexity: Complexity,
    pub priority: Priority,
    pub language: Language,
}

/// The count of what the upstream gets.
#[derive(Serialize)]
pub struct Tokens {
    pub input: usize,
    pub exact: bool,
    pub reply_reserve: Option<usize>,
    pub window: Option<usize>,
}

/// Decides `probe` as the filter and the sidecar would, and calls no upstream for its answer.
pub async fn explain(sidecar: &Sidecar, probe: Probe, effects: Effects) -> Explanation {
    let generation = sidecar.current();
    let proxy = stand_in_proxy(&generation);
    let mut exchange = Exchange::new(
        generation.bundle.clone(),
        probe.api,
        probe.head(),
        probe.caller,
        0,
    )
    .explained();
    let mut explanation = Explanation::default();
    let (mut step, mut agents_window) = (exchange.begin(&proxy, probe.body.clone()), None);
    if let Step::Call(question, _) = step {
        let decision = callout::decide(sidecar, &generation, *question, None, effects).await;
        if let Verdict::Assign(assignment, _) = &decision.verdict {
            agents_window = assignment.window;
        }
        match &decision.verdict {
            Verdict::Proceed(Some(grounding)) | Verdict::Assign(_, Some(grounding)) => {
                explanation.passages.clone_from(&grounding.passages)
            }
            Verdict::Say(text) | Verdict::Show(text, _) => explanation.reply = Some(text.clone()),
            _ => {}
        }
        step = exchange.resume(&proxy, Some(decision));
    }
    match step {
        Step::Forward(forward) => {
            let body = forward.body.map_or(probe.body, String::into_bytes);
            explanation.tokens = count(
                &generation,
                exchange.record.upstream.as_deref(),
                agents_window,
                probe.api,
                &body,
            );
            explanation.body = serde_json::from_slice(&body).ok();
        }
        Step::Reply(reply) => {
            let body: Value = serde_json::from_str(&reply.body).unwrap_or_default();
            explanation.status = Some(reply.status);
            explanation.error = body["error"]["message"].as_str().map(str::to_owned);
            explanation.reply = explanation
                .reply
                .or(body["choices"][0]["message"]["content"]
                    .as_str()
                    .map(str::to_owned));
        }
        Step::Call(..) => unreachable!("an exchange makes one callout at most"),
    }
    if let Some(it) = exchange.understanding().cloned() {
        (explanation.query, explanation.intent) = (Some(it.query), Some(it.intent));
        explanation.signals = Some(Signals {
            tier: it.tier,
            confidence: it.confidence,
            scores: it.scores,
            captures: it.captures,
            complexity: it.complexity,
            priority: it.priority,
            language: it.language,
        });
    }
    let record = exchange.record;
    explanation.passages.truncate(record.sources.len());
    Explanation {
        route: record.route,
        upstream: record.upstream,
        kb_version: record.kb_version,
        trimmed: record.trimmed,
        degraded: record.degraded,
        ..explanation
    }
}

/// The Envoy that `up` would run. It has stand-ins for keys, so that none is needed here and none
/// can be shown.
fn stand_in_proxy(generation: &Generation) -> Proxy {
    let project = &generation.project;
    let variables = project
        .policy
        .upstreams
        .iter()
        .filter_map(|upstream| upstream.key_variable.clone());
    Proxy {
        settings: signalbox_deploy::render::envoy::plugin_config(project, Role::Single),
        environment: variables.map(|name| (name, "-".to_owned())).collect(),
    }
}

fn count(
    generation: &Generation,
    upstream: Option<&str>,
    window: Option<Window>,
    api: Api,
    body: &[u8],
) -> Option<Tokens> {
    let upstream = generation
        .bundle
        .policy
        .upstreams
        .iter()
        .find(|candidate| Some(candidate.name.as_str()) == upstream);
    let window = window.or(upstream.and_then(|upstream| upstream.window));
    let document = Document::parse(body, generation.bundle.policy.limits.max_json_depth).ok()?;
    let conversation = Conversation::read(&document, api).ok()?;
    let count = generation
        .bundle
        .counter(upstream)
        .conversation(&conversation, window);
    Some(Tokens {
        input: count.tokens,
        exact: count.exact,
        reply_reserve: conversation
            .max_reply_tokens
            .or(window.map(|window| window.reply_reserve)),
        window: window.map(|window| window.size),
    })
}
