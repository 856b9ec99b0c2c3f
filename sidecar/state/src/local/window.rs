//! A weighted sliding window. `shared/count.lua` is the same algorithm on Redis's clock.

use std::time::Duration;

use tokio::time::Instant;

use crate::store::{Limit, SLOTS, bounded};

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
        Self(
            self.0
                .iter()
                .filter(|slot| slot.expires > now)
                .copied()
                .collect(),
        )
    }

    /// How long until `cost` fits, unless it fits now.
    pub fn wait(&self, limit: &Limit<'_>, cost: u64, now: Instant) -> Option<Duration> {
        let needed = self
            .0
            .iter()
            .map(|slot| u128::from(slot.cost))
            .sum::<u128>()
            + u128::from(cost.max(1));
        let mut excess = needed
            .checked_sub(limit.limit.into())
            .filter(|excess| *excess > 0)?;
        let freeing = self.0.iter().find(|slot| {
            excess = excess.saturating_sub(slot.cost.into());
            excess == 0
        });
        Some(freeing.map_or(bounded(limit.window), |slot| slot.expires - now))
    }

    pub fn add(&mut self, cost: u64, length: Duration, now: Instant) {
        let expires = now + length;
        match self.0.last_mut() {
            Some(slot) if now - slot.opened < length / SLOTS => {
                *slot = Slot {
                    expires,
                    cost: slot.cost.saturating_add(cost),
                    ..*slot
                };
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
