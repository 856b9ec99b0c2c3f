//! A standalone Envoy: what `up` runs and `render envoy` prints.

mod clusters;
mod jwt;
mod routes;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use signalbox_compiler::Project;

pub use super::endpoint::IMAGE_CA_FILE;
use super::filter::{self, CONNECTION_MANAGER, CONNECTION_MANAGER_TYPE, ROUTER, SIDECAR_CLUSTER};
pub use super::filter::{Layout, plugin_config, secret_names};
use super::limits::{STREAM_IDLE_TIMEOUT, buffer_bytes, http2_windows};

const CLUSTERS_FILE: &str = "clusters.json";
const LISTENERS_FILE: &str = "listeners.json";
const MAX_CLIENT_CONNECTIONS: u32 = 50_000;
const CONNECTION_MONITOR_TYPE: &str = "type.googleapis.com/\
    envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig";
/// Envoy may start before the sidecar, so it keeps asking for the module.
const MODULE_FETCH_RETRIES: u32 = 1_000;

/// Where Envoy gets the module.
pub enum Module {
    /// From a file on Envoy's machine.
    File(PathBuf),
    /// From the sidecar, over HTTP.
    FromSidecar {
        /// The digest that Envoy checks it against.
        sha256: String,
    },
}

/// A plain Envoy that runs the filter.
pub struct Standalone {
    /// The address for clients.
    pub listen: SocketAddr,
    /// `host:port`.
    pub sidecar: String,
    /// The port of Envoy's admin interface, on loopback.
    pub admin_port: Option<u16>,
    /// Whether one instance of the filter runs, or two.
    pub layout: Layout,
    /// Where Envoy gets the module.
    pub module: Module,
    /// The system's root certificates, for upstreams that name none of their own.
    pub ca_file: PathBuf,
}

/// This machine's trusted certificates.
pub fn system_ca_file() -> PathBuf {
    let usual = [
        IMAGE_CA_FILE,
        "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/cert.pem",
    ]
    .map(PathBuf::from);
    let named = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
    named
        .into_iter()
        .chain(usual)
        .find(|file| file.is_file())
        .unwrap_or_else(|| IMAGE_CA_FILE.into())
}

impl Standalone {
    /// A bootstrap that holds everything.
    pub fn bootstrap(&self, project: &Project) -> Result<Value> {
        let resources = json!({
            "listeners": [self.listener(project)?],
            "clusters": self.clusters(project)?,
        });
        Ok(self.bootstrap_with("static_resources", resources))
    }

    /// A bootstrap that follows [`Self::resource_files`] in `folder`.
    pub fn bootstrap_from_files(&self, folder: &Path) -> Value {
        let resources = json!({
            "cds_config": {"path_config_source": {"path": folder.join(CLUSTERS_FILE)}},
            "lds_config": {"path_config_source": {"path": folder.join(LISTENERS_FILE)}},
        });
        self.bootstrap_with("dynamic_resources", resources)
    }

