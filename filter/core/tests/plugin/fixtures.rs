//! Policies, requests and answers that the tests share.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;
use signalbox_core::head::Head;
use signalbox_protocol::callout::{Callout, Decision, Grounding, Passage, Verdict};
use signalbox_protocol::plugin::{PluginConfig, Role};
use signalbox_protocol::policy::{
    Action, Address, IdentitySource, MeaningConditions, Policy, RateLimits, RequestConditions,
    Route, Target, Tenant, Upstream,
};

use crate::mock::{Envoy, Message, Package, RequestId, TICK};

pub const SECOND: Duration = Duration::from_secs(1);
/// A model's answer that used 42 tokens.
pub const COMPLETION: &str = r#"{"usage":{"prompt_tokens":30,"completion_tokens":12}}"#;
/// The position of the upstream `billing` in [`policy`].
pub const BILLING: usize = 1;

/// Sends refunds to `billing`, which has a key and a model of its own. All else stays with
/// `general`, which is where clients address their requests.
pub fn policy() -> Policy {
    let billing = Upstream {
        model: Some("billing-model".into()),
        key_variable: Some("UPSTREAM_KEY".into()),
        ..upstream("billing")
    };
    let refunds = Route {
        name: "refunds".into(),
        meaning: MeaningConditions {
            intents: vec!["refund".into()],
            ..MeaningConditions::default()
        },
        request: RequestConditions::default(),
        action: Action::Forward(to_billing()),
    };
    Policy {
        upstreams: vec![upstream("general"), billing],
        routes: vec![refunds],
        ..Policy::default()
    }
}

pub fn to_billing() -> Target {
    Target {
        upstream: Some(BILLING),
        ..Target::default()
    }
}

/// [`policy`], with another action for refunds.
pub fn policy_with(action: Action) -> Policy {
    let mut policy = policy();
    policy.routes[0].action = action;
    policy
}

/// [`policy`], in which refunds need passages from the sidecar.
pub fn knowledge_policy() -> Policy {
    policy_with(Action::Forward(Target {
        knowledge: Some("handbook".into()),
        ..to_billing()
    }))
}

/// [`policy`], for only the tenant `acme`, which may use `general`.
pub fn tenant_policy(limits: Option<RateLimits>) -> Policy {
    let acme = Tenant {
        upstreams: BTreeSet::from(["general".into()]),
        limits,
        ..Tenant::default()
    };
    Policy {
        tenant_source: Some(IdentitySource::Header("x-tenant".into())),
        tenants: Some(BTreeMap::from([("acme".into(), acme)])),
        ..policy()
    }
}

/// [`tenant_policy`], with a limit on tokens.
pub fn metered_policy() -> Policy {
    tenant_policy(Some(RateLimits {
        tokens_per_minute: Some(1_000),
        ..RateLimits::default()
    }))
}

fn upstream(name: &str) -> Upstream {
    Upstream {
        name: name.into(),
        address: Some(Address {
            origin: format!("https://{name}.test"),
            base_path: None,
        }),
        ..Upstream::default()
    }
}

pub fn config(role: Role) -> PluginConfig {
    PluginConfig {
        role,
        cluster: "signalbox".into(),
        routed: BTreeMap::from([("billing".into(), "https://billing.test".into())]),
        ..PluginConfig::default()
    }
}

/// An Envoy whose filters have not had their first tick.
pub fn cold_envoy(filters: &[PluginConfig]) -> Envoy {
    let mut envoy = Envoy::default();
    for filter in filters {
        envoy.add_filter(filter).unwrap();
    }
    envoy
}

/// An Envoy whose filters have loaded `policy`.
pub fn envoy_with(filters: &[PluginConfig], policy: &Policy) -> Envoy {
    let mut envoy = cold_envoy(filters);
    envoy.sidecar.package = Some(Package::new(policy));
    envoy.advance(2 * TICK);
    envoy
}

pub fn single(policy: &Policy) -> Envoy {
    envoy_with(&[config(Role::Single)], policy)
}

pub fn pair(policy: &Policy) -> Envoy {
    envoy_with(&[config(Role::Reader), config(Role::Holder)], policy)
}

pub fn headers(pairs: &[(&str, &str)]) -> Head {
    let pairs = pairs.iter();
    Head(
        pairs
            .map(|&(name, value)| (name.into(), value.into()))
            .collect(),
    )
}

pub fn post(path: &str, extra: &[(&str, &str)]) -> Head {
    let pseudo = [
        (":method", "POST"),
        (":authority", "general.test"),
        (":path", path),
    ];
    headers(&[&pseudo, extra].concat())
}

pub fn chat_headers(extra: &[(&str, &str)]) -> Head {
    post("/v1/chat/completions", extra)
}

pub fn chat_body(text: &str) -> String {
    json!({"model": "small", "messages": [{"role": "user", "content": text}]}).to_string()
}

impl Envoy {
    pub fn chat(&self, text: &str) -> RequestId {
        self.send(chat_headers(&[]), &chat_body(text))
    }

    pub fn chat_as(&self, tenant: &str, text: &str) -> RequestId {
        self.send(chat_headers(&[("x-tenant", tenant)]), &chat_body(text))
    }

    /// Answers the oldest callout, and returns what it asked.
    pub fn decide(&self, verdict: Verdict) -> Callout {
        let call = self.callout().expect("no callout was made");
        let decision = Decision {
            understanding: None,
            degraded: Vec::new(),
            verdict,
        };
        let body = serde_json::to_vec(&decision).unwrap();
        self.answer(&call, Some(Message::new(200, body)));
        serde_json::from_slice(&call.request.body).unwrap()
    }

    /// Has the upstream answer a request with [`COMPLETION`], and ends the stream.
    pub fn complete(&self, id: RequestId) -> Message {
        assert!(self.upstream_request(id).is_some(), "it was not forwarded");
        self.respond(id, 200, COMPLETION);
        self.close(id);
        self.response(id).unwrap()
    }

    /// Checks that a request was refused and not forwarded, and returns the error's message.
    #[track_caller]
    pub fn expect_refusal(&self, id: RequestId, status: u16) -> String {
        let response = self.response(id).expect("it was not answered");
        assert_eq!(response.status(), status, "{}", response.text());
        assert!(self.state().requests[id].released_body.is_empty());
        response.json()["error"]["message"].as_str().unwrap().into()
    }

    /// Whether a request has been neither forwarded nor answered.
    pub fn is_waiting(&self, id: RequestId) -> bool {
        self.upstream_request(id).is_none() && self.response(id).is_none()
    }
}

pub fn with_passage(text: &str) -> Verdict {
    Verdict::Proceed(Some(Grounding {
        version: "v7".into(),
        passages: vec![Passage {
            chunk_id: "returns#1".into(),
            source: "returns.md".into(),
            text: text.into(),
        }],
    }))
}
