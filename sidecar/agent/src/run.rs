//! The tool loop: offer the tools, call the model, run its calls, and repeat until it answers.

mod cache;
mod calls;
mod client;
mod ending;
mod model;
mod pause;
mod route;
mod stored;
mod transcript;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderValue};
use serde_json::Value;
use signalbox_core::mask::Masker;
use signalbox_core::route::Grants;
use signalbox_core::tokens::Counter;
use signalbox_protocol::callout::Grounding;
use signalbox_protocol::policy::{Api, Policy, Upstream};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_state::State;
use signalbox_tools::{Caller, Executor, Tool};
use signalbox_wire::reply::Reply;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use self::client::Client;
pub use self::client::Response;
use self::model::{Heard, Seat};
use self::pause::Paused;
pub use self::route::{CacheConfig, FallbackConfig, LoopLimits, LoopRoute, LoopSettings};
use self::transcript::{Request, Transcript};
use crate::checks::Failed;
use crate::memory::{Memory, Thread};
use crate::wire::{self, Dialect, Turn};
use crate::{Fleet, Ticket, metrics};

const MAX_LOOPS: usize = 16_384;
/// How often a model is told of an unknown tool or of bad arguments.
const MAX_REPAIRS: u32 = 3;

/// What one request's loop needs of the config that the request was decided under.
#[async_trait::async_trait]
pub trait Host: Send + Sync {
    /// The routes, upstreams and tenants.
    fn policy(&self) -> &Policy;
    /// Counts as `upstream`'s model does.
    fn counter(&self, upstream: &Upstream) -> &Counter;
    /// Masks for `upstream` as the filter would.
    fn masker(&self, upstream: &Upstream) -> Option<Masker>;
    /// A POST to `upstream` with its key, exempt from any filter on the way.
    fn request(&self, upstream: &Upstream, api: Api) -> Result<reqwest::RequestBuilder, String>;
    /// The passages for the request, from its ticket's version.
    async fn ground(&self) -> Result<Grounding, Refusal>;
    /// Charges the tenant for tokens that no reply will report to the filter.
    fn charge(&self, tokens: u64);
}

/// A request that its ticket has admitted.
pub struct Job {
    /// The config's side of things.
    pub host: Box<dyn Host>,
    /// The route's settings.
    pub route: Arc<LoopRoute>,
    /// Present when the route remembers.
    pub memory: Option<Memory>,
    /// What the callout decided.
    pub ticket: Ticket,
    /// The ticket's caller, with the tenant's tools.
    pub caller: Caller,
    /// The client's headers.
    pub headers: HeaderMap,
}

/// Runs loops.
pub struct Loops {
    executor: Executor,
    state: State,
    fleet: Arc<Fleet>,
    places: Arc<Semaphore>,
    calls_in_flight: AtomicUsize,
}

impl Loops {
    /// `state` keeps cached answers, and the loops that wait for their client.
    pub fn new(executor: Executor, state: State, fleet: Arc<Fleet>) -> Arc<Self> {
        let places = Arc::new(Semaphore::new(MAX_LOOPS));
        Arc::new(Self {
            executor,
            state,
            fleet,
            places,
            calls_in_flight: AtomicUsize::new(0),
        })
    }

    /// Answers `body`. Dropping the future, or the response's stream, cancels all but a write that
    /// has begun.
    pub async fn serve(self: &Arc<Self>, mut job: Job, body: Bytes) -> Response {
        job.headers.values_mut().for_each(detach);
        let api = job.ticket.api;
        let admitted = Arc::clone(&self.places)
            .try_acquire_owned()
            .map_err(|_| {
                Refusal::new(
                    Cause::Unavailable,
                    "the sidecar runs as many loops as it can",
                )
            })
            .and_then(|place| Ok((place, Request::read(body, api)?)));
        let (place, request) = match admitted {
            Ok(admitted) => admitted,
            Err(refusal) => return Reply::refusal(api, &refusal).into(),
        };
        let keep_alive = request
            .stream
            .then(|| Duration::from_millis(job.route.limits.keep_alive_ms));
        let (client, outlet) = Client::new(api, &request);
        let run = Box::new(Run::new(Arc::clone(self), job, client));
        let finish = async move {
            let _held = (place, metrics::Running::start());
            run.finish(request).await;
        };
        let task = tokio::spawn(tracing::Instrument::in_current_span(finish));
        outlet
            .respond(AbortOnDropHandle::new(task), keep_alive)
            .await
    }
}

