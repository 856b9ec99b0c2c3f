//! Takes one request through the filter's own code and the callout, in process, and reports every
//! decision.

mod explanation;
mod probe;

use serde_json::Value;
use signalbox_core::bundle::Bundle;
use signalbox_core::exchange::{Exchange, Proxy, Step};
use signalbox_deploy::render::envoy::plugin_config;
use signalbox_protocol::callout::Verdict;
use signalbox_protocol::plugin::Role;
use signalbox_protocol::policy::{Api, Window};
use signalbox_wire::conversation::Conversation;
use signalbox_wire::json::Document;
use signalbox_wire::reply::Reply;

pub use self::explanation::Explanation;
use self::explanation::TokenCount;
pub use self::probe::Probe;
use crate::callout::{self, CalloutContext, Effects};
use crate::generation::Generation;
use crate::sidecar::Sidecar;

/// Decides `probe` as the filter and the sidecar would, and calls no upstream for its answer.
pub async fn explain(sidecar: &Sidecar, probe: Probe, effects: Effects) -> Explanation {
    let generation = sidecar.current();
    let bundle = &generation.bundle;
    let proxy = simulated_proxy(&generation);
    let headers = probe.request_headers();
    let mut exchange =
        Exchange::new(bundle.clone(), probe.api, headers, probe.caller, 0).explained();
    let mut explanation = Explanation::default();
    let mut agent_window = None;

    let mut step = exchange.begin(&proxy, probe.body.clone());
    if let Step::Call(callout, _) = step {
        let context = CalloutContext {
            sidecar,
            generation: &generation,
            traceparent: None,
            effects,
        };
        let decision = callout::decide(context, *callout).await;
        if let Verdict::Assign(assignment, _) = &decision.verdict {
            agent_window = assignment.window;
        }
        note_verdict(&mut explanation, &decision.verdict);
        step = exchange.resume(&proxy, Some(decision));
    }
    match step {
        Step::Forward(forward) => {
            let body = forward.body.map_or(probe.body, String::into_bytes);
            let upstream = exchange.record.upstream.as_deref();
            explanation.tokens = count_tokens(bundle, upstream, agent_window, probe.api, &body);
            explanation.body = serde_json::from_slice(&body).ok();
        }
        Step::Reply(reply) => note_local_reply(&mut explanation, &reply),
        Step::Call(..) => unreachable!("an exchange makes one callout at most"),
    }

    if let Some(classification) = exchange.understanding() {
        explanation.set_classification(classification.clone());
    }
    let record = exchange.record;
    // Trimming may have dropped the last passages.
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

/// The Envoy that `up` would run. Its keys are dummies, so that none is needed here and none can be
/// shown.
fn simulated_proxy(generation: &Generation) -> Proxy {
    let project = &generation.project;
    let key_variables = project
        .policy
        .upstreams
        .iter()
        .filter_map(|upstream| upstream.key_variable.clone());
    Proxy {
        settings: plugin_config(project, Role::Single),
        environment: key_variables.map(|name| (name, "-".to_owned())).collect(),
    }
}

fn note_verdict(explanation: &mut Explanation, verdict: &Verdict) {
    match verdict {
        Verdict::Proceed(Some(grounding)) | Verdict::Assign(_, Some(grounding)) => {
            explanation.passages.clone_from(&grounding.passages);
        }
        Verdict::Say(text) | Verdict::Show(text, _) => explanation.reply = Some(text.clone()),
        _ => {}
    }
}

fn note_local_reply(explanation: &mut Explanation, reply: &Reply) {
    let body: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    explanation.status = Some(reply.status);
    explanation.error = body["error"]["message"].as_str().map(str::to_owned);
    if explanation.reply.is_none() {
        let content = &body["choices"][0]["message"]["content"];
        explanation.reply = content.as_str().map(str::to_owned);
    }
}

/// Counts `body` as the named upstream would. An agent's own window replaces the upstream's.
fn count_tokens(
    bundle: &Bundle,
    upstream_name: Option<&str>,
    agent_window: Option<Window>,
    api: Api,
    body: &[u8],
) -> Option<TokenCount> {
    let policy = &bundle.policy;
    let upstream = policy
        .upstreams
        .iter()
        .find(|upstream| Some(upstream.name.as_str()) == upstream_name);
    let window = agent_window.or(upstream.and_then(|upstream| upstream.window));
    let document = Document::parse(body, policy.limits.max_json_depth).ok()?;
    let conversation = Conversation::read(&document, api).ok()?;
    let count = bundle.counter(upstream).conversation(&conversation, window);
    let default_reserve = window.map(|window| window.reply_reserve);
    Some(TokenCount {
        input: count.tokens,
        exact: count.exact,
        reply_reserve: conversation.max_reply_tokens.or(default_reserve),
        window: window.map(|window| window.size),
    })
}
