//! The parts of a descriptor that govern failure, caching and results.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Descriptor;
use super::error::{DescriptorError, ensure, ensure_within};

const DAY_S: u64 = 24 * 3600;
const YEAR_S: u64 = 366 * DAY_S;
const MAX_BREAKER_FAILURES: u64 = 1_000_000;
const MIN_RESULT_TOKENS: u64 = 50;
const MAX_RESULT_TOKENS: u64 = 100_000;
const MAX_RESULT_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct BreakerPolicy {
    /// This many failed calls in a row open the breaker.
    pub failures: u64,
    /// How long it stays open before one call may probe the tool.
    pub cooldown_ms: u64,
}

impl Default for BreakerPolicy {
    fn default() -> Self {
        Self {
            failures: 5,
            cooldown_ms: 30_000,
        }
    }
}

impl BreakerPolicy {
    pub(super) fn check(&self) -> Result<(), DescriptorError> {
        ensure_within(self.failures, "breaker/failures", 1..=MAX_BREAKER_FAILURES)?;
        ensure_within(self.cooldown_ms, "breaker/cooldown_ms", 1..=DAY_S * 1000)
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct MaintenanceWindow {
    /// When the first window begins, with an offset: `2027-03-07T02:00:00+08:00`.
    #[schemars(with = "String")]
    start: Timestamp,
    minutes: u64,
    repeat: Option<Repeat>,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Repeat {
    Daily,
    Weekly,
}

impl MaintenanceWindow {
    pub(super) fn check(&self) -> Result<(), DescriptorError> {
        let longest = self.period_s().unwrap_or(YEAR_S) / 60;
        let cause = format!("this window must last from 1 to {longest} minutes");
        ensure((1..=longest).contains(&self.minutes), "maintenance", cause)
    }

    fn period_s(&self) -> Option<u64> {
        self.repeat.map(|repeat| match repeat {
            Repeat::Daily => DAY_S,
            Repeat::Weekly => 7 * DAY_S,
        })
    }

    /// The time until the window ends, if `now` is inside it.
    pub fn remaining(&self, now: Timestamp) -> Option<Duration> {
        let mut elapsed_s = u64::try_from(now.as_second() - self.start.as_second()).ok()?;
        if let Some(period_s) = self.period_s() {
            elapsed_s %= period_s;
        }
        let length_s = self.minutes * 60;
        (elapsed_s < length_s).then(|| Duration::from_secs(length_s - elapsed_s))
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CachePolicy {
    /// How long a result is fresh.
    pub ttl_s: u64,
    /// How much longer it may be served, marked stale, while the tool is down.
    #[serde(default)]
    pub stale_s: u64,
    /// Keeps users' results apart. That is always so for a tool that is bound to the user.
    #[serde(default)]
    pub per_user: bool,
    /// Also serves the result of a call whose text means the same.
    pub semantic: Option<SemanticPolicy>,
}

impl CachePolicy {
    /// How long a result is stored, fresh and then stale.
    pub fn lifetime(&self) -> Duration {
        Duration::from_secs(self.ttl_s + self.stale_s)
    }

    pub(super) fn check(&self, descriptor: &Descriptor) -> Result<(), DescriptorError> {
        ensure(
            descriptor.idempotent,
            "cache",
            "only a tool with `idempotent: true` can be cached",
        )?;
        ensure_within(self.ttl_s, "cache/ttl_s", 1..=YEAR_S)?;
        ensure_within(self.stale_s, "cache/stale_s", 0..=YEAR_S)?;
        if let Some(semantic) = &self.semantic {
            semantic.check(descriptor)?;
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SemanticPolicy {
    /// The one argument that is compared by meaning. The others must be equal.
    pub argument: String,
    /// The least cosine similarity that counts as the same.
    #[serde(default = "default_threshold")]
    pub threshold: f32,
    /// The share of matches that are checked against a real call.
    #[serde(default = "default_verify")]
    pub verify: f32,
}

fn default_threshold() -> f32 {
    0.92
}

fn default_verify() -> f32 {
    0.05
}

impl SemanticPolicy {
    fn check(&self, descriptor: &Descriptor) -> Result<(), DescriptorError> {
        descriptor.ensure_argument(&self.argument, "cache/semantic/argument")?;
        ensure(
            !descriptor.bind.contains_key(&self.argument),
            "cache/semantic/argument",
            "a bound argument must match exactly",
        )?;
        ensure(
            (0.5..=1.0).contains(&self.threshold),
            "cache/semantic/threshold",
            "`threshold` must be from 0.5 to 1",
        )?;
        ensure(
            (0.0..=1.0).contains(&self.verify),
            "cache/semantic/verify",
            "`verify` must be from 0 to 1",
        )
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct ResultPolicy {
    /// The only fields to keep, as dotted paths that pass through lists: `items.sku`.
    pub fields: Vec<String>,
    /// New names for fields, by dotted path.
    pub rename: BTreeMap<String, String>,
    /// A longer result is cut to this many tokens (`o200k_base`).
    pub max_tokens: usize,
    /// Reading a reply stops at this many bytes, and the call fails.
    pub max_bytes: usize,
}

impl Default for ResultPolicy {
    fn default() -> Self {
        Self {
            fields: Vec::new(),
            rename: BTreeMap::new(),
            max_tokens: 2000,
            max_bytes: 4 << 20,
        }
    }
}

impl ResultPolicy {
    pub(super) fn check(&self) -> Result<(), DescriptorError> {
        ensure_within(
            self.max_tokens as u64,
            "result/max_tokens",
            MIN_RESULT_TOKENS..=MAX_RESULT_TOKENS,
        )?;
        ensure_within(
            self.max_bytes as u64,
            "result/max_bytes",
            1..=MAX_RESULT_BYTES,
        )
    }
}
