//! Server-sent events, as far as chat APIs use them: an event's data says what kind it is.

use serde_json::Value;

/// A comment, which clients skip and which keeps idle timeouts away.
pub const KEEP_ALIVE: &str = ": keep-alive\n\n";

/// Reads a stream however its bytes are split into chunks.
#[derive(Debug, Default)]
pub struct Decoder {
    line: Vec<u8>,
    data: Vec<u8>,
}

impl Decoder {
    /// The data of each event that `chunk` completes.
    pub fn feed(&mut self, chunk: &[u8]) -> Vec<Vec<u8>> {
        let mut events = Vec::new();
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece);
            if !piece.ends_with(b"\n") {
                break;
            }
            match self.line.trim_ascii_end() {
                [] if !self.data.is_empty() => events.push(std::mem::take(&mut self.data)),
                line => self.data.extend_from_slice(
                    line.strip_prefix(b"data:")
                        .unwrap_or_default()
                        .trim_ascii_start(),
                ),
            }
            self.line.clear();
        }
        events
    }
}

/// One event, named after its `type` if it has one.
pub fn frame(event: &Value) -> String {
    let data = serde_json::to_string(event).unwrap_or_default();
    match event["type"]
        .as_str()
        .filter(|kind| !kind.contains(char::is_control))
    {
        Some(kind) => ["event: ", kind, "\ndata: ", &data, "\n\n"].concat(),
        None => ["data: ", &data, "\n\n"].concat(),
    }
}
