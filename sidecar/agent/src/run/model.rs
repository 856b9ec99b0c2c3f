//! One turn: choose who is asked, fit the request to them, and read their reply.

use std::time::Instant;

use serde_json::Value;
use signalbox_core::prepare::{Prepared, Recipe};
use signalbox_protocol::headers;
use signalbox_protocol::policy::{Upstream, Window};
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::report::Service;
use signalbox_wire::reply::Reply;

use super::transcript::inspect;
use super::{Job, Run, Stop};
use crate::fleet::Need;
use crate::metrics;
use crate::wire::{self, Turn, sse};

/// A stream spends some 250 bytes on each token.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// Fitting a larger body takes long enough to hold up other loops on the same thread.
const LARGE_BODY_BYTES: usize = 256 << 10;
/// How many of a pool's agents one turn tries.
const POOL_ATTEMPTS: usize = 3;
const PASSED_ON: [&str; 7] = [
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
    "traceparent",
    "tracestate",
    "user-agent",
    "x-request-id",
];

/// Who is asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seat {
    Upstream(usize),
    /// An agent with the route's capability, chosen afresh for each turn.
    Pool,
}

/// A model's reply.
pub struct Heard {
    pub turn: Turn,
    /// Its events, if the client streams and the route's checks must pass first.
    pub held: Vec<Vec<u8>>,
    /// How many passages the model was shown.
    pub passages: usize,
}

impl Run {
    /// The next reply, from a stand-in if need be.
    pub(super) async fn ask(&mut self) -> Result<Heard, Stop> {
        let mut tried = Vec::new();
        loop {
            let known = tried.len();
            let heard = match self.seat {
                Seat::Upstream(position) => self.call(position, None, &mut Service::Unknown).await,
                Seat::Pool => Box::pin(self.call_pool(&mut tried)).await,
            };
            if !matches!(heard, Err(Stop::Outage(_))) || self.client.is_mid_turn() {
                return heard;
            }
            let has_another = (known + 1..POOL_ATTEMPTS).contains(&tried.len())
                && self.loops.fleet.offers(&self.need(&tried));
            if !has_another && !self.fall_back() {
                return heard;
            }
        }
    }

    fn need(&self, tried: &[String]) -> Need {
        let Job {
            route,
            ticket,
            host,
            ..
        } = &self.job;
        let mut need = Need::new(
            route.capability.as_deref().unwrap_or_default(),
            host.policy(),
            &ticket.caller,
        );
        need.knowledge = route
            .target
            .knowledge
            .clone()
            .zip(self.grounding.as_ref().map(|it| it.version.clone()));
        need.except = tried.to_vec();
        need
    }

    /// The slot is held for this turn alone, so that between steps the loop queues behind more
    /// urgent work.
    async fn call_pool(&mut self, tried: &mut Vec<String>) -> Result<Heard, Stop> {
        let slot = self
            .loops
            .fleet
            .acquire(
                self.need(tried),
                self.job.ticket.priority,
                fastrand::u64(..),
            )
            .await;
        let mut slot = slot.map_err(|refusal| self.refusal(&refusal))?;
        let assignment = slot
            .assignment(self.job.host.policy())
            .map_err(|refusal| self.refusal(&refusal))?;
        tried.push(assignment.agent);
        let heard = self
            .call(assignment.upstream, assignment.window, &mut slot.service)
            .await;
        slot.release().await;
        heard
    }

