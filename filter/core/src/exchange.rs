//! One chat request's way through the filter, as a state machine that answers [`Step`]s.
//!
//! `explain` and the console drive this same code, so they cannot disagree with the filter.

mod delegate;
mod forward;
mod proxy;

use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use signalbox_protocol::callout::{
    Caller, Callout, Candidates, Decision, RecentTurn, Skipped, Verdict,
};
use signalbox_protocol::headers;
use signalbox_protocol::policy::{Action, Api, Carrier, Target};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::report::{Lease, Record};
use signalbox_protocol::understand::Understanding;

pub use self::forward::{Forward, HeaderEdit};
pub use self::proxy::Proxy;
use crate::bundle::Bundle;
use crate::encoding::{decompress, too_large};
use crate::head::Head;
use crate::route::{Facts, Grants, Plan};
use signalbox_protocol::history::History;
use signalbox_wire::conversation::{Conversation, ReadError};
use signalbox_wire::json::{Document, JsonError};
use signalbox_wire::reply::{Answer, Reply};

/// How many earlier turns, and how much of each one's end, a later tier is shown.
const RECENT_TURNS: usize = 6;
const RECENT_TURN_BYTES: usize = 2_000;
const MAX_CHANNEL_BYTES: usize = 64;
const NOT_IN_A_LIST: &AsciiSet = &CONTROLS.add(b',').add(b'%').add(b' ');

/// What the host must do next.
#[derive(Debug)]
pub enum Step {
    /// Send the request on.
    Forward(Forward),
    /// Answer the client.
    Reply(Reply),
    /// Ask the sidecar, wait this many milliseconds at most, and hand the outcome to
    /// [`Exchange::resume`].
    Call(Box<Callout>, u64),
}

/// One chat request.
pub struct Exchange {
    bundle: Arc<Bundle>,
    head: Head,
    caller: Caller,
    /// Now, in seconds since 1970.
    arrived: u64,
    /// The body, decompressed, while the sidecar is asked.
    waiting_body: Vec<u8>,
    candidates: Candidates,
    understanding: Option<Understanding>,
    /// What the model was sent, for when its reply reports no usage.
    input_estimate: u64,
    /// The slot that the request holds or waits for at an agent.
    lease: Option<Lease>,
    is_explained: bool,
    /// What has happened so far.
    pub record: Record,
}

impl Exchange {
    /// A request of `api` that arrived at `now`, in seconds since 1970.
    pub fn new(bundle: Arc<Bundle>, api: Api, head: Head, caller: Caller, now: u64) -> Self {
        let short = |name: &str| {
            head.text(name)
                .filter(|value| value.len() <= 128)
                .map(Into::into)
        };
        let record = Record {
            api,
            request_id: short("x-request-id"),
            traceparent: short("traceparent"),
            // Without `tenants:` the name is unchecked, and would make the labels of metrics
            // unbounded.
            tenant: caller.tenant.clone().filter(|name| {
                bundle
                    .policy
                    .tenants
                    .as_ref()
                    .is_some_and(|known| known.contains_key(name))
            }),
            ..Record::default()
        };
        let (waiting_body, candidates) = Default::default();
        Self {
            bundle,
            head,
            caller,
            arrived: now,
            waiting_body,
            candidates,
            understanding: None,
            input_estimate: 0,
            lease: None,
            is_explained: false,
            record,
        }
    }

    /// Has the query completed even if the route searches for nothing, so that it can be shown.
    #[must_use]
    pub fn explained(self) -> Self {
        Self {
            is_explained: true,
            ..self
        }
    }

    /// The bundle that the request is decided under.
    pub fn bundle(&self) -> &Arc<Bundle> {
        &self.bundle
    }

    /// What the filter, or a later tier, made of the text.
    pub fn understanding(&self) -> Option<&Understanding> {
        self.understanding.as_ref()
    }

    /// The tokens that the model was sent: counted when the tenant has a limit on them, and else
    /// scaled from the size.
    pub fn input_estimate(&self) -> u64 {
        self.input_estimate
    }

    /// Whether the tenant's use of tokens is limited, and so must be charged.
    pub fn is_metered(&self) -> bool {
        let limits = self
            .grants()
            .ok()
            .and_then(|grants| grants.0?.limits.as_ref());
        limits.is_some_and(|limits| limits.tokens_per_minute.is_some())
    }

