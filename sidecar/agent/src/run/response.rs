//! Turns what a loop sends into one HTTP response, whose status is held back for as long as nothing
//! has to be sent.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use serde_json::{Value, json};
use signalbox_protocol::policy::Api;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_wire::reply::Reply;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::wire::sse;

/// Past this many unsent parts, a slow client holds up the model's stream.
const BACKLOG: usize = 8;

pub type Headers = Vec<(&'static str, String)>;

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

/// What a loop sends towards its client.
pub enum Part {
    /// Replaces the headers sent before. It counts only if the response has not begun.
    Headers(Headers),
    Events(String),
    /// An answer without a stream, or an error.
    Whole(Box<Reply>),
}

/// How a response begins.
enum Start {
    /// With these events.
    Stream(String),
    Whole(Reply),
}

/// The end of a loop's channel from which its response is read.
pub struct ResponseReceiver {
    api: Api,
    parts: mpsc::Receiver<Part>,
}

pub fn channel(api: Api) -> (mpsc::Sender<Part>, ResponseReceiver) {
    let (sender, parts) = mpsc::channel(BACKLOG);
    (sender, ResponseReceiver { api, parts })
}

impl ResponseReceiver {
    /// Waits for the response to begin. On a stream, `keep_alive` is the longest silence.
    pub async fn into_response(
        mut self,
        task: AbortOnDropHandle<()>,
        keep_alive: Option<Duration>,
    ) -> Response {
        let max_silence = keep_alive.unwrap_or(Duration::MAX);
        let mut headers = Headers::new();
        let start = timeout(max_silence, self.start(&mut headers)).await;
        let body = match start {
            Ok(Start::Stream(events)) => events,
            Ok(Start::Whole(mut reply)) => {
                reply.headers.append(&mut headers);
                // The loop has only its metrics left to count.
                task.detach();
                return reply.into();
            }
            Err(_elapsed) => sse::KEEP_ALIVE.to_owned(),
        };
        headers.push(("content-type", "text/event-stream".to_owned()));
        headers.push(("cache-control", "no-cache".to_owned()));
        Response {
            reply: Reply {
                status: 200,
                headers,
                body,
            },
            rest: Some(self.into_stream(task, max_silence)),
        }
    }

    /// Waits for the start of the body, and keeps the newest `headers` that come before it.
    async fn start(&mut self, headers: &mut Headers) -> Start {
        while let Some(part) = self.parts.recv().await {
            match part {
                Part::Headers(newest) => *headers = newest,
                Part::Events(events) => return Start::Stream(events),
                Part::Whole(reply) => return Start::Whole(*reply),
            }
        }
        let refusal = Refusal::new(
            Cause::NoAnswer,
            "the loop failed; the sidecar's log says why",
        );
        Start::Whole(Reply::refusal(self.api, &refusal))
    }

    /// The stream owns the loop's `task`, so that a client that leaves ends the loop.
    fn into_stream(
        self,
        task: AbortOnDropHandle<()>,
        max_silence: Duration,
    ) -> BoxStream<'static, String> {
        let events = stream::unfold((self, task), move |(mut receiver, task)| async move {
            let events = match timeout(max_silence, receiver.next_events()).await {
                Ok(events) => events?,
                Err(_elapsed) => sse::KEEP_ALIVE.to_owned(),
            };
            Some((events, (receiver, task)))
        });
        events.boxed()
    }

    async fn next_events(&mut self) -> Option<String> {
        loop {
            match self.parts.recv().await? {
                Part::Headers(_) => {}
                Part::Events(events) => return Some(events),
                Part::Whole(reply) => return Some(error_event(self.api, &reply)),
            }
        }
    }
}

/// An error on a stream that has begun, which the official clients raise and do not retry.
fn error_event(api: Api, reply: &Reply) -> String {
    let body: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    let error = if body["error"].is_object() {
        body["error"].clone()
    } else {
        let message = format!("the upstream answered with status {}", reply.status);
        json!({"type": "api_error", "message": message})
    };
    let event = match api {
        Api::Chat => json!({"error": error}),
        Api::Messages => json!({"type": "error", "error": error}),
        Api::Responses => json!({
            "type": "error",
            "code": error["code"],
            "message": error["message"],
            "error": error,
        }),
    };
    sse::frame(&event)
}
