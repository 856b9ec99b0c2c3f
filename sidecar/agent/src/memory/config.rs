//! The `memory:` section.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;
use signalbox_inference::EmbedderConfig;

use crate::error::Flaw;

const SECONDS_PER_DAY: u32 = 86_400;

/// What routes with `memory: true` keep, for each tenant, user and conversation.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MemoryConfig {
    /// The newest turns, which are always at hand.
    pub recent_turns: usize,
    /// How many older turns a search may add.
    pub recalled_turns: usize,
    /// Turns and entities in one conversation. Past it, the one with the least weight goes.
    pub max_items: u64,
    /// How long a turn is kept.
    pub turn_ttl_s: NonZeroU32,
    /// How long an entity, which is a value that a rule captured, is kept.
    pub entity_ttl_s: NonZeroU32,
    /// What a weight is multiplied by for each day without use.
    pub daily_decay: f64,
    /// A local embedder, for the search.
    pub embedder: EmbedderConfig,
}

impl Default for MemoryConfig {
    fn default() -> Self {
        Self {
            recent_turns: 4,
            recalled_turns: 3,
            max_items: 200,
            turn_ttl_s: days(7),
            entity_ttl_s: days(30),
            daily_decay: 0.9,
            embedder: EmbedderConfig::default(),
        }
    }
}

impl MemoryConfig {
    /// Checks the numbers.
    pub fn check(&self) -> Result<(), Flaw> {
        Flaw::ensure_in_range(self.max_items, "max_items", 2_000)?;
        if !(0.0..=1.0).contains(&self.daily_decay) {
            return Err(Flaw::new("daily_decay", "`daily_decay` is from 0 to 1"));
        }
        Ok(())
    }
}

/// `count` days, in seconds.
fn days(count: u32) -> NonZeroU32 {
    NonZeroU32::new(count * SECONDS_PER_DAY).unwrap_or(NonZeroU32::MIN)
}
