//! The sidecar: the callout, the HTTP API, and the reload and rollout of configs.
//!
//! A [`Generation`] is all that was built from one version of the config. A [`Sidecar`] holds the
//! generations that are in use and what they share, and a [`Server`] serves it over HTTP.

mod asker;
mod callout;
mod decisions;
mod explain;
mod generation;
mod http;
mod metrics;
mod models;
mod operations;
mod proxies;
mod reload;
mod rollout;
mod server;
mod sidecar;
mod telemetry;

pub use self::asker::Asker;
pub use self::callout::{Effects, tool_caller};
pub use self::explain::{Explanation, Probe, explain};
pub use self::generation::Generation;
pub use self::server::Server;
pub use self::sidecar::Sidecar;
pub use self::telemetry::Telemetry;
