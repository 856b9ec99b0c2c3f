use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use signalbox_compiler::Project;

use super::ConfigFile;
use crate::FILTER_MODULE;
use signalbox_deploy::image;
use signalbox_deploy::render::envoy::{self, Layout, Module, Standalone};
use signalbox_deploy::render::envoy_gateway::EnvoyGateway;
use signalbox_deploy::render::helm;
use signalbox_deploy::render::istio::Istio;
use signalbox_deploy::render::mesh::{self, Manifest, Sources};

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
        form: Form,
    },
    /// Envoy Gateway's resources.
    EnvoyGateway {
        #[command(flatten)]
        config: ConfigFile,
        #[command(flatten)]
        gateway: EnvoyGateway,
        #[command(flatten)]
        form: Form,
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
pub struct Form {
    /// Print values for the Helm chart, which installs these manifests and the sidecar.
    #[arg(long)]
    helm_values: bool,
    /// Leave the project's files out of the values, because a volume holds them.
    #[arg(long, requires = "helm_values")]
    no_files: bool,
}

impl Form {
    fn text(
        &self,
        project: &Project,
        sources: &Sources,
        proxies: &[&str],
        manifests: &[Manifest],
    ) -> Result<String> {
        let yaml = mesh::to_yaml(manifests)?;
        if !self.helm_values {
            return Ok(yaml);
        }
        // JSON is YAML, and leaves no doubt about a string of many lines.
        Ok(format!(
            "{:#}",
            helm::values(project, &sources.sidecar, proxies, &yaml, !self.no_files)?
        ))
    }
}

impl Render {
    pub fn run(self) -> Result<()> {
        super::print(&match self {
            Self::Envoy(EnvoyOptions {
                config,
                listen,
                sidecar,
                admin_port,
                mode,
                wasm,
                pieces,
            }) => {
                let project = config.load()?;
                let module = match wasm {
                    Some(path) => Module::File(path),
                    None => Module::FromSidecar {
                        sha256: image::sha256(FILTER_MODULE),
                    },
                };
                let ca_file = envoy::IMAGE_CA_FILE.into();
                let envoy = Standalone {
                    listen,
                    sidecar,
                    admin_port,
                    layout: mode,
                    module,
                    ca_file,
                };
                if pieces {
                    envoy.pieces(&project)?
                } else {
                    serde_saphyr::to_string(&envoy.bootstrap(&project)?)?
                }
            }
            Self::Istio {
                config,
                istio,
                only_routes: true,
                ..
            } => serde_saphyr::to_string(&istio.route_fragment(&config.load()?)?)?,
            Self::Istio {
                config,
                istio,
                form,
                ..
            } => {
                let project = config.load()?;
                form.text(
                    &project,
                    &istio.sources,
                    &[istio.namespace()],
                    &istio.manifests(&project, FILTER_MODULE)?,
                )?
            }
            Self::EnvoyGateway {
                config,
                gateway,
                form,
            } => {
                let project = config.load()?;
                form.text(
                    &project,
                    &gateway.sources,
                    &gateway.proxy_namespaces(),
                    &gateway.manifests(&project, FILTER_MODULE)?,
                )?
            }
        })
    }
}
