//! The `signalbox` command: arguments, printing, and the Envoy that `up` runs.

mod commands;
mod envoy;
mod options;
mod output;
mod process;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use signalbox_server::Telemetry;

use crate::commands::Command;

/// The filter, as `build.rs` compiled it.
const FILTER_MODULE: &[u8] = include_bytes!(env!("SIGNALBOX_FILTER_MODULE"));

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let command = Command::parse();
    // Each loop that streams holds two connections, and the usual soft limit is 1,024.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    run(command).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> Result<ExitCode> {
    let _telemetry = Telemetry::start()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(command.run());
    // A build that is still running has nothing to lose, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
