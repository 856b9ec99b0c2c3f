//! Passes one message through every tier.

use std::time::{Duration, Instant};

use signalbox_core::bundle::Bundle;
use signalbox_protocol::history::Turn;
use signalbox_protocol::understand::Understanding;

use super::rows::Message;
use crate::cascade::{Ask, Refiner};

/// What is measured.
pub struct Evaluator<'a> {
    /// The filter's side.
    pub bundle: &'a Bundle,
    /// The tiers that follow.
    pub refiner: &'a Refiner,
    /// With none, the LLM judge and the LLM rewrite are left out.
    pub upstreams: Option<&'a dyn Ask>,
}

pub(super) struct Outcome {
    /// The result of the filter alone.
    pub filter: Understanding,
    /// The result after the last tier.
    pub last: Understanding,
    pub filter_time: Duration,
    pub total_time: Duration,
    /// Whether a later tier failed or was late.
    pub is_degraded: bool,
}

impl Evaluator<'_> {
    pub(super) async fn run(&self, text: &str, history: &[Message]) -> Outcome {
        let history: Vec<Turn<'_>> = history.iter().filter_map(Message::to_turn).collect();
        let start = Instant::now();
        let mut filter = self.bundle.understand(text, &history);
        self.bundle.complete(&mut filter, &history);
        let filter_time = start.elapsed();

        let mut last = filter.clone();
        let mut is_degraded = false;
        if self.refiner.would_reconsider(&filter) {
            match self.refiner.reconsider(filter.clone()) {
                Some(revised) => last = revised,
                None => is_degraded = true,
            }
        }
        if let Some(client) = self.upstreams {
            let skipped = self
                .refiner
                .consult(&mut last, text, &history, client)
                .await;
            is_degraded |= !skipped.is_empty();
        }
        let total_time = if filter.wants_sidecar {
            start.elapsed()
        } else {
            filter_time
        };
        Outcome {
            filter,
            last,
            filter_time,
            total_time,
            is_degraded,
        }
    }
}
