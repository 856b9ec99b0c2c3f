//! A weighted sliding window. `redis_store/count.lua` is the same algorithm on Redis's clock.

use std::time::Duration;

use tokio::time::Instant;

use crate::store::{Limit, SLOTS_PER_WINDOW, clamp_lifetime};

/// Slots of cost, oldest first.
#[derive(Default)]
pub(super) struct Window(Vec<Slot>);

#[derive(Clone, Copy)]
struct Slot {
    opened: Instant,
    expires: Instant,
    cost: u64,
}

impl Window {
    /// A copy without the slots that have expired.
    pub fn live(&self, now: Instant) -> Self {
        let live = self.0.iter().filter(|slot| slot.expires > now);
        Self(live.copied().collect())
    }

    /// How long until `cost` fits, unless it fits now.
    pub fn wait(&self, limit: &Limit<'_>, cost: u64, now: Instant) -> Option<Duration> {
        let used: u128 = self.0.iter().map(|slot| u128::from(slot.cost)).sum();
        // A full window refuses even a cost of zero.
        let needed = used + u128::from(cost.max(1));
        let mut excess = needed.saturating_sub(limit.limit.into());
        if excess == 0 {
            return None;
        }
        for slot in &self.0 {
            excess = excess.saturating_sub(slot.cost.into());
            if excess == 0 {
                return Some(slot.expires - now);
            }
        }
        // The cost is over the limit by itself.
        Some(clamp_lifetime(limit.window))
    }

    pub fn add(&mut self, cost: u64, length: Duration, now: Instant) {
        let expires = now + length;
        match self.0.last_mut() {
            Some(slot) if now - slot.opened < length / SLOTS_PER_WINDOW => {
                slot.expires = expires;
                slot.cost = slot.cost.saturating_add(cost);
            }
            _ => self.0.push(Slot {
                opened: now,
                expires,
                cost,
            }),
        }
    }

    pub fn size(&self) -> usize {
        size_of_val(self.0.as_slice())
    }
}
