//! The `signalbox` command and the sidecar's HTTP API. It wires the other crates together and decides little itself.

mod callout;
mod cli;
mod explain;
mod http;
mod metrics;
mod models;
mod proxies;
mod reload;
mod render;
mod sidecar;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

/// The filter, as `build.rs` compiled it.
const FILTER_MODULE: &[u8] = include_bytes!(env!("SIGNALBOX_FILTER_MODULE"));

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let command = cli::Command::parse();
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_env("SIGNALBOX_LOG")
                .unwrap_or_else(|_| EnvFilter::new("warn,signalbox=info,tk_encode=error")),
        )
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .init();
    // Each loop that streams holds two connections, and the usual soft limit is 1,024.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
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
