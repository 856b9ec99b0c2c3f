use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};

use super::ConfigFile;
use crate::render::envoy::{self, Layout, Module, Standalone};

#[derive(Subcommand)]
pub enum Render {
    /// A whole bootstrap for plain Envoy.
    Envoy(EnvoyOptions),
}

#[derive(Args)]
pub struct EnvoyOptions {
    #[command(flatten)]
    config: ConfigFile,
    /// The address for clients.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where Envoy reaches the sidecar.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8081")]
    sidecar: String,
    /// Serve Envoy's admin interface on this port, on loopback.
    #[arg(long)]
    admin_port: Option<u16>,
    /// Whether one instance of the filter runs, or a reader and a holder.
    #[arg(long, value_enum, default_value_t)]
    mode: Layout,
    /// Load the module from this path. By default Envoy fetches it from the sidecar and checks its digest.
    #[arg(long, value_name = "FILE")]
    wasm: Option<PathBuf>,
}

impl Render {
    pub fn run(self) -> Result<()> {
        let Self::Envoy(EnvoyOptions { config, listen, sidecar, admin_port, mode, wasm }) = self;
        let module = wasm.map_or(Module::FromSidecar, Module::File);
        let envoy =
            Standalone { listen, sidecar, admin_port, layout: mode, module, ca_file: envoy::IMAGE_CA_FILE.into() };
        super::print(&serde_saphyr::to_string(&envoy.bootstrap(&config.load()?)?)?)
    }
}
