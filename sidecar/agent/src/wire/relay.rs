//! Joins the streams of several turns into what a client reads as one reply.

use serde_json::Value;

use super::sse;

/// The state of the client's stream.
#[derive(Debug, Default)]
pub struct Relay {
    /// Whether some of the present turn has been passed on, so that no other can take its place.
    pub is_mid_turn: bool,
    /// The id under which the reply was opened.
    pub id: Option<Value>,
    /// Whether a Chat client asked for the usage in a chunk of its own.
    pub(super) wants_usage_chunk: bool,
    /// The present turn's `response.created`, until the turn shows something.
    pub(super) created_event: Option<Value>,
    /// The finished items, which a Responses stream repeats at its end.
    pub(super) output: Vec<Value>,
    /// Events that wait to be sent.
    pending: String,
    event_count: u64,
    /// The present turn's blocks that the client sees, by the model's indexes.
    visible_blocks: Vec<Value>,
    /// How many blocks earlier turns showed.
    earlier_blocks: usize,
    last_text: Option<LastText>,
}

/// When text was last passed on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum LastText {
    ThisTurn,
    EarlierTurn,
}

impl Relay {
    pub fn new(wants_usage_chunk: bool) -> Self {
        Self {
            wants_usage_chunk,
            ..Self::default()
        }
    }

    pub fn end_turn(&mut self) {
        self.earlier_blocks += self.visible_blocks.len();
        self.visible_blocks.clear();
        if self.last_text.is_some() {
            self.last_text = Some(LastText::EarlierTurn);
        }
        self.is_mid_turn = false;
    }

    /// Takes the events that wait to be sent.
    pub fn take_pending(&mut self) -> String {
        std::mem::take(&mut self.pending)
    }

    pub(super) fn send(&mut self, event: &Value) {
        self.event_count += 1;
        self.pending.push_str(&sse::frame(event));
    }

    /// Sends the marker that ends a Chat stream.
    pub(super) fn send_done(&mut self) {
        self.pending.push_str("data: [DONE]\n\n");
    }

    pub(super) fn event_count(&self) -> u64 {
        self.event_count
    }

    /// Notes that text is passed on, and returns whether it directly follows an earlier turn's.
    pub(super) fn record_text(&mut self) -> bool {
        let previous = self.last_text.replace(LastText::ThisTurn);
        previous == Some(LastText::EarlierTurn)
    }

    /// Lets the client see the model's block `index`.
    pub(super) fn show_block(&mut self, index: &Value) {
        self.visible_blocks.push(index.clone());
    }

    /// The client's index for the model's block `index`, if the client sees that block.
    pub(super) fn client_index(&self, index: &Value) -> Option<usize> {
        let position = self
            .visible_blocks
            .iter()
            .rposition(|visible| visible == index)?;
        Some(self.earlier_blocks + position)
    }

    pub(super) fn earlier_blocks(&self) -> usize {
        self.earlier_blocks
    }
}
