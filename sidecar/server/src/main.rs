//! The `signalbox` command and the sidecar's HTTP API. It wires the other crates together and decides little itself.

mod callout;
mod cli;
mod decisions;
mod doctor;
mod explain;
mod http;
mod image;
mod metrics;
mod models;
mod proxies;
mod reload;
mod render;
mod rollout;
mod server;
mod sidecar;
mod telemetry;

use std::process::ExitCode;

use clap::Parser;

/// The filter, as `build.rs` compiled it.
const FILTER_MODULE: &[u8] = include_bytes!(env!("SIGNALBOX_FILTER_MODULE"));

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let command = cli::Command::parse();
    // Each loop that streams holds two connections, and the usual soft limit is 1,024.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let outcome = telemetry::Telemetry::start().and_then(|_telemetry| {
        let runtime = tokio::runtime::Runtime::new()?;
        let outcome = runtime.block_on(command.run());
        // A build that is still running has nothing to lose, and must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
