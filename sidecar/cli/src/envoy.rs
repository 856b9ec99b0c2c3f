//! The Envoy program on this machine, which `up` runs.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use serde_json::Value;
use signalbox_files::cache_dir;
use signalbox_protocol::TOKEN_VARIABLE;
use tokio::process::{Child, Command};

const OLDEST: Version = Version {
    major: 1,
    minor: 36,
};

#[derive(PartialEq, PartialOrd)]
struct Version {
    major: u32,
    minor: u32,
}

impl Version {
    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split('.');
        let major = numbers.next()?.parse().ok()?;
        let minor = numbers.next()?.parse().ok()?;
        Some(Self { major, minor })
    }
}

/// An Envoy that starts, and is new enough for the filter.
pub struct Envoy {
    path: PathBuf,
}

impl Envoy {
    /// Looks in `SIGNALBOX_ENVOY`, on `PATH` and in the cache, in that order.
    pub fn find() -> Result<Self> {
        let envoy = Self { path: locate()? };
        envoy.check_version()?;
        Ok(envoy)
    }

    /// A version that cannot be read is let through.
    fn check_version(&self) -> Result<()> {
        let program = self.path.display();
        let output = std::process::Command::new(&self.path)
            .arg("--version")
            .output()
            .with_context(|| format!("cannot run {program}"))?;
        let errors = String::from_utf8_lossy_owned(output.stderr);
        ensure!(
            output.status.success(),
            "{program} does not start: {}",
            errors.trim()
        );

        // As in `envoy  version: COMMIT/1.36.4/Clean/RELEASE/BoringSSL`.
        let banner = String::from_utf8_lossy_owned(output.stdout);
        if let Some((_, build)) = banner.split_once("version:")
            && let Some(version) = build.split('/').nth(1)
            && Version::parse(version).is_some_and(|version| version < OLDEST)
        {
            let Version { major, minor } = OLDEST;
            bail!(
                "{program} is Envoy {version}, and the filter needs {major}.{minor} or later; \
                 set SIGNALBOX_ENVOY to a newer one, or take this one off PATH and run \
                 `signalbox setup`"
            );
        }
        Ok(())
    }

    /// Call it on the main thread: the kernel ends Envoy when the thread that started it ends.
    pub fn spawn(&self, bootstrap: &Value, workers: usize, token: &str) -> Result<Child> {
        let mut command = Command::new(&self.path);
        command
            .args(["--config-yaml", &bootstrap.to_string()])
            .args(["--concurrency", &workers.to_string()])
            .args(["--log-level", "warn"])
            .args(["--drain-strategy", "immediate"])
            .arg("--disable-hot-restart")
            .env(TOKEN_VARIABLE, token)
            .stdin(Stdio::null())
            // Ctrl-C then reaches only this process, which ends Envoy itself.
            .process_group(0)
            .kill_on_drop(true);
        // With this, Envoy ends even if this process is killed outright.
        #[cfg(target_os = "linux")]
        #[expect(
            unsafe_code,
            reason = "only code between fork and exec can ask for this"
        )]
        // SAFETY: prctl is async-signal-safe, and the closure does not allocate.
        unsafe {
            command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?));
        }
        command
            .spawn()
            .with_context(|| format!("cannot run {}", self.path.display()))
    }
}

fn locate() -> Result<PathBuf> {
    if let Some(named) = std::env::var_os("SIGNALBOX_ENVOY")
        && !named.is_empty()
    {
        return Ok(named.into());
    }
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&search_path).chain([cache_dir().join("bin")]);
    folders
        .map(|folder| folder.join("envoy"))
        .find(|program| program.is_file())
        .context(
            "found no `envoy` on PATH; run `signalbox setup` to fetch one, or set SIGNALBOX_ENVOY",
        )
}
