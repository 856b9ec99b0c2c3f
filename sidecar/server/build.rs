//! Builds the filter's wasm module, which the binary embeds.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGET: &str = "wasm32-wasip1";
/// Names a module that is already built.
const PREBUILT: &str = "SIGNALBOX_FILTER_WASM";

fn main() {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let module = env::var_os(PREBUILT).map_or_else(build_filter, PathBuf::from);
    println!("cargo::rustc-env=SIGNALBOX_FILTER_MODULE={}", module.display());
}

fn build_filter() -> PathBuf {
    let path = |variable| PathBuf::from(env::var_os(variable).expect("cargo sets this for build scripts"));
    let workspace = path("CARGO_MANIFEST_DIR").join("../..");
    for input in ["filter", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    // The outer build holds the lock on its own folder. This one is beside it, and shared by every profile.
    let out_dir = path("OUT_DIR");
    let target_dir = out_dir.ancestors().nth(4).unwrap_or(Path::new("target")).join("wasm");
    let status = Command::new(path("CARGO"))
        .args(["build", "--locked", "--package", "signalbox-filter", "--profile", "filter", "--target", TARGET])
        .current_dir(&workspace)
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+simd128")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo can be run");
    assert!(status.success(), "the filter did not build; if the target is missing, run `rustup target add {TARGET}`");
    target_dir.join(TARGET).join("filter/signalbox_filter.wasm")
}