/// A header's value is a view of its connection's read buffer, and would keep all of that alive for
/// the whole stream.
fn detach(value: &mut HeaderValue) {
    if let Ok(copy) = HeaderValue::from_bytes(value.as_bytes()) {
        *value = copy;
    }
}

/// Why a loop ends without a model's answer.
enum Stop {
    /// Another upstream, or the route's fallback reply, might do better.
    Outage(Reply),
    /// The request is at fault.
    Refused(Reply),
    /// The loop reached one of its limits.
    GaveUp(String),
}

/// One request's loop.
struct Run {
    loops: Arc<Loops>,
    job: Job,
    dialect: &'static dyn Dialect,
    client: Client,
    deadline: Instant,
    seat: Seat,
    transcript: Transcript,
    offered: Vec<Arc<Tool>>,
    grounding: Option<Grounding>,
    /// By the upstream's position. Each remembers what its placeholders stand for.
    maskers: BTreeMap<usize, Masker>,
    /// What was wrong with the last answer.
    advice: Option<String>,
    /// The same for a client's retries, and for the requests that carry on after a pause.
    request_key: String,
    /// The id of the first pause, which the client's history holds from then on.
    first_pause: Option<String>,
    usage: Value,
    tokens: u64,
    has_written: bool,
    has_failed_call: bool,
    has_fallen_back: bool,
    is_degraded: bool,
}

impl Run {
    fn new(loops: Arc<Loops>, job: Job, client: Client) -> Self {
        let Ticket { caller, digest, .. } = &job.ticket;
        Self {
            dialect: wire::dialect(job.ticket.api),
            deadline: Instant::now() + Duration::from_millis(job.route.limits.timeout_ms),
            seat: job.ticket.upstream.map_or(Seat::Pool, Seat::Upstream),
            request_key: crate::digest(&(caller, digest, job.header("idempotency-key"))),
            transcript: Transcript::default(),
            offered: Vec::new(),
            grounding: None,
            maskers: BTreeMap::new(),
            advice: None,
            first_pause: None,
            usage: Value::Null,
            tokens: 0,
            has_written: false,
            has_failed_call: false,
            has_fallen_back: false,
            is_degraded: false,
            loops,
            job,
            client,
        }
    }

    async fn finish(mut self: Box<Self>, request: Request) {
        let timed_out = |_| {
            Err(Stop::GaveUp(
                "the loop reached its limit of time".to_owned(),
            ))
        };
        let outcome = match timeout_at(self.deadline, self.answer(request))
            .await
            .unwrap_or_else(timed_out)
        {
            Ok(outcome) => outcome,
            Err(stop) => self.stop(stop).await,
        };
        metrics::LOOPS
            .with_label_values(&[self.job.route.name.as_str(), outcome])
            .inc();
    }

