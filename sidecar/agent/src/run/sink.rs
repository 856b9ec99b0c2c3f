//! Writes a loop's turns as the one reply that its client sees.

use serde_json::Value;
use signalbox_protocol::policy::Api;
use signalbox_wire::reply::{Answer, Reply};
use tokio::sync::mpsc;

use super::request::Request;
use super::response::{Headers, Part};
use crate::clock;
use crate::wire::{self, Dialect, Relay, sse};

pub struct ReplySink {
    api: Api,
    dialect: &'static dyn Dialect,
    /// The model that the client asked for.
    model: String,
    /// Absent when the client asked for no stream.
    relay: Option<Relay>,
    parts: mpsc::Sender<Part>,
}

impl ReplySink {
    pub fn new(api: Api, request: &Request, parts: mpsc::Sender<Part>) -> Self {
        Self {
            api,
            dialect: wire::dialect(api),
            model: request.model.clone(),
            relay: request
                .stream
                .then(|| Relay::new(request.wants_usage_chunk)),
            parts,
        }
    }

    pub fn is_streaming(&self) -> bool {
        self.relay.is_some()
    }

    /// Whether the client has seen part of the present turn, so that no other can take its place.
    pub fn is_mid_turn(&self) -> bool {
        self.relay.as_ref().is_some_and(|relay| relay.is_mid_turn)
    }

    /// The id under which the stream was opened.
    pub fn stream_id(&self) -> Option<&str> {
        self.relay.as_ref()?.id.as_ref()?.as_str()
    }

    /// Sets the response's extra headers, unless it has begun.
    pub async fn set_headers(&self, headers: Headers) {
        self.send(Part::Headers(headers)).await;
    }

    /// Queues one of a model's events for the next [`Self::flush`].
    pub fn forward(&mut self, event: Value) {
        if let Some(relay) = &mut self.relay {
            self.dialect.forward_event(relay, event);
        }
    }

    /// Queues the events of a whole turn, each given as JSON.
    pub fn forward_turn(&mut self, events: Vec<Vec<u8>>) {
        for json in events {
            if let Ok(event) = serde_json::from_slice(&json) {
                self.forward(event);
            }
        }
        self.end_turn();
    }

    pub fn end_turn(&mut self) {
        if let Some(relay) = &mut self.relay {
            relay.end_turn();
        }
    }

    pub async fn flush(&mut self) {
        let Some(relay) = &mut self.relay else {
            return;
        };
        let events = relay.take_pending();
        if !events.is_empty() {
            self.send(Part::Events(events)).await;
        }
    }

    /// Ends the response as `reply` ends, with `calls` for the client to make.
    pub async fn finish(&mut self, mut reply: Value, calls: Vec<Value>, usage: Value) {
        self.dialect.replace_calls(&mut reply, &calls);
        if !usage.is_null() {
            reply["usage"] = usage;
        }
        if let Some(relay) = &mut self.relay {
            self.dialect.finish_stream(relay, reply, calls);
            self.flush().await;
        } else {
            let whole = Box::new(Reply {
                status: 200,
                headers: vec![("content-type", "application/json".to_owned())],
                body: serde_json::to_string(&reply).unwrap_or_default(),
            });
            self.send(Part::Whole(whole)).await;
        }
    }

    /// Ends the response with `text`, as a model would.
    pub async fn finish_with_text(&mut self, text: &str, usage: Value) {
        let streamed = Answer {
            api: self.api,
            stream: true,
            model: &self.model,
            text,
            created: clock::now(),
        };
        let whole = Answer {
            stream: false,
            ..streamed
        };
        let events = sse::Decoder::default().feed(streamed.reply().body.as_bytes());
        let reply = serde_json::from_str(&whole.reply().body).unwrap_or_default();
        self.forward_turn(events);
        self.finish(reply, Vec::new(), usage).await;
    }

    /// Ends the response with the error `reply`.
    pub async fn fail(&self, reply: Reply) {
        self.send(Part::Whole(Box::new(reply))).await;
    }

    async fn send(&self, part: Part) {
        // Sending fails only once the client has left, and then the loop is dropped anyway.
        let _ = self.parts.send(part).await;
    }
}