    /// The size of the body that is kept while the sidecar is asked.
    pub fn waiting_bytes(&self) -> usize {
        self.waiting_body.capacity()
    }

    /// Refuses what can be refused before the body has come, or when `body_bytes` of it have.
    pub fn admit(&self, body_bytes: usize) -> Result<(), Refusal> {
        self.grants()?;
        let declared = self
            .head
            .text("content-length")
            .and_then(|length| length.parse::<u64>().ok());
        let limit = self.bundle.policy.limits.max_body_bytes;
        if declared.unwrap_or(0).max(body_bytes as u64) > limit as u64 {
            Err(too_large(limit))
        } else {
            Ok(())
        }
    }

    /// Decides as much as the filter can alone.
    pub fn begin(&mut self, proxy: &Proxy, body: Vec<u8>) -> Step {
        self.try_begin(proxy, body)
            .unwrap_or_else(|refusal| Step::Reply(self.refuse(&refusal)))
    }

    /// Finishes with the sidecar's decision, or without it when the sidecar gave none. Never
    /// answers [`Step::Call`].
    pub fn resume(&mut self, proxy: &Proxy, decision: Option<Decision>) -> Step {
        self.try_resume(proxy, decision)
            .unwrap_or_else(|refusal| Step::Reply(self.refuse(&refusal)))
    }

    /// Records `refusal` and gives it the shape of the caller's API.
    pub fn refuse(&mut self, refusal: &Refusal) -> Reply {
        self.record.refused = Some(refusal.cause);
        self.record.upstream = None;
        Reply::refusal(self.record.api, refusal)
    }

