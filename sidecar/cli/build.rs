//! Builds the filter's wasm module, which the binary embeds.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const TARGET: &str = "wasm32-wasip1";
/// Names a module that is already built.
const PREBUILT: &str = "SIGNALBOX_FILTER_WASM";

fn main() {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let module = env::var_os(PREBUILT).map_or_else(build_filter, PathBuf::from);
    println!(
        "cargo::rustc-env=SIGNALBOX_FILTER_MODULE={}",
        module.display()
    );
}

fn build_filter() -> PathBuf {
    let workspace = path_from_cargo("CARGO_MANIFEST_DIR").join("../..");
    for input in ["filter", "Cargo.toml", "Cargo.lock"] {
        println!(
            "cargo::rerun-if-changed={}",
            workspace.join(input).display()
        );
    }
    // The outer build holds the lock on its own folder.
    let target_dir = path_from_cargo("OUT_DIR");
    let status = Command::new(path_from_cargo("CARGO"))
        .args([
            "build",
            "--locked",
            "--package",
            "signalbox-filter",
            "--profile",
            "filter",
            "--target",
            TARGET,
        ])
        .current_dir(&workspace)
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+simd128")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo can be run");
    assert!(
        status.success(),
        "the filter did not build; if the target is missing, run `rustup target add {TARGET}`"
    );
    target_dir.join(TARGET).join("filter/signalbox_filter.wasm")
}

fn path_from_cargo(variable: &str) -> PathBuf {
    env::var_os(variable)
        .expect("cargo sets this for build scripts")
        .into()
}
