//! Agent routing, the tool loop, plans, memory and answer checks.
//!
//! A [`Fleet`] shares out requests among a team's own agents. [`Loops`] serves the routes on which
//! the sidecar calls the model itself, once a [`Ticket`] has admitted the request. A [`Plan`] runs
//! tools as a graph, and [`Replies`] renders their results with no model.
// Proving that a loop can move between threads goes through all of the HTTP client's types.
#![recursion_limit = "256"]

mod checks;
mod clock;
mod digest;
mod error;
mod memory;
mod metrics;
mod plan;
mod pool;
mod replies;
mod run;
mod ticket;
mod wire;

pub use crate::checks::{Checks, ChecksConfig};
pub use crate::clock::now;
pub use crate::error::Flaw;
pub use crate::memory::{Memory, MemoryConfig};
pub use crate::plan::{Plan, PlanError, Report, Setting};
pub use crate::pool::{AgentSpec, AgentsConfig, Fleet, Need, Permit};
pub use crate::replies::{Replies, ReplyError, Templates, Worded};
pub use crate::run::{
    CacheConfig, FallbackConfig, Host, Job, LoopLimits, LoopRoute, LoopSettings, Loops, Response,
};
pub use crate::ticket::{Ticket, Tickets, TicketsConfig};
