//! The client's side of a loop: one response, whose status is held back for as long as nothing has
//! to be sent.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use serde_json::{Value, json};
use signalbox_protocol::policy::Api;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_wire::reply::{Answer, Reply};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::transcript::Request;
use crate::wire::{self, Dialect, Relay, sse};

/// Past this many unsent parts, a slow client holds up the model's stream.
const BACKLOG: usize = 8;

/// A loop's HTTP response.
pub struct Response {
    /// The status, the headers, and the body or its start.
    pub reply: Reply,
    /// The rest of a stream.
    pub rest: Option<BoxStream<'static, String>>,
}

impl From<Reply> for Response {
    fn from(reply: Reply) -> Self {
        Self { reply, rest: None }
    }
}

enum Part {
    /// Headers, which count if the response has not begun.
    Notes(Vec<(&'static str, String)>),
    Events(String),
    /// An answer without a stream, or an error.
    Whole(Box<Reply>),
}

/// What the loop writes to.
pub struct Client {
    api: Api,
    dialect: &'static dyn Dialect,
    model: String,
    /// Absent when the client asked for no stream.
    relay: Option<Relay>,
    parts: mpsc::Sender<Part>,
}

/// What the response is read from.
pub struct Outlet {
    api: Api,
    parts: mpsc::Receiver<Part>,
}

impl Client {
    pub fn new(api: Api, request: &Request) -> (Self, Outlet) {
        let (sender, parts) = mpsc::channel(BACKLOG);
        let relay = request
            .stream
            .then(|| Relay::new(request.wants_usage_chunk));
        let model = request.model.clone();
        (
            Self {
                api,
                dialect: wire::dialect(api),
                model,
                relay,
                parts: sender,
            },
            Outlet { api, parts },
        )
    }

    pub fn streams(&self) -> bool {
        self.relay.is_some()
    }

    pub fn is_mid_turn(&self) -> bool {
        self.relay.as_ref().is_some_and(|relay| relay.is_mid_turn)
    }

    /// The id under which the stream was opened.
    pub fn stream_id(&self) -> Option<&str> {
        self.relay.as_ref()?.id.as_ref()?.as_str()
    }

    /// A client that has left is noticed by the loop being dropped.
    async fn send(&self, part: Part) {
        let _ = self.parts.send(part).await;
    }

    pub async fn note(&self, headers: Vec<(&'static str, String)>) {
        self.send(Part::Notes(headers)).await;
    }

    pub fn relay(&mut self, event: Value) {
        if let Some(relay) = &mut self.relay {
            self.dialect.relay(relay, event);
        }
    }

    pub async fn flush(&mut self) {
        let events = self
            .relay
            .as_mut()
            .map(|relay| std::mem::take(&mut relay.pending));
        if let Some(events) = events.filter(|events| !events.is_empty()) {
            self.send(Part::Events(events)).await;
        }
    }

    pub fn end_turn(&mut self) {
        self.relay.iter_mut().for_each(Relay::end_turn);
    }

    /// Passes on the events of a turn that was held back.
    pub fn release(&mut self, held: Vec<Vec<u8>>) {
        held.iter()
            .filter_map(|data| serde_json::from_slice(data).ok())
            .for_each(|event| self.relay(event));
        self.end_turn();
    }

    /// Ends the response as `whole` ends, with `calls` for the client to make.
    pub async fn finish(&mut self, mut whole: Value, calls: Vec<Value>, usage: Value) {
        self.dialect.leave_calls(&mut whole, &calls);
        if !usage.is_null() {
            whole["usage"] = usage;
        }
        let Some(relay) = &mut self.relay else {
            let headers = vec![("content-type", "application/json".to_owned())];
            let body = serde_json::to_string(&whole).unwrap_or_default();
            return self
                .send(Part::Whole(
                    Reply {
                        status: 200,
                        headers,
                        body,
                    }
                    .into(),
                ))
                .await;
        };
        self.dialect.finish(relay, whole, calls);
        self.flush().await;
    }

    /// Answers with `text`, as a model would.
    pub async fn say(&mut self, text: &str, usage: Value) {
        let answer = Answer {
            api: self.api,
            stream: true,
            model: &self.model,
            text,
            created: crate::now(),
        };
        let events = sse::Decoder::default().feed(answer.reply().body.as_bytes());
        let whole = serde_json::from_str(
            &Answer {
                stream: false,
                ..answer
            }
            .reply()
            .body,
        )
        .unwrap_or_default();
        self.release(events);
        self.finish(whole, Vec::new(), usage).await;
    }

    pub async fn fail(&self, reply: Reply) {
        self.send(Part::Whole(reply.into())).await;
    }
}

impl Outlet {
    /// Waits for the response to begin. On a stream, `keep_alive` is the longest silence.
    pub async fn respond(
        mut self,
        task: AbortOnDropHandle<()>,
        keep_alive: Option<Duration>,
    ) -> Response {
        let silence = keep_alive.unwrap_or(Duration::MAX);
        let mut headers = Vec::new();
        let begin = async {
            loop {
                match self.parts.recv().await {
                    Some(Part::Notes(notes)) => headers = notes,
                    Some(Part::Events(events)) => return Ok(events),
                    Some(Part::Whole(reply)) => return Err(*reply),
                    None => {
                        let refusal = Refusal::new(
                            Cause::NoAnswer,
                            "the loop failed; the sidecar's log says why",
                        );
                        return Err(Reply::refusal(self.api, &refusal));
                    }
                }
            }
        };
        let body = match timeout(silence, begin)
            .await
            .unwrap_or_else(|_| Ok(sse::KEEP_ALIVE.to_owned()))
        {
            Ok(events) => events,
            Err(mut reply) => {
                reply.headers.append(&mut headers);
                // The loop has only its metrics left to count.
                task.detach();
                return reply.into();
            }
        };
        headers.extend([
            ("content-type", "text/event-stream".to_owned()),
            ("cache-control", "no-cache".to_owned()),
        ]);
        let rest = stream::unfold((self, task), move |(mut outlet, task)| async move {
            let events = timeout(silence, outlet.next())
                .await
                .unwrap_or_else(|_| Some(sse::KEEP_ALIVE.to_owned()))?;
            Some((events, (outlet, task)))
        });
        Response {
            reply: Reply {
                status: 200,
                headers,
                body,
            },
            rest: Some(rest.boxed()),
        }
    }

    async fn next(&mut self) -> Option<String> {
        loop {
            match self.parts.recv().await? {
                Part::Notes(_) => {}
                Part::Events(events) => return Some(events),
                Part::Whole(reply) => return Some(error_event(self.api, &reply)),
            }
        }
    }
}

/// An error on a stream that has begun, which the official clients raise and do not retry.
fn error_event(api: Api, reply: &Reply) -> String {
    let body: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    let error = Some(&body["error"]).filter(|error| error.is_object()).cloned().unwrap_or_else(
        || json!({"type": "api_error", "message": format!("the upstream answered with status {}", reply.status)}),
    );
    sse::frame(&match api {
        Api::Chat => json!({"error": error}),
        Api::Messages => json!({"type": "error", "error": error}),
        Api::Responses => {
            json!({"type": "error", "code": error["code"], "message": error["message"], "error": error})
        }
    })
}
