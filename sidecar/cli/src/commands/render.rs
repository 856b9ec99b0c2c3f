//! `signalbox render …`: prints manifests.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use signalbox_compiler::Project;
use signalbox_deploy::image;
use signalbox_deploy::render::envoy::{self, Layout, Module, Standalone};
use signalbox_deploy::render::envoy_gateway::EnvoyGateway;
use signalbox_deploy::render::helm;
use signalbox_deploy::render::istio::Istio;
use signalbox_deploy::render::mesh::{self, Manifest, Sources};

use crate::FILTER_MODULE;
use crate::options::ConfigFile;
use crate::output::print;

#[derive(Subcommand)]
pub enum Render {
    /// A whole bootstrap for plain Envoy, or the pieces to add to your own.
    Envoy(EnvoyOptions),
    /// Istio's resources. By default, two WasmPlugins on the ingress gateway.
    Istio {
        #[command(flatten)]
        config: ConfigFile,
        #[command(flatten)]
        istio: Istio,
        /// Print only the routes, to put first in your own VirtualService.
        #[arg(long, conflicts_with_all = ["no_routes", "helm_values"])]
        only_routes: bool,
        #[command(flatten)]
        helm: HelmOptions,
    },
    /// Envoy Gateway's resources.
    EnvoyGateway {
        #[command(flatten)]
        config: ConfigFile,
        #[command(flatten)]
        gateway: EnvoyGateway,
        #[command(flatten)]
        helm: HelmOptions,
    },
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
    /// Load the module from this path. By default Envoy fetches it from the sidecar and checks its
    /// digest.
    #[arg(long, value_name = "FILE")]
    wasm: Option<PathBuf>,
    /// Print the filters, routes, clusters and limits to add to a config of your own.
    #[arg(long, conflicts_with_all = ["listen", "admin_port"])]
    pieces: bool,
}

#[derive(Args)]
pub struct HelmOptions {
    /// Print values for the Helm chart, which installs these manifests and the sidecar.
    #[arg(long)]
    helm_values: bool,
    /// Leave the project's files out of the values, because a volume holds them.
    #[arg(long, requires = "helm_values")]
    no_files: bool,
}

impl Render {
    pub fn run(self) -> Result<()> {
        print(&self.render()?)
    }

    fn render(self) -> Result<String> {
        match self {
            Self::Envoy(options) => options.render(),
            Self::Istio {
                config,
                istio,
                only_routes,
                helm,
            } => {
                let project = config.load()?;
                if only_routes {
                    return Ok(serde_saphyr::to_string(&istio.route_fragment(&project)?)?);
                }
                let manifests = istio.manifests(&project, FILTER_MODULE)?;
                helm.render(&project, &istio.sources, &[istio.namespace()], &manifests)
            }
            Self::EnvoyGateway {
                config,
                gateway,
                helm,
            } => {
                let project = config.load()?;
                let manifests = gateway.manifests(&project, FILTER_MODULE)?;
                let namespaces = gateway.proxy_namespaces();
                helm.render(&project, &gateway.sources, &namespaces, &manifests)
            }
        }
    }
}

impl EnvoyOptions {
    fn render(self) -> Result<String> {
        let project = self.config.load()?;
        let module = match self.wasm {
            Some(path) => Module::File(path),
            None => Module::FromSidecar {
                sha256: image::sha256(FILTER_MODULE),
            },
        };
        let envoy = Standalone {
            listen: self.listen,
            sidecar: self.sidecar,
            admin_port: self.admin_port,
            layout: self.mode,
            module,
            ca_file: envoy::IMAGE_CA_FILE.into(),
        };
        if self.pieces {
            return envoy.pieces(&project);
        }
        Ok(serde_saphyr::to_string(&envoy.bootstrap(&project)?)?)
    }
}

impl HelmOptions {
    /// The manifests as they are, or inside values for the chart.
    fn render(
        &self,
        project: &Project,
        sources: &Sources,
        proxy_namespaces: &[&str],
        manifests: &[Manifest],
    ) -> Result<String> {
        let yaml = mesh::to_yaml(manifests)?;
        if !self.helm_values {
            return Ok(yaml);
        }
        let with_files = !self.no_files;
        let values = helm::values(
            project,
            &sources.sidecar,
            proxy_namespaces,
            &yaml,
            with_files,
        )?;
        // JSON is YAML, and leaves no doubt about a string of many lines.
        Ok(format!("{values:#}"))
    }
}