    /// Answers the client, and says how for the metrics.
    async fn answer(&mut self, request: Request) -> Result<&'static str, Stop> {
        if Box::pin(self.answer_from_cache()).await {
            return Ok("cached");
        }
        let question = Box::pin(self.prepare(request)).await?;
        let route = Arc::clone(&self.job.route);
        let (mut repairs, mut failures) = (0, 0);
        for _ in 0..route.limits.max_steps {
            if self.tokens >= route.limits.max_tokens {
                return Err(Stop::GaveUp(
                    "the loop reached its limit of tokens".to_owned(),
                ));
            }
            let Heard {
                turn,
                held,
                passages,
            } = self.ask().await?;
            let slots = self.sort(&turn);
            let returns_to_client = slots.is_empty() || slots.iter().any(pause::Slot::waits);
            if returns_to_client && let Err(failed) = self.check(&turn, passages) {
                failures += 1;
                self.try_again(failed, failures)?;
                continue;
            }
            if slots.iter().any(pause::Slot::is_mistake) {
                repairs += 1;
            }
            if repairs > MAX_REPAIRS {
                if returns_to_client || !self.fall_back() {
                    return Err(Stop::GaveUp(
                        "the model kept calling unknown tools or giving bad arguments".into(),
                    ));
                }
                repairs = 0;
                continue;
            }
            let slots = Box::pin(self.work(slots)).await;
            if !returns_to_client {
                self.transcript.extend(turn.items);
                self.transcript.extend(
                    self.dialect
                        .carry(slots.into_iter().filter_map(pause::Slot::result).collect()),
                );
                continue;
            }
            let calls = Box::pin(self.pause(&turn, slots)).await?;
            let outcome = if calls.is_empty() {
                "answered"
            } else {
                "paused"
            };
            Box::pin(self.keep(&question, &turn, passages)).await;
            self.client.release(held);
            Box::pin(self.note_last_response(&turn)).await;
            self.client
                .finish(turn.whole, calls, self.usage.take())
                .await;
            return Ok(outcome);
        }
        Err(Stop::GaveUp(
            "the loop reached its limit of steps".to_owned(),
        ))
    }

    /// Gathers tools, passages, memories and whatever a pause kept. Returns the user's question.
    async fn prepare(&mut self, mut request: Request) -> Result<String, Stop> {
        if let Some(shown) = request.previous.take() {
            request.previous = Some(self.stored_response(shown).await);
        }
        let paused = Paused::find(&self.loops.state, &self.job, &request)
            .await
            .map_err(|why| self.refusal(&why))?;
        self.has_written = paused.as_ref().is_some_and(|paused| paused.has_written);
        let Job {
            host,
            route,
            ticket,
            caller,
            ..
        } = &self.job;
        if !route.tools.is_empty() {
            let own = route
                .tools
                .iter()
                .filter(|name| !request.own_tools.contains(*name));
            self.offered = self
                .loops
                .executor
                .select(&ticket.query, None, &caller.narrowed_to(own))
                .await;
        }
        if route.target.knowledge.is_some() {
            match host.ground().await {
                Ok(grounding) => self.grounding = Some(grounding),
                Err(_) if route.target.knowledge_optional => self.is_degraded = true,
                Err(refusal) => return Err(self.refusal(&refusal)),
            }
        }
        let recalled = match self.job.thread() {
            Some(thread) => thread.recall(&ticket.query, &request.said()).await,
            None => None,
        };
        let mut functions: Vec<_> = self.offered.iter().map(|tool| tool.definition()).collect();
        functions.extend((route.planning && !functions.is_empty()).then(crate::plan::definition));
        let definitions: Vec<_> = functions
            .into_iter()
            .map(|function| self.dialect.definition(function))
            .collect();
        let cut = paused.as_ref().map(|paused| request.cut(paused.ids()));
        self.transcript = Transcript::open(&request, &definitions, recalled, cut)
            .map_err(|why| self.refusal(&why))?;
        if let Some((paused, cut)) = paused.zip(cut) {
            self.resume(paused, cut, &request).await?;
        }
        Ok(request.question)
    }

    fn check(&self, turn: &Turn, passages: usize) -> Result<(), Failed> {
        let Some(checks) = &self.job.route.checks else {
            return Ok(());
        };
        checks.screen(&turn.thoughts)?;
        for call in &turn.calls {
            checks.screen(
                &call
                    .arguments
                    .clone()
                    .unwrap_or_else(|| call.item.to_string()),
            )?;
        }
        checks.answer(
            &turn.text,
            self.job.route.target.knowledge.as_ref().map(|_| passages),
            turn.calls.is_empty(),
        )
    }

    fn try_again(&mut self, Failed { check, advice }: Failed, failures: u32) -> Result<(), Stop> {
        let route = &self.job.route;
        metrics::CHECKS_FAILED
            .with_label_values(&[route.name.as_str(), check])
            .inc();
        self.advice = Some(advice);
        if failures <= route.retries {
            return Ok(());
        }
        let stronger = route
            .escalate
            .filter(|upstream| failures == route.retries + 1 && self.job.may_use(*upstream));
        let gave_up = || Stop::GaveUp(format!("the model's answer failed the check `{check}`"));
        self.seat = Seat::Upstream(stronger.ok_or_else(gave_up)?);
        Ok(())
    }

    /// Moves to the route's fallback upstream, if there is one left to move to.
    fn fall_back(&mut self) -> bool {
        let other = self
            .job
            .route
            .fallback
            .filter(|other| !self.has_fallen_back && self.job.may_use(*other));
        let Some(other) = other else { return false };
        (self.seat, self.has_fallen_back) = (Seat::Upstream(other), true);
        true
    }

    fn refusal(&self, refusal: &Refusal) -> Stop {
        let reply = Reply::refusal(self.job.ticket.api, refusal);
        if refusal.cause == Cause::Unavailable {
            Stop::Outage(reply)
        } else {
            Stop::Refused(reply)
        }
    }
}

impl Job {
    fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    fn may_use(&self, upstream: usize) -> bool {
        let policy = self.host.policy();
        let grants = Grants::of(policy, self.ticket.caller.tenant.as_deref());
        grants
            .and_then(|grants| grants.upstream(&policy.upstreams[upstream].name))
            .is_ok()
    }

    fn thread(&self) -> Option<Thread<'_>> {
        self.memory.as_ref()?.thread(
            &self.ticket.caller,
            self.header(crate::memory::CONVERSATION_HEADER),
        )
    }
}
