//! `signalbox setup`, for a binary that came without its checkout.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use signalbox_files::cache_dir;

use crate::output::print;

/// What `make` runs, so that versions and paths are written once.
const SCRIPT: &str = include_str!("../../../../scripts/setup");

pub fn run() -> Result<()> {
    let mut script = Command::new("bash");
    script
        .args(["-c", SCRIPT, "setup", "runtime"])
        .env("SIGNALBOX_CACHE", cache_dir());
    ensure!(
        script.status().context("cannot run bash")?.success(),
        "Envoy and ONNX Runtime were not both installed"
    );
    print("Envoy and ONNX Runtime are installed. Next: signalbox up")
}
