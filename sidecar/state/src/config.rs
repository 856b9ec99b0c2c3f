//! The config's `state:` section.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use signalbox_files::Secret;

/// Where quotas, breakers, idempotency keys, caches, memory and leases live. In this process unless
/// `redis` is set.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct StateConfig {
    /// The Redis or Valkey server that replicas share, as `redis://host:6379/0` or `rediss://…`.
    pub redis: Option<String>,
    /// The server's password.
    pub password: Option<Secret>,
    /// Starts every key, so that several deployments can use one server.
    pub prefix: String,
    /// How long to wait for the server before taking it to be down.
    pub timeout_ms: u64,
    /// What quotas and rate limits do while the server is down.
    pub limits_when_down: LimitsWhenDown,
    /// The memory that each family of in-process state may use, in MiB.
    pub memory_mb: usize,
}

impl Default for StateConfig {
    fn default() -> Self {
        Self {
            redis: None,
            password: None,
            prefix: "signalbox".into(),
            timeout_ms: 250,
            limits_when_down: LimitsWhenDown::PerReplica,
            memory_mb: 64,
        }
    }
}

/// What quotas and rate limits do while Redis is down.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LimitsWhenDown {
    /// Each replica enforces the whole limit on its own.
    PerReplica,
    /// Whatever has a limit is refused.
    Refuse,
}
