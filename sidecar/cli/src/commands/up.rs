use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use signalbox_compiler::Project;
use signalbox_files::{cache_dir, write_atomically};
use signalbox_protocol::TOKEN_VARIABLE;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use super::ConfigFile;
use super::serve::{bind, stop_signal, token};
use signalbox_deploy::render::envoy::{self, Layout, Module, Standalone};
use signalbox_server::Server;
use signalbox_server::Sidecar;

/// Major and minor.
const OLDEST_ENVOY: (u32, u32) = (1, 36);
const START_DEADLINE: Duration = Duration::from_secs(180);
/// Each worker holds its own copy of the bundle, and a few are plenty on one machine.
const MAX_DEFAULT_WORKERS: usize = 4;

#[derive(Args)]
pub struct Up {
    #[command(flatten)]
    config: ConfigFile,
    /// The port for clients, on loopback. 0 picks a free one.
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// The sidecar's port, on loopback. 0 picks a free one.
    #[arg(long, default_value_t = 8081)]
    sidecar_port: u16,
    /// Serve Envoy's admin interface on this port, on loopback.
    #[arg(long)]
    admin_port: Option<u16>,
    /// Whether one instance of the filter runs, or a reader and a holder.
    #[arg(long, value_enum, default_value_t)]
    mode: Layout,
    /// Envoy's worker threads. The default is one a core, four at most.
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    workers: Option<u16>,
}

impl Up {
    pub async fn run(self) -> Result<()> {
        let project = self.config.load()?;
        let program = find_envoy()?;
        check_version(&program)?;
        // Envoy would share a port with another Envoy in silence, so see that it is free.
        let listen = bind((Ipv4Addr::LOCALHOST, self.port).into())
            .await
            .context("choose another with --port")?;
        let listener = bind((Ipv4Addr::LOCALHOST, self.sidecar_port).into())
            .await
            .context("choose another with --sidecar-port")?;
        let given_token = token();
        let token = given_token.clone().map_or_else(random_token, Ok)?;
        let server = Server::start(project, token.clone(), crate::FILTER_MODULE).await?;
        let sidecar = &server.sidecar;

        let folder = tempfile::Builder::new().prefix("signalbox-").tempdir()?;
        std::fs::write(folder.path().join("filter.wasm"), crate::FILTER_MODULE)?;
        let envoy = Standalone {
            listen: listen.local_addr()?,
            sidecar: listener.local_addr()?.to_string(),
            admin_port: self.admin_port,
            layout: self.mode,
            module: Module::File(folder.path().join("filter.wasm")),
            ca_file: envoy::system_ca_file(),
        };
        drop(listen);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let workers = self
            .workers
            .map_or(cores.min(MAX_DEFAULT_WORKERS), usize::from);
        write_resources(&envoy, &sidecar.current().project, folder.path())?;
        let mut child = spawn(
            &program,
            &envoy.bootstrap_from_files(folder.path()),
            workers,
            &token,
        )?;
        tracing::info!("starting Envoy");

        let announce_and_follow = async {
            tokio::time::timeout(START_DEADLINE, until_served(sidecar, envoy.listen, workers))
                .await
                .map_err(|_| {
                    anyhow!(
                        "Envoy did not load the filter and its bundle within {START_DEADLINE:?}"
                    )
                })?;
            super::print(&format!("sidecar: http://{}", envoy.sidecar))?;
            if given_token.is_none() {
                // In a file, so that it stays out of logs.
                let path = sidecar.current().project.site().state_dir.join("token");
                write_atomically(&path, token.as_bytes())
                    .with_context(|| format!("cannot write {}", path.display()))?;
                super::print(&format!("token: in {}", path.display()))?;
            }
            super::print(&format!("ready: http://{}", envoy.listen))?;
            let mut generations = sidecar.generations();
            loop {
                let generation = generations.borrow_and_update().clone();
                if let Err(error) = write_resources(&envoy, &generation.project, folder.path()) {
                    tracing::error!("Envoy keeps its last routes: {error:#}");
                }
                generations.changed().await?;
            }
        };
        let outcome = tokio::select! {
            () = stop_signal() => Ok(()),
            outcome = server.serve(listener, std::future::pending()) => outcome,
            outcome = announce_and_follow => outcome,
            status = child.wait() => Err(anyhow!("Envoy ended ({})", status?)),
        };
        let flushed = server.flush_logs().await;
        let killed = child.kill().await;
        outcome.and(flushed).and_then(|()| Ok(killed?))
    }
}

