//! The `loop:`, `fallback:` and `cache:` keys of a route.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Flaw;

/// Bounds on one request's loop.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LoopLimits {
    /// Replies of a model.
    pub max_steps: u64,
    /// Tokens read and written over all steps. No step starts once they are spent.
    pub max_tokens: u64,
    /// The whole request's time.
    pub timeout_ms: u64,
    /// Calls that run at once, while the sidecar is not busy.
    pub max_parallel: u64,
    /// The longest silence on a stream.
    pub keep_alive_ms: u64,
}

impl Default for LoopLimits {
    fn default() -> Self {
        Self {
            max_steps: 12,
            max_tokens: 1_000_000,
            timeout_ms: 300_000,
            max_parallel: 8,
            keep_alive_ms: 5_000,
        }
    }
}

impl LoopLimits {
    pub(super) fn check(&self) -> Result<(), Flaw> {
        Flaw::ensure_in_range(self.max_steps, "loop/max_steps", 100)?;
        Flaw::ensure_in_range(self.max_tokens, "loop/max_tokens", u32::MAX.into())?;
        Flaw::ensure_in_range(self.timeout_ms, "loop/timeout_ms", 3_600_000)?;
        Flaw::ensure_in_range(self.max_parallel, "loop/max_parallel", 64)?;
        Flaw::ensure_in_range(self.keep_alive_ms, "loop/keep_alive_ms", 60_000)
    }
}

/// Who answers when the route's upstream does not.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FallbackConfig {
    /// Takes over after a 429 or 5xx, a failed connection, or a fourth bad call.
    pub upstream: Option<String>,
    /// The answer when no model gives one. With none, the client gets an error.
    pub reply: Option<String>,
}

/// Keeps whole answers, for the same request by the same caller.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CacheConfig {
    /// How long an answer is kept.
    pub ttl_s: std::num::NonZeroU32,
}
