//! What happens to the body of a chat's response.

use std::mem;

use signalbox_wire::observe::Observer;

/// A response whose headers have gone to the client.
pub struct Response {
    /// Whether the request had been sent on when the response began.
    pub was_forwarded: bool,
    pub body: BodyHandling,
}

/// Headers leave before the body is read, so this is chosen from the headers alone.
pub enum BodyHandling {
    /// A model's answer, which is read for its usage and its first token.
    Observe(Observer),
    /// Envoy's own error, which gets this body.
    Replace(String),
    /// Anything else, which is not even copied into the VM.
    Ignore,
}

/// What becomes of one chunk of a response's body.
pub enum Chunk {
    Pass,
    Replace(String),
}

impl Response {
    /// Whether any of the model's text has gone by.
    pub fn has_seen_text(&self) -> bool {
        matches!(&self.body, BodyHandling::Observe(observer) if observer.has_seen_text())
    }

    /// Handles the next chunk, which `read` copies from the host.
    pub fn on_chunk(&mut self, read: impl FnOnce() -> Vec<u8>) -> Chunk {
        match &mut self.body {
            BodyHandling::Observe(observer) => {
                observer.feed(&read());
                Chunk::Pass
            }
            // The first chunk becomes the whole body, and any later one becomes empty.
            BodyHandling::Replace(body) => Chunk::Replace(mem::take(body)),
            BodyHandling::Ignore => Chunk::Pass,
        }
    }

    /// What read the body, if it was a model's answer.
    pub fn into_observer(self) -> Option<Observer> {
        match self.body {
            BodyHandling::Observe(observer) => Some(observer),
            BodyHandling::Replace(_) | BodyHandling::Ignore => None,
        }
    }
}
