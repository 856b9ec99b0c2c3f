//! `signalbox up`: the sidecar, and an Envoy on this machine that runs the filter.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use signalbox_compiler::Project;
use signalbox_deploy::render::envoy::{Layout, Module, Standalone, system_ca_file};
use signalbox_files::write_atomically;
use signalbox_runtime::Progress;
use signalbox_server::{Server, Sidecar};
use tokio::net::TcpStream;

use crate::FILTER_MODULE;
use crate::envoy::Envoy;
use crate::options::ConfigFile;
use crate::output::print;
use crate::process::{bind, stop_signal, token_from_environment};

const START_DEADLINE: Duration = Duration::from_secs(180);
const START_POLL: Duration = Duration::from_millis(25);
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
        // The first build can take minutes, so what can fail at once comes before it.
        let envoy = Envoy::find()?;
        // Envoy would share a port with another Envoy in silence, so see that it is free.
        let client_port = bind(loopback(self.port))
            .await
            .context("choose another with --port")?;
        let listener = bind(loopback(self.sidecar_port))
            .await
            .context("choose another with --sidecar-port")?;
        let token = Token::get()?;
        let server = Server::start(project, token.value.clone(), FILTER_MODULE).await?;
        let sidecar = &server.sidecar;

        let temporary = tempfile::Builder::new().prefix("signalbox-").tempdir()?;
        let folder = temporary.path();
        let module = folder.join("filter.wasm");
        std::fs::write(&module, FILTER_MODULE)?;
        let proxy = Standalone {
            listen: client_port.local_addr()?,
            sidecar: listener.local_addr()?.to_string(),
            admin_port: self.admin_port,
            layout: self.mode,
            module: Module::File(module),
            ca_file: system_ca_file(),
        };
        drop(client_port);
        write_resources(&proxy, &sidecar.current().project, folder)?;
        let workers = self.workers();
        let mut child = envoy.spawn(&proxy.bootstrap_from_files(folder), workers, &token.value)?;

        let supervise = async {
            wait_until_serving(sidecar, proxy.listen, workers).await?;
            announce(sidecar, &proxy, &token)?;
            follow_config(sidecar, &proxy, folder).await
        };
        let outcome = tokio::select! {
            () = stop_signal() => Ok(()),
            outcome = server.serve(listener, std::future::pending()) => outcome,
            outcome = supervise => outcome,
            status = child.wait() => Err(anyhow!("Envoy ended ({})", status?)),
        };
        let flushed = server.flush_logs().await;
        let killed = child.kill().await;
        outcome?;
        flushed?;
        Ok(killed?)
    }

    fn workers(&self) -> usize {
        if let Some(workers) = self.workers {
            return workers.into();
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        cores.min(MAX_DEFAULT_WORKERS)
    }
}

/// The token with which Envoy calls the sidecar.
struct Token {
    value: String,
    is_generated: bool,
}

impl Token {
    /// The one in the environment, or else a random one.
    fn get() -> Result<Self> {
        if let Some(value) = token_from_environment() {
            return Ok(Self {
                value,
                is_generated: false,
            });
        }
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot make a token: {error}"))?;
        Ok(Self {
            value: signalbox_protocol::bundle::digest(&bytes),
            is_generated: true,
        })
    }
}

fn loopback(port: u16) -> SocketAddr {
    SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port)
}

async fn wait_until_serving(sidecar: &Sidecar, listen: SocketAddr, workers: usize) -> Result<()> {
    let _progress = Progress::spinner("starting Envoy");
    let poll = async {
        while !is_serving(sidecar, listen, workers).await {
            tokio::time::sleep(START_POLL).await;
        }
    };
    tokio::time::timeout(START_DEADLINE, poll)
        .await
        .map_err(|_| {
            anyhow!("Envoy did not load the filter and its bundle within {START_DEADLINE:?}")
        })
}

async fn is_serving(sidecar: &Sidecar, listen: SocketAddr, workers: usize) -> bool {
    let running = sidecar
        .proxies
        .workers_running(&sidecar.current().bundle.id);
    // Envoy's main thread has a VM too.
    running > workers && TcpStream::connect(listen).await.is_ok()
}

fn announce(sidecar: &Sidecar, proxy: &Standalone, token: &Token) -> Result<()> {
    print(&format!("sidecar: http://{}", proxy.sidecar))?;
    if token.is_generated {
        // In a file, so that it stays out of logs.
        let path = sidecar.current().project.site().state_dir.join("token");
        write_atomically(&path, token.value.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
        print(&format!("token: in {}", path.display()))?;
    }
    print(&format!("ready: http://{}", proxy.listen))
}

/// Gives Envoy the routes and clusters of each new config.
async fn follow_config(sidecar: &Sidecar, proxy: &Standalone, folder: &Path) -> Result<()> {
    let mut generations = sidecar.generations();
    loop {
        let generation = generations.borrow_and_update().clone();
        if let Err(error) = write_resources(proxy, &generation.project, folder) {
            tracing::error!("Envoy keeps its last routes: {error:#}");
        }
        generations.changed().await?;
    }
}

/// Envoy watches these files, so a new upstream needs no restart.
fn write_resources(proxy: &Standalone, project: &Project, folder: &Path) -> Result<()> {
    for (name, resources) in proxy.resource_files(project)? {
        write_atomically(&folder.join(name), resources.to_string().as_bytes())?;
    }
    Ok(())
}
