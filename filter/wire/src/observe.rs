//! Watches a reply go by, for its token usage and its first token. It never holds or changes a
//! byte.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::Deserialize;
use signalbox_protocol::report::Usage;

/// Usage stands near the end of a body or an event, so only this much of either is kept.
const TAIL_BYTES: usize = 16 << 10;
/// The keys under which the three APIs stream what the model writes.
const TEXT_KEYS: [&[u8]; 8] = [
    b"\"content",
    b"\"text",
    b"\"delta",
    b"\"arguments",
    b"\"partial_json",
    b"\"thinking",
    b"\"reasoning_content",
    b"\"reasoning",
];

/// Inside a string the closing quote would be escaped, so this finds only keys.
static USAGE_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("\"usage\""));

/// Reads one reply, however its bytes are split into chunks.
#[derive(Debug, Default)]
pub struct Observer {
    /// Told by the first byte that is not white space, which spares asking the host for a header.
    is_stream: Option<bool>,
    /// The unfinished line of a stream, or the end of any other body.
    tail: Vec<u8>,
    reported: Reported,
    written_bytes: usize,
    text_events: usize,
}

#[derive(Debug, Default, Clone, Copy)]
struct Reported {
    input: Option<u64>,
    output: Option<u64>,
}

#[derive(Deserialize)]
struct UsageFields {
    #[serde(alias = "prompt_tokens")]
    input_tokens: Option<u64>,
    #[serde(alias = "completion_tokens")]
    output_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
}

impl Observer {
    /// Whether the stream has carried any of the model's text. Its first event often holds only a
    /// role.
    pub fn has_seen_text(&self) -> bool {
        self.text_events > 0
    }

    /// Reads the next chunk.
    pub fn feed(&mut self, mut chunk: &[u8]) {
        if self.is_stream.is_none() {
            chunk = chunk.trim_ascii_start();
            self.is_stream = chunk.first().map(|&first| first != b'{');
        }
        if self.is_stream == Some(true) {
            chunk = self.read_lines(chunk);
        } else {
            self.written_bytes = self.written_bytes.saturating_add(chunk.len());
        }
        self.tail.extend_from_slice(chunk);
        if self.tail.len() > 2 * TAIL_BYTES {
            self.tail = self
                .tail
                .split_off(self.tail.len().saturating_sub(TAIL_BYTES));
        }
    }

    /// What the reply reported, with estimates for what it left out. `input` estimates the request.
    pub fn finish(mut self, input: impl FnOnce() -> u64) -> Usage {
        let tail = std::mem::take(&mut self.tail);
        self.read_usage(&tail);
        let Reported {
            input: read,
            output,
        } = self.reported;
        // Messages reports one output token in its first event, and the real number only if the
        // stream reaches its end.
        let output = output.filter(|&output| output > 1 || self.text_events <= 1);
        Usage {
            input: read.unwrap_or_else(input),
            output: output.unwrap_or(rough_count(self.written_bytes).max(self.text_events as u64)),
            estimated: read.is_none() || output.is_none(),
        }
    }

    /// Reads each line that ends in `chunk`, and returns what is left of it.
    fn read_lines<'c>(&mut self, mut chunk: &'c [u8]) -> &'c [u8] {
        while let Some(end) = memchr::memchr2(b'\n', b'\r', chunk)
            && let Some((line, [_, rest @ ..])) = chunk.split_at_checked(end)
        {
            if self.tail.is_empty() {
                self.read_line(line);
            } else {
                let mut joined = std::mem::take(&mut self.tail);
                joined.extend_from_slice(line);
                self.read_line(&joined);
            }
            chunk = rest;
        }
        chunk
    }

    fn read_line(&mut self, line: &[u8]) {
        self.read_usage(line);
        if line.starts_with(b"data:")
            && let Some(length) = text_length(line)
        {
            self.written_bytes = self.written_bytes.saturating_add(length);
            self.text_events = self.text_events.saturating_add(1);
        }
    }

    /// Keeps the largest of each figure: streams report running totals, and nothing a model writes
    /// can then lower one.
    fn read_usage(&mut self, json: &[u8]) {
        for key in USAGE_KEY.find_iter(json) {
            let after_key = key.saturating_add(USAGE_KEY.needle().len());
            let Some(usage) = json.get(after_key..).and_then(parse_usage) else {
                continue;
            };
            let inputs = [
                usage.input_tokens,
                usage.cache_creation_input_tokens,
                usage.cache_read_input_tokens,
            ];
            self.reported.input = self
                .reported
                .input
                .max(inputs.into_iter().flatten().reduce(u64::saturating_add));
            self.reported.output = self.reported.output.max(usage.output_tokens);
        }
    }
}

/// The object that is the value of a `usage` key. Any JSON may follow it.
fn parse_usage(after_key: &[u8]) -> Option<UsageFields> {
    let object = value_after(after_key).filter(|value| value.starts_with(b"{"))?;
    UsageFields::deserialize(&mut serde_json::Deserializer::from_slice(object)).ok()
}

/// What follows the colon that `after_key` starts with.
fn value_after(after_key: &[u8]) -> Option<&[u8]> {
    let value = after_key.trim_ascii_start().strip_prefix(b":")?;
    Some(value.trim_ascii_start())
}

/// Roughly how many bytes of the model's text an event carries.
fn text_length(event: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b':', event).find_map(|colon| {
        let (before, rest) = event.split_at_checked(colon)?;
        let text = value_after(rest)?.strip_prefix(b"\"")?;
        let key = before.trim_ascii_end().strip_suffix(b"\"")?;
        TEXT_KEYS.iter().find(|wanted| key.ends_with(wanted))?;
        memchr::memchr(b'"', text).filter(|&length| length > 0)
    })
}

/// Stands in for the usage that a reply did not report, from the size of what was sent or written.
pub fn rough_count(bytes: usize) -> u64 {
    bytes.div_ceil(4) as u64
}

#[cfg(test)]
mod tests;
