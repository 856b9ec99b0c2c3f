//! Counts the tokens that a loop spends.

use serde_json::Value;
use signalbox_wire::observe::rough_count;

use crate::wire::{Turn, usage};

pub struct Budget {
    max_tokens: u64,
    spent_tokens: u64,
    /// The sum of the turns' `usage` objects, until it is given to the client.
    usage: Value,
}

impl Budget {
    pub fn new(max_tokens: u64) -> Self {
        Self {
            max_tokens,
            spent_tokens: 0,
            usage: Value::Null,
        }
    }

    pub fn is_spent(&self) -> bool {
        self.spent_tokens >= self.max_tokens
    }

    /// Counts a turn. One that reports no usage is estimated from its size.
    pub fn record(&mut self, turn: &Turn, request_bytes: usize) {
        let reported = &turn.reply["usage"];
        let tokens = usage::total_tokens(reported)
            .unwrap_or_else(|| rough_count(request_bytes + turn.text.len()));
        self.spent_tokens = self.spent_tokens.saturating_add(tokens);
        usage::add(&mut self.usage, reported);
    }

    /// Takes the usage for the client's reply, from which the filter charges it.
    pub fn take_usage(&mut self) -> Value {
        self.usage.take()
    }

    /// The tokens spent, if there is usage that no reply has reported.
    pub fn unreported_tokens(&self) -> Option<u64> {
        (!self.usage.is_null()).then_some(self.spent_tokens)
    }
}