    /// Each file's name and content. Clusters come first, so that no route names one that is
    /// missing.
    pub fn resource_files(&self, project: &Project) -> Result<[(&'static str, Value); 2]> {
        let clusters = resource_file("cluster.v3.Cluster", self.clusters(project)?);
        let listeners = resource_file("listener.v3.Listener", vec![self.listener(project)?]);
        Ok([(CLUSTERS_FILE, clusters), (LISTENERS_FILE, listeners)])
    }

    /// What to add to another Envoy's config, as YAML. Requests that name no upstream keep that
    /// Envoy's own routes.
    pub fn pieces(&self, project: &Project) -> Result<String> {
        let mut filters = Vec::new();
        for &role in self.layout.roles() {
            let config = filter::attached_plugin_config(project, role, SIDECAR_CLUSTER);
            filters.push(filter::wasm_filter(project, &config, self.module_source()));
        }

        let mut yaml = format!("# {}\n", filter::secrets_notice(project));
        yaml += &commented_yaml(
            "Merge into the listener.",
            json!({"listener": {"per_connection_buffer_limit_bytes": buffer_bytes(project)}}),
        )?;
        yaml += &commented_yaml(
            "Merge into its connection manager, and leave proxy_100_continue off.",
            json!({"http_connection_manager": {
                "stream_idle_timeout": STREAM_IDLE_TIMEOUT,
                "http2_protocol_options": http2_windows(project),
            }}),
        )?;
        yaml += &commented_yaml(
            "Put these after authentication and authorization, and before the router.",
            json!({"http_filters": filters}),
        )?;
        yaml += &commented_yaml(
            "Put these first in EVERY virtual host that `scope` covers. Elsewhere a provider's \
             key would go astray.",
            json!({"routes": routes::on_header(project)}),
        )?;
        yaml += &commented_yaml("Add these.", json!({"clusters": self.clusters(project)?}))?;
        Ok(yaml)
    }

    fn bootstrap_with(&self, key: &str, resources: Value) -> Value {
        let mut bootstrap = json!({
            "node": {"id": "signalbox", "cluster": "signalbox"},
            "overload_manager": {"resource_monitors": [{
                "name": "envoy.resource_monitors.global_downstream_max_connections",
                "typed_config": {
                    "@type": CONNECTION_MONITOR_TYPE,
                    "max_active_downstream_connections": MAX_CLIENT_CONNECTIONS,
                },
            }]},
            key: resources,
        });
        if let Some(port) = self.admin_port {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
            bootstrap["admin"] = json!({"address": socket_address(address)});
        }
        bootstrap
    }

    fn clusters(&self, project: &Project) -> Result<Vec<Value>> {
        clusters::all(project, &self.sidecar, &self.ca_file)
    }

    fn listener(&self, project: &Project) -> Result<Value> {
        let manager = json!({
            "@type": CONNECTION_MANAGER_TYPE,
            "stat_prefix": "signalbox",
            "stream_idle_timeout": STREAM_IDLE_TIMEOUT,
            "http2_protocol_options": http2_windows(project),
            "upgrade_configs": [{"upgrade_type": "websocket"}],
            "route_config": {"virtual_hosts": [{
                "name": "signalbox",
                "domains": ["*"],
                "routes": routes::all(project),
            }]},
            "http_filters": self.http_filters(project)?,
        });
        Ok(json!({
            "name": "signalbox",
            "address": socket_address(self.listen),
            "per_connection_buffer_limit_bytes": buffer_bytes(project),
            "filter_chains": [{"filters": [{"name": CONNECTION_MANAGER, "typed_config": manager}]}],
        }))
    }

    fn http_filters(&self, project: &Project) -> Result<Vec<Value>> {
        let mut filters = Vec::from_iter(jwt::filter(project)?);
        for &role in self.layout.roles() {
            let config = plugin_config(project, role);
            filters.push(filter::wasm_filter(project, &config, self.module_source()));
        }
        filters.push(json!({
            "name": ROUTER,
            "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router",
            },
        }));
        Ok(filters)
    }

    fn module_source(&self) -> Value {
        match &self.module {
            Module::File(path) => json!({"local": {"filename": path}}),
            Module::FromSidecar { sha256 } => json!({"remote": {
                "http_uri": {
                    "uri": format!("http://{}/filter.wasm", self.sidecar),
                    "cluster": SIDECAR_CLUSTER,
                    "timeout": "30s",
                },
                "sha256": sha256,
                "retry_policy": {
                    "num_retries": MODULE_FETCH_RETRIES,
                    "retry_back_off": {"base_interval": "0.2s", "max_interval": "2s"},
                },
            }}),
        }
    }
}

fn socket_address(address: SocketAddr) -> Value {
    json!({"socket_address": {"address": address.ip(), "port_value": address.port()}})
}

/// A file that Envoy watches for resources of one `kind`.
fn resource_file(kind: &str, mut resources: Vec<Value>) -> Value {
    for resource in &mut resources {
        resource["@type"] = format!("type.googleapis.com/envoy.config.{kind}").into();
    }
    json!({"resources": resources})
}

fn commented_yaml(comment: &str, value: Value) -> Result<String> {
    let yaml = serde_saphyr::to_string(&value)?;
    Ok(format!("\n# {comment}\n{yaml}"))
}