fn random_token() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot make a token: {error}"))?;
    Ok(signalbox_protocol::bundle::digest(&bytes))
}

fn find_envoy() -> Result<PathBuf> {
    if let Some(named) = std::env::var_os("SIGNALBOX_ENVOY").filter(|path| !path.is_empty()) {
        return Ok(named.into());
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain([cache_dir().join("bin")]);
    let found = folders
        .map(|folder| folder.join("envoy"))
        .find(|program| program.is_file());
    found.context(
        "found no `envoy` on PATH; run `signalbox setup` to fetch one, or set SIGNALBOX_ENVOY",
    )
}

/// Comes before the first build, which can take minutes. A version that cannot be read is let
/// through.
fn check_version(program: &Path) -> Result<()> {
    let (shown, (major, minor)) = (program.display(), OLDEST_ENVOY);
    let output = std::process::Command::new(program)
        .arg("--version")
        .output();
    let output = output.with_context(|| format!("cannot run {shown}"))?;
    ensure!(
        output.status.success(),
        "{shown} does not start: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    // As in `envoy  version: COMMIT/1.36.4/Clean/RELEASE/BoringSSL`.
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text
        .split_once("version:")
        .and_then(|(_, build)| build.split('/').nth(1))
        .unwrap_or_default();
    let mut numbers = version
        .split('.')
        .map_while(|number| number.parse::<u32>().ok());
    ensure!(
        numbers
            .next()
            .zip(numbers.next())
            .is_none_or(|found| found >= OLDEST_ENVOY),
        "{shown} is Envoy {version}, and the filter needs {major}.{minor} or later; set SIGNALBOX_ENVOY to a newer one, \
         or take this one off PATH and run `signalbox setup`"
    );
    Ok(())
}

/// Envoy watches these files, so a new upstream needs no restart.
fn write_resources(envoy: &Standalone, project: &Project, folder: &Path) -> Result<()> {
    for (name, resources) in envoy.resource_files(project)? {
        write_atomically(&folder.join(name), resources.to_string().as_bytes())?;
    }
    Ok(())
}

fn spawn(
    program: &Path,
    bootstrap: &serde_json::Value,
    workers: usize,
    token: &str,
) -> Result<Child> {
    let mut command = Command::new(program);
    command
        .args([
            "--config-yaml",
            &bootstrap.to_string(),
            "--concurrency",
            &workers.to_string(),
        ])
        .args([
            "--disable-hot-restart",
            "--log-level",
            "warn",
            "--drain-strategy",
            "immediate",
        ])
        .env(TOKEN_VARIABLE, token)
        .stdin(Stdio::null())
        // Ctrl-C then reaches only this process, which ends Envoy itself.
        .process_group(0)
        .kill_on_drop(true);
    // The kernel ends Envoy even if this process is killed outright. It does so when the spawning
    // thread ends, which is why this runs on the main one.
    #[cfg(target_os = "linux")]
    #[expect(
        unsafe_code,
        reason = "only code between fork and exec can ask for this"
    )]
    // SAFETY: prctl is async-signal-safe, and the closure does not allocate.
    unsafe {
        command.pre_exec(|| {
            Ok(nix::sys::prctl::set_pdeathsig(
                nix::sys::signal::Signal::SIGKILL,
            )?)
        });
    }
    command
        .spawn()
        .with_context(|| format!("cannot run {}", program.display()))
}

async fn until_served(sidecar: &Sidecar, listen: SocketAddr, workers: usize) {
    // Envoy's main thread has a VM too.
    while sidecar
        .proxies
        .workers_running(&sidecar.current().bundle.id)
        <= workers
        || TcpStream::connect(listen).await.is_err()
    {
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}
