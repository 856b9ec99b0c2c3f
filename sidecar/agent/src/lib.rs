//! Agent routing, the tool loop, plans, memory and answer checks.
//!
//! A [`Fleet`] gives requests slots at a team's own agents. [`Loops`] serves the routes on which
//! the sidecar calls the model itself, once a [`Ticket`] has admitted the request. A [`Plan`] runs
//! tools as a graph, and [`Replies`] words their results with no model.
// Proving that a loop can move between threads goes through all of the HTTP client's types.
#![recursion_limit = "256"]

mod checks;
mod fleet;
mod memory;
mod metrics;
mod plan;
mod replies;
mod run;
mod ticket;
mod wire;

pub use crate::{
    checks::{Checks, ChecksConfig},
    fleet::{AgentSpec, AgentsConfig, Fleet, Need, Slot},
    memory::{Memory, MemoryConfig},
    plan::{Plan, PlanError, Report, Setting},
    replies::{Replies, ReplyError, Templates, Worded},
    run::{
        CacheConfig, FallbackConfig, Host, Job, LoopLimits, LoopRoute, LoopSettings, Loops,
        Response,
    },
    ticket::{Ticket, Tickets, TicketsConfig},
};

/// What is wrong with a part of the config, and at which of its keys.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Flaw {
    /// A path such as `checks/schema`, relative to what was checked.
    pub key: String,
    /// What is wrong.
    pub cause: String,
}

impl Flaw {
    fn new(key: &str, cause: impl ToString) -> Self {
        Self {
            key: key.to_owned(),
            cause: cause.to_string(),
        }
    }

    fn unless(holds: bool, key: &str, cause: impl ToString) -> Result<(), Self> {
        if holds {
            Ok(())
        } else {
            Err(Self::new(key, cause))
        }
    }

    fn unless_within(value: u64, key: &str, most: u64) -> Result<(), Self> {
        let name = key.rsplit('/').next().unwrap_or(key);
        Self::unless(
            (1..=most).contains(&value),
            key,
            format!("`{name}` must be from 1 to {most}"),
        )
    }
}

/// Now, in seconds since 1970.
pub fn now() -> u64 {
    std::time::SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}

/// A key that no other parts give, since JSON keeps them apart.
fn digest(parts: &impl serde::Serialize) -> String {
    blake3::hash(&serde_json::to_vec(parts).unwrap_or_default()).to_string()
}