    async fn call(
        &mut self,
        position: usize,
        window: Option<Window>,
        service: &mut Service,
    ) -> Result<Heard, Stop> {
        let (
            body,
            Prepared {
                passages, trimmed, ..
            },
        ) = self
            .fit(position, window)
            .map_err(|why| self.refusal(&why))?;
        self.client
            .note(self.notes(passages, trimmed.map(|trimmed| trimmed.messages)))
            .await;
        let (started, sent_bytes) = (Instant::now(), body.len());
        let upstream = &self.job.host.policy().upstreams[position];
        let name = upstream.name.clone();
        let response = self
            .job
            .request(upstream)
            .map_err(|why| self.outage(&name, &why))?
            .body(body)
            .send();
        let heard = match Box::pin(response).await {
            Ok(response) if response.status().is_success() => self.listen(response, started).await,
            Ok(response) => {
                let stop = pass_on(response).await;
                *service = if matches!(stop, Stop::Outage(_)) {
                    Service::Failed
                } else {
                    Service::Unknown
                };
                metrics::TURNS
                    .with_label_values(&[name.as_str(), "refused"])
                    .inc();
                return Err(stop);
            }
            Err(error) => Err(Fault::Connection(error)),
        };
        metrics::TURNS
            .with_label_values(&[
                name.as_str(),
                if heard.is_ok() { "answered" } else { "broken" },
            ])
            .inc();
        match heard {
            Ok((turn, held, began)) => {
                *service = Service::Answered(began);
                let estimate =
                    || signalbox_wire::observe::rough_count(sent_bytes + turn.text.len());
                self.tokens = self
                    .tokens
                    .saturating_add(wire::tokens_in(&turn.whole["usage"]).unwrap_or_else(estimate));
                wire::add_usage(&mut self.usage, &turn.whole["usage"]);
                self.client.end_turn();
                Ok(Heard {
                    turn,
                    held,
                    passages,
                })
            }
            Err(Fault::Connection(error)) => {
                *service = Service::Unreachable;
                tracing::warn!("calling `{name}` failed: {:?}", error.without_url());
                Err(self.outage(&name, "cannot be reached, or broke off"))
            }
            Err(Fault::Reply(why)) => {
                *service = Service::Failed;
                Err(self.outage(&name, why))
            }
        }
    }

    fn outage(&self, upstream: &str, why: &str) -> Stop {
        self.refusal(&Refusal::new(
            Cause::Unavailable,
            format!("the upstream `{upstream}` {why}"),
        ))
    }

    /// The body for the upstream at `position`: masked, grounded and trimmed as the filter would.
    fn fit(
        &mut self,
        position: usize,
        window: Option<Window>,
    ) -> Result<(String, Prepared), Refusal> {
        let Job {
            host,
            route,
            ticket,
            ..
        } = &self.job;
        let upstream = &host.policy().upstreams[position];
        let model = match self.seat {
            Seat::Pool => route.target.model.as_deref(),
            Seat::Upstream(_) => ticket
                .model
                .as_deref()
                .filter(|_| ticket.upstream == Some(position)),
        };
        let advice = self
            .advice
            .as_ref()
            .map(|advice| format!("An earlier draft of your answer was refused. {advice}"));
        let prompt = route
            .target
            .prompt
            .iter()
            .cloned()
            .chain(advice)
            .reduce(|prompt, advice| prompt + "\n\n" + &advice);
        let recipe = Recipe {
            counter: host.counter(upstream),
            window: window.or(upstream.window),
            overflow: route.target.overflow,
            model: model.or(upstream.model.as_deref()),
            prompt: prompt.as_deref(),
            grounding: self.grounding.as_ref(),
        };
        let mut masker = self
            .maskers
            .remove(&position)
            .or_else(|| host.masker(upstream));
        let body = self.transcript.body(ticket.api);
        let mut apply = || {
            inspect(body.as_bytes(), ticket.api, |conversation| {
                recipe.apply(conversation, masker.as_mut())
            })
        };
        let mut prepared = if body.len() > LARGE_BODY_BYTES {
            tokio::task::block_in_place(apply)
        } else {
            apply()
        }?;
        self.maskers.extend(masker.map(|masker| (position, masker)));
        Ok((prepared.body.take().unwrap_or(body), prepared))
    }

