//! Server-sent events, as far as chat APIs use them: an event's data says what kind it is.

use serde_json::Value;

/// A comment, which clients skip and which keeps idle timeouts away.
pub const KEEP_ALIVE: &str = ": keep-alive\n\n";

/// Reads a stream however its bytes are split into chunks.
#[derive(Debug, Default)]
pub struct Decoder {
    /// The line that has not ended yet.
    line: Vec<u8>,
    /// The data of the event that has not ended yet.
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
            let line = self.line.trim_ascii_end();
            if let Some(data) = line.strip_prefix(b"data:") {
                self.data.extend_from_slice(data.trim_ascii_start());
            } else if line.is_empty() && !self.data.is_empty() {
                events.push(std::mem::take(&mut self.data));
            }
            self.line.clear();
        }
        events
    }
}

/// One event, named after its `type` if it has one.
pub fn frame(event: &Value) -> String {
    let data = serde_json::to_string(event).unwrap_or_default();
    match event["type"].as_str() {
        Some(kind) if !kind.contains(char::is_control) => {
            ["event: ", kind, "\ndata: ", &data, "\n\n"].concat()
        }
        _ => ["data: ", &data, "\n\n"].concat(),
    }
}
