//! From a chat's response to its record and its charge.

use signalbox_protocol::callout::Skipped;
use signalbox_protocol::headers;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_wire::observe::Observer;

use super::Chat;
use super::response::{BodyHandling, Chunk, Response};
use super::state::State;
use crate::host::{Buffer, HeaderMap, Host};
use crate::plugin::host_ext::HostExt;
use crate::plugin::worker::Worker;

const BUFFER_OVERFLOW: &str = "the request, with any prompt and passages that Signalbox adds, is \
                               larger than Envoy's buffer; raise \
                               per_connection_buffer_limit_bytes as `signalbox render` does";

impl Chat {
    /// The response may be the upstream's, the filter's own or Envoy's.
    pub fn on_response_headers(&mut self, host: &impl Host) {
        let status = host.status(HeaderMap::Response);
        let was_forwarded = self.state.was_forwarded();
        let is_shadow = self.shadow_copy.is_some();
        let body = match status {
            200..300 if was_forwarded => BodyHandling::Observe(Observer::default()),
            413 if !is_shadow && host.response_code_details() == b"request_payload_too_large" => {
                self.explain_buffer_overflow(host)
            }
            _ => BodyHandling::Ignore,
        };
        self.state = State::Responding(Response {
            was_forwarded,
            body,
        });

        if let Some(exchange) = &mut self.exchange {
            exchange.record.status = status;
            for (name, value) in exchange.client_headers() {
                host.set_header(HeaderMap::Response, name, &value);
            }
        } else if was_forwarded && !is_shadow {
            let skipped = Skipped::Policy.as_str();
            host.set_header(HeaderMap::Response, headers::DEGRADED, skipped);
        }
    }

    pub fn on_response_body(&mut self, host: &impl Host, size: usize) -> Chunk {
        let State::Responding(response) = &mut self.state else {
            return Chunk::Pass;
        };
        let had_seen_text = response.has_seen_text();
        let chunk = response.on_chunk(|| host.body(Buffer::Response, size));
        if !had_seen_text
            && response.has_seen_text()
            && let Some(exchange) = &mut self.exchange
        {
            exchange.record.micros.first_token = Some(host.micros_since(self.received_at));
        }
        chunk
    }

    /// Queues the request's record, charges its tenant and gives back its lease.
    pub fn on_done(&mut self, worker: &Worker<impl Host>) {
        let host = &worker.host;
        let observer = match self.state.take() {
            State::Responding(response) => response.into_observer(),
            // The client left before the response began, but the model was sent the prompt.
            State::Forwarded => Some(Observer::default()),
            _ => None,
        };
        let Some(mut exchange) = self.exchange.take() else {
            return;
        };
        exchange.record.micros.total = host.micros_since(self.received_at);
        // A shadowed request is decided only here, so that it was not delayed. The outcome goes no
        // further than the record.
        if let Some(copy) = self.shadow_copy.take() {
            match copy {
                Ok(body) => _ = exchange.begin(&worker.proxy, body),
                Err(refusal) => _ = exchange.refuse(&refusal),
            }
            exchange.record.shadow = true;
        }
        if let Some(observer) = observer {
            exchange.record.usage = Some(observer.finish(|| exchange.input_estimate()));
        }

        let release =
            exchange.release(|| host.response_code_details().starts_with(b"upstream_reset"));
        let outbox = &mut worker.sidecar.borrow_mut().outbox;
        if !exchange.record.shadow {
            if let Some(release) = release {
                outbox.release(release);
            }
            if exchange.is_metered() {
                outbox.charge(&exchange.record);
            }
        }
        outbox.push(exchange.record);
    }

    /// Turns Envoy's plain 413 into an error of the caller's API that says what to change.
    fn explain_buffer_overflow(&mut self, host: &impl Host) -> BodyHandling {
        let reply = self.record_refusal(&Refusal::new(Cause::TooLarge, BUFFER_OVERFLOW));
        for (name, value) in &reply.headers {
            host.set_header(HeaderMap::Response, name, value);
        }
        let length = reply.body.len().to_string();
        host.set_header(HeaderMap::Response, "content-length", &length);
        BodyHandling::Replace(reply.body)
    }
}