    /// The headers that tell the client what was decided.
    pub fn client_headers(&self) -> impl Iterator<Item = (&'static str, String)> {
        let record = &self.record;
        let list = |items: Vec<String>| (!items.is_empty()).then(|| items.join(","));
        let sources = record
            .sources
            .iter()
            .map(|id| utf8_percent_encode(id, NOT_IN_A_LIST).to_string());
        [
            (
                headers::INTENT,
                record.intent.as_ref().map(|(intent, ..)| intent.clone()),
            ),
            (
                headers::TIER,
                record
                    .intent
                    .as_ref()
                    .map(|(_, tier, _)| tier.as_str().to_owned()),
            ),
            (headers::KB_VERSION, record.kb_version.clone()),
            (headers::SOURCES, list(sources.collect())),
            (
                headers::TRIMMED,
                record.trimmed.map(|trimmed| trimmed.messages.to_string()),
            ),
            (
                headers::DEGRADED,
                list(
                    record
                        .degraded
                        .iter()
                        .map(|step| step.as_str().to_owned())
                        .collect(),
                ),
            ),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, forward::header_value(value?))))
    }

    fn grants(&self) -> Result<Grants<'_>, Refusal> {
        Grants::of(&self.bundle.policy, self.caller.tenant.as_deref())
    }

    fn try_begin(&mut self, proxy: &Proxy, body: Vec<u8>) -> Result<Step, Refusal> {
        self.admit(body.len())?;
        let bundle = Arc::clone(&self.bundle);
        let limits = &bundle.policy.limits;
        let encodings: Vec<_> = self
            .head
            .all("content-encoding")
            .map(String::from_utf8_lossy)
            .collect();
        let body = decompress(&encodings.join(","), &body, limits.max_body_bytes)?.unwrap_or(body);
        let document = Document::parse(&body, limits.max_json_depth).map_err(ReadError::from);
        let conversation = match document
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|json| Conversation::read(json, self.record.api))
        {
            Ok(conversation) => conversation,
            Err(
                ReadError::Json(JsonError::Syntax(_) | JsonError::Encoding) | ReadError::Shape(_),
            ) if limits.pass_unparsable => {
                return Ok(Step::Forward(Forward::default()));
            }
            Err(error) => return Err(error.into()),
        };
        bundle.guard.check(&conversation)?;

        let (question, history) = conversation.question();
        let mut understanding = bundle.understand(&question, &history);
        self.candidates = self.candidates(proxy, &conversation);
        let plan = Plan::choose(&bundle.policy, &self.candidates, &understanding);
        if self.is_explained
            || self
                .possible_targets(&plan, &understanding)
                .any(Target::needs_sidecar)
        {
            bundle.complete(&mut understanding, &history);
        }
        let wait_ms = self.callout_wait(&plan, &understanding)?;
        let Some(wait_ms) = wait_ms else {
            return self.conclude(proxy, &conversation, understanding, Verdict::Proceed(None));
        };

        let asks_llm = understanding.wants_sidecar && bundle.policy.refinement_ms > 0;
        let mut callout = Callout {
            bundle: bundle.id.clone(),
            api: self.record.api,
            caller: self.caller.clone(),
            turns: if asks_llm {
                recent_turns(&question, &history)
            } else {
                Vec::new()
            },
            understanding: understanding.clone(),
            candidates: self.candidates.clone(),
            settlement: Default::default(),
            digest: None,
            lease: None,
            channel: self
                .head
                .text(headers::CHANNEL)
                .filter(|name| name.len() <= MAX_CHANNEL_BYTES)
                .map(Into::into),
        };
        let wait_ms = wait_ms.saturating_add(self.offer_delegation(&mut callout, &plan, &body));
        self.note(&plan, &understanding);
        self.understanding = Some(understanding);
        self.waiting_body = body;
        Ok(Step::Call(Box::new(callout), wait_ms))
    }

    fn candidates(&self, proxy: &Proxy, conversation: &Conversation<'_>) -> Candidates {
        let policy = &self.bundle.policy;
        let home = proxy.home(policy, &self.head);
        let model = conversation
            .model
            .and_then(|model| model.string())
            .unwrap_or_default();
        let mut counted = std::collections::BTreeMap::new();
        let input_tokens = |upstream: Option<usize>| {
            *counted.entry(upstream).or_insert_with(|| {
                let upstream = upstream
                    .or(home)
                    .and_then(|position| policy.upstreams.get(position));
                self.bundle
                    .counter(upstream)
                    .conversation(conversation, upstream.and_then(|it| it.window))
                    .tokens
            })
        };
        let routes = Facts {
            head: &self.head,
            caller: &self.caller,
            model: &model,
        }
        .eligible_routes(policy, input_tokens);
        Candidates {
            routes,
            home,
            stateful: conversation.stateful,
        }
    }

    /// The settings of the routes that could forward the request once the sidecar has had its say.
    fn possible_targets(
        &self,
        plan: &Plan<'_>,
        understanding: &Understanding,
    ) -> impl Iterator<Item = &Target> {
        let is_possible = |position: &&usize| {
            understanding.wants_sidecar
                || plan.route.is_some_and(|(chosen, _)| chosen == **position)
        };
        self.candidates
            .routes
            .iter()
            .filter(is_possible)
            .filter_map(|at| self.bundle.policy.routes.get(*at)?.target())
    }

    /// How long to wait for the sidecar, or `None` when it need not be asked.
    fn callout_wait(
        &self,
        plan: &Plan<'_>,
        understanding: &Understanding,
    ) -> Result<Option<u64>, Refusal> {
        let policy = &self.bundle.policy;
        let grants = self.grants()?;
        if !understanding.wants_sidecar {
            plan.authorize(grants)?;
        }
        let tool_ms = |action: &Action| {
            if let Action::Tool { timeout_ms, .. } = action {
                Some(*timeout_ms)
            } else {
                None
            }
        };
        let longest_tool_ms = if understanding.wants_sidecar {
            policy
                .routes
                .iter()
                .filter_map(|route| tool_ms(&route.action))
                .max()
        } else {
            plan.route.and_then(|(_, route)| tool_ms(&route.action))
        };
        let is_needed = understanding.wants_sidecar
            || longest_tool_ms.is_some()
            || plan.target().is_some_and(Target::needs_sidecar)
            || grants.0.is_some_and(|tenant| tenant.limits.is_some());
        let waits = [
            Some(policy.limits.callout_timeout_ms),
            longest_tool_ms,
            understanding.wants_sidecar.then_some(policy.refinement_ms),
        ];
        Ok(is_needed.then(|| waits.into_iter().flatten().fold(0, u64::saturating_add)))
    }

    fn try_resume(&mut self, proxy: &Proxy, decision: Option<Decision>) -> Result<Step, Refusal> {
        let body = std::mem::take(&mut self.waiting_body);
        let local = self
            .understanding
            .take()
            .ok_or_else(|| Refusal::new(Cause::Misconfigured, "no callout was made"))?;
        // Without an answer there is no telling whether a slot was taken, so it is still given
        // back.
        self.lease.take_if(|_| {
            decision
                .as_ref()
                .is_some_and(|it| !matches!(it.verdict, Verdict::Assign(..)))
        });
        let decision = match decision {
            Some(decision) => decision,
            None => self.without_sidecar(&local)?,
        };
        self.record.degraded = decision.degraded;
        let document = Document::parse(&body, self.bundle.policy.limits.max_json_depth)
            .map_err(ReadError::from)?;
        let conversation = Conversation::read(&document, self.record.api)?;
        self.conclude(
            proxy,
            &conversation,
            decision.understanding.unwrap_or(local),
            decision.verdict,
        )
    }

    fn without_sidecar(&self, understanding: &Understanding) -> Result<Decision, Refusal> {
        let limits = self.grants()?.0.and_then(|tenant| tenant.limits.as_ref());
        if limits.is_some_and(|limits| limits.strict) {
            return Err(Refusal::new(
                Cause::Unavailable,
                "the sidecar cannot be reached to check this tenant's limits",
            ));
        }
        let skipped = [
            understanding.wants_sidecar.then_some(Skipped::Intent),
            limits.map(|_| Skipped::Limits),
        ];
        Ok(Decision {
            understanding: None,
            degraded: skipped.into_iter().flatten().collect(),
            verdict: Verdict::Proceed(None),
        })
    }

    fn note(&mut self, plan: &Plan<'_>, understanding: &Understanding) {
        self.record.intent = Some((
            understanding.intent.clone(),
            understanding.tier,
            understanding.confidence,
        ));
        self.record.route = plan.route.map(|(_, route)| route.name.clone());
    }

    fn conclude(
        &mut self,
        proxy: &Proxy,
        conversation: &Conversation<'_>,
        understanding: Understanding,
        verdict: Verdict,
    ) -> Result<Step, Refusal> {
        let bundle = Arc::clone(&self.bundle);
        let plan = Plan::choose(&bundle.policy, &self.candidates, &understanding);
        self.note(&plan, &understanding);
        self.understanding = Some(understanding);
        let say = |text: &str, data: Option<&str>| {
            let model = conversation
                .model
                .and_then(|model| model.string())
                .unwrap_or("signalbox".into());
            let answer = Answer {
                api: conversation.api,
                stream: conversation.stream,
                model: &model,
                text,
                created: self.arrived,
            };
            Ok(Step::Reply(answer.reply_with(data)))
        };
        let (assignment, grounding) = match verdict {
            Verdict::Refuse(refusal) => return Err(refusal),
            Verdict::Say(text) => return say(&text, None),
            Verdict::Show(text, data) => return say(&text, Some(&data)),
            Verdict::Loop { ticket, kb_version } => {
                return self
                    .enter_loop(proxy, conversation, &plan, ticket, kb_version)
                    .map(Step::Forward);
            }
            Verdict::Assign(assignment, grounding) => (Some(assignment), grounding),
            Verdict::Proceed(grounding) => (None, grounding),
        };
        plan.authorize(self.grants()?)?;
        match plan.route.map(|(_, route)| &route.action) {
            Some(Action::Refuse(message)) => Err(Refusal::new(Cause::Denied, message)),
            Some(Action::Say(text)) => say(text, None),
            // The call may have been made, so the client is not told to repeat it.
            Some(Action::Tool { name, .. }) => Err(Refusal {
                retry_after: None,
                ..Refusal::new(
                    Cause::Unavailable,
                    format!("the sidecar gave no answer for the tool `{name}`"),
                )
            }),
            Some(Action::Forward(target)) if target.carrier != Carrier::Envoy => self
                .forward_to_agent(proxy, conversation, &plan, assignment, grounding)
                .map(Step::Forward),
            Some(Action::Forward(_)) | None => self
                .forward(proxy, conversation, &plan, grounding)
                .map(Step::Forward),
        }
    }
}

fn recent_turns(question: &str, history: &dyn History) -> Vec<RecentTurn> {
    let recent = |from_user: bool, text: &str| {
        let start = text.ceil_char_boundary(text.len().saturating_sub(RECENT_TURN_BYTES));
        RecentTurn {
            from_user,
            text: text.get(start..).unwrap_or_default().to_owned(),
        }
    };
    let earlier = (0..RECENT_TURNS)
        .map_while(|back| history.turn(back))
        .map(|turn| recent(turn.from_user, &turn.text));
    std::iter::once(recent(true, question))
        .chain(earlier)
        .collect()
}