    /// Reads a reply to its end, passing its text on as it comes unless checks must pass first.
    /// Also returns how many microseconds it took to begin.
    async fn listen(
        &mut self,
        mut response: reqwest::Response,
        started: Instant,
    ) -> Result<(Turn, Vec<Vec<u8>>, u64), Fault> {
        let unreadable = || Fault::Reply("gave a reply that is not of the request's API");
        if !self.client.streams() {
            let whole =
                serde_json::from_slice(&read_all(response).await?).map_err(|_| unreadable())?;
            let turn = self.dialect.read(whole).ok_or_else(unreadable)?;
            return Ok((turn, Vec::new(), started.elapsed().as_micros() as u64));
        }
        // They would keep a second read buffer alive for the whole stream.
        *response.headers_mut() = Default::default();
        let (mut decoder, mut whole, mut held) = (sse::Decoder::default(), Value::Null, Vec::new());
        let (mut received, mut has_ended, mut began) = (0, false, None);
        let mut is_open = true;
        while is_open {
            let chunk = response
                .chunk()
                .await
                .or_else(|error| if has_ended { Ok(None) } else { Err(error) })?;
            is_open = chunk.is_some();
            // Some servers leave out the blank line after the last event.
            let chunk = chunk.unwrap_or(bytes::Bytes::from_static(b"\n\n"));
            began.get_or_insert_with(|| started.elapsed());
            received += chunk.len();
            if received > MAX_REPLY_BYTES {
                return Err(TOO_LARGE);
            }
            for data in decoder
                .feed(&chunk)
                .into_iter()
                .filter(|data| data != b"[DONE]")
            {
                let event: Value = serde_json::from_slice(&data).map_err(|_| unreadable())?;
                if !event["error"].is_null()
                    || event["type"] == "error"
                    || event["type"] == "response.failed"
                {
                    return Err(Fault::Reply("reported an error in its stream"));
                }
                has_ended |= self.dialect.assemble(&mut whole, &event);
                if self.job.route.checks.is_some() {
                    held.push(data)
                } else {
                    self.client.relay(event)
                }
            }
            self.client.flush().await;
        }
        let turn = self
            .dialect
            .read(whole)
            .filter(|_| has_ended)
            .ok_or(Fault::Reply("gave no whole stream"))?;
        Ok((turn, held, began.unwrap_or_default().as_micros() as u64))
    }
}

enum Fault {
    Connection(reqwest::Error),
    Reply(&'static str),
}

const TOO_LARGE: Fault = Fault::Reply("gave a reply of more than 64 MiB");

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        Self::Connection(error)
    }
}

async fn read_all(mut response: reqwest::Response) -> Result<Vec<u8>, Fault> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(TOO_LARGE);
        }
    }
    Ok(body)
}

/// An upstream's error, as the client would have had it without the loop.
async fn pass_on(response: reqwest::Response) -> Stop {
    let status = response.status().as_u16();
    let header = |name| {
        Some((
            name,
            response.headers().get(name)?.to_str().ok()?.to_owned(),
        ))
    };
    let headers = [
        "content-type",
        "retry-after",
        "retry-after-ms",
        "x-should-retry",
    ]
    .into_iter()
    .filter_map(header);
    let headers = headers.collect();
    let body = String::from_utf8_lossy_owned(read_all(response).await.unwrap_or_default());
    let reply = Reply {
        status,
        headers,
        body,
    };
    if status == 429 || status >= 500 {
        Stop::Outage(reply)
    } else {
        Stop::Refused(reply)
    }
}

impl Job {
    /// The call of `upstream`, with the headers that the filter would have sent it.
    fn request(&self, upstream: &Upstream) -> Result<reqwest::RequestBuilder, String> {
        let Self {
            host,
            ticket,
            route,
            ..
        } = self;
        let origin = |upstream: &Upstream| {
            upstream
                .address
                .as_ref()
                .map(|address| address.origin.clone())
        };
        let stays_home = ticket
            .home
            .is_some_and(|home| origin(&host.policy().upstreams[home]) == origin(upstream));
        let keeps_credentials =
            upstream.key_variable.is_none() && (stays_home || upstream.forward_credentials);
        let mut request = host.request(upstream, ticket.api)?;
        for name in PASSED_ON.into_iter().chain(
            headers::CREDENTIALS
                .into_iter()
                .filter(|_| keeps_credentials),
        ) {
            request = self
                .headers
                .get_all(name)
                .iter()
                .fold(request, |request, value| request.header(name, value));
        }
        let facts = [
            ("content-type", Some("application/json")),
            // A compressing proxy would hold a stream's events back.
            ("accept-encoding", Some("identity")),
            (headers::INTENT, Some(&ticket.intent)),
            (headers::ROUTE, Some(&route.name)),
            (headers::UPSTREAM, Some(&upstream.name)),
            (headers::PRIORITY, Some(ticket.priority.as_str())),
            (headers::KB_VERSION, ticket.kb_version.as_deref()),
        ];
        let facts = facts
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?.replace(char::is_control, " "))));
        Ok(facts.fold(request, |request, (name, value)| {
            request.header(name, value)
        }))
    }
}
