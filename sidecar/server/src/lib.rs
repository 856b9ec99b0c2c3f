//! The sidecar: the callout, the HTTP API, and the reload and rollout of configs.
//!
//! A [`Sidecar`] holds all that was built from a config, and a [`Server`] serves it over HTTP.

mod callout;
mod decisions;
mod explain;
mod http;
mod metrics;
mod models;
mod proxies;
mod reload;
mod rollout;
mod server;
mod sidecar;
mod telemetry;

pub use callout::{Effects, tool_caller};
pub use explain::{Explanation, Probe, explain};
pub use models::Asker;
pub use server::Server;
pub use sidecar::{Generation, Sidecar};
pub use telemetry::Telemetry;
