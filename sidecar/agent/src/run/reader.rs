//! Reads an upstream's response: a whole reply, a stream of events, or an error.

use std::time::{Duration, Instant};

use bytes::Bytes;
use reqwest::Response;
use reqwest::header::HeaderMap;
use serde_json::Value;
use signalbox_wire::reply::Reply;

use super::response::Headers;
use super::sink::ReplySink;
use super::stop::Stop;
use crate::wire::{Dialect, Turn, sse};

/// A stream spends some 250 bytes on each token.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// The headers of an upstream's error that the client is given.
const ERROR_HEADERS: [&str; 4] = [
    "content-type",
    "retry-after",
    "retry-after-ms",
    "x-should-retry",
];

/// Why a call of a model gave no reply.
#[derive(Debug)]
pub enum ReplyFailure {
    Connection(reqwest::Error),
    /// Holds the end of a sentence that starts with the upstream's name.
    Invalid(&'static str),
}

impl ReplyFailure {
    const TOO_LARGE: Self = Self::Invalid("gave a reply of more than 64 MiB");
    const WRONG_API: Self = Self::Invalid("gave a reply that is not of the request's API");
    const ERROR_EVENT: Self = Self::Invalid("reported an error in its stream");
    const INCOMPLETE: Self = Self::Invalid("gave no whole stream");
}

impl From<reqwest::Error> for ReplyFailure {
    fn from(error: reqwest::Error) -> Self {
        Self::Connection(error)
    }
}

/// A reply that has been read to its end.
pub struct ReceivedReply {
    pub turn: Turn,
    /// Its events, if they were held back from the client.
    pub held_events: Vec<Vec<u8>>,
    /// How long it took to begin, or without a stream to arrive.
    pub latency: Duration,
}

/// Reads a reply that is not a stream, to a request that was sent at `started`.
pub async fn read_whole(
    response: Response,
    dialect: &dyn Dialect,
    started: Instant,
) -> Result<ReceivedReply, ReplyFailure> {
    let reply =
        serde_json::from_slice(&read_body(response).await?).map_err(|_| ReplyFailure::WRONG_API)?;
    let turn = dialect.read_turn(reply).ok_or(ReplyFailure::WRONG_API)?;
    Ok(ReceivedReply {
        turn,
        held_events: Vec::new(),
        latency: started.elapsed(),
    })
}

/// Reads an upstream's error, as the client would have had it without the loop.
pub async fn read_error(response: Response) -> Stop {
    let status = response.status().as_u16();
    let mut headers = Headers::new();
    for name in ERROR_HEADERS {
        if let Some(value) = response.headers().get(name)
            && let Ok(value) = value.to_str()
        {
            headers.push((name, value.to_owned()));
        }
    }
    let body = String::from_utf8_lossy_owned(read_body(response).await.unwrap_or_default());
    let reply = Reply {
        status,
        headers,
        body,
    };
    match status {
        429 | 500.. => Stop::Outage(reply),
        _ => Stop::Refused(reply),
    }
}

async fn read_body(mut response: Response) -> Result<Vec<u8>, ReplyFailure> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(ReplyFailure::TOO_LARGE);
        }
    }
    Ok(body)
}

/// Assembles a streamed reply, and passes its events on to the client as they come.
pub struct ReplyReader {
    dialect: &'static dyn Dialect,
    /// When the request was sent.
    started: Instant,
    /// Whether events are held back instead, because the route's checks must pass first.
    holds_events: bool,
    held_events: Vec<Vec<u8>>,
    decoder: sse::Decoder,
    /// The events so far, as a reply without a stream.
    reply: Value,
    received_bytes: usize,
    /// Whether the event that ends the reply has come.
    is_complete: bool,
    time_to_first_chunk: Option<Duration>,
}

impl ReplyReader {
    pub fn new(dialect: &'static dyn Dialect, started: Instant, holds_events: bool) -> Self {
        Self {
            dialect,
            started,
            holds_events,
            held_events: Vec::new(),
            decoder: sse::Decoder::default(),
            reply: Value::Null,
            received_bytes: 0,
            is_complete: false,
            time_to_first_chunk: None,
        }
    }

    pub async fn read(
        mut self,
        mut response: Response,
        sink: &mut ReplySink,
    ) -> Result<ReceivedReply, ReplyFailure> {
        // The headers would keep a second read buffer alive for the whole stream.
        *response.headers_mut() = HeaderMap::default();
        while let Some(chunk) = self.next_chunk(&mut response).await? {
            self.feed(&chunk, sink)?;
            sink.flush().await;
        }
        // Some servers leave out the blank line after the last event.
        self.feed(b"\n\n", sink)?;
        sink.flush().await;

        match self.dialect.read_turn(self.reply) {
            Some(turn) if self.is_complete => Ok(ReceivedReply {
                turn,
                held_events: self.held_events,
                latency: self.time_to_first_chunk.unwrap_or_default(),
            }),
            _ => Err(ReplyFailure::INCOMPLETE),
        }
    }

    /// A connection that breaks after the reply's last event has lost nothing.
    async fn next_chunk(&self, response: &mut Response) -> reqwest::Result<Option<Bytes>> {
        match response.chunk().await {
            Err(_) if self.is_complete => Ok(None),
            chunk => chunk,
        }
    }

    fn feed(&mut self, chunk: &[u8], sink: &mut ReplySink) -> Result<(), ReplyFailure> {
        self.time_to_first_chunk
            .get_or_insert_with(|| self.started.elapsed());
        self.received_bytes += chunk.len();
        if self.received_bytes > MAX_REPLY_BYTES {
            return Err(ReplyFailure::TOO_LARGE);
        }
        for data in self.decoder.feed(chunk) {
            if data == b"[DONE]" {
                continue;
            }
            let event: Value =
                serde_json::from_slice(&data).map_err(|_| ReplyFailure::WRONG_API)?;
            if is_error(&event) {
                return Err(ReplyFailure::ERROR_EVENT);
            }
            self.is_complete |= self.dialect.merge_event(&mut self.reply, &event);
            if self.holds_events {
                self.held_events.push(data);
            } else {
                sink.forward(event);
            }
        }
        Ok(())
    }
}

fn is_error(event: &Value) -> bool {
    !event["error"].is_null() || event["type"] == "error" || event["type"] == "response.failed"
}
