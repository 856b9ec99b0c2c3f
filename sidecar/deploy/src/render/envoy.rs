//! A standalone Envoy: what `up` runs and `render envoy` prints.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use signalbox_compiler::{BUILTIN_ORIGIN, JWT_PAYLOAD_KEY, Project};
use signalbox_files::read_text;
use signalbox_protocol::TOKEN_VARIABLE;
use signalbox_protocol::headers::LOOP_UPSTREAM;
use signalbox_protocol::plugin::{FailurePolicy, PluginConfig, Role};
use signalbox_protocol::policy::{Mode, Scope};

use super::mesh;
use super::upstreams::{self, SIDECAR_CLUSTER};

/// Where the official Envoy images keep the system's certificates.
pub const IMAGE_CA_FILE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Room in Envoy's buffer for a prompt and passages on top of the largest body.
const BUFFER_HEADROOM: usize = 1 << 20;
/// A reasoning model can be silent for minutes.
pub(super) const STREAM_IDLE_TIMEOUT: &str = "600s";
pub(super) const CONNECTION_MANAGER_TYPE: &str = "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
const CLUSTERS_FILE: &str = "clusters.json";
const LISTENERS_FILE: &str = "listeners.json";

/// How many instances of the filter run.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Layout {
    /// One, which needs `allow_on_headers_stop_iteration`.
    #[default]
    Single,
    /// A reader and a holder, which need no flag.
    Pair,
}

impl Layout {
    /// The role of each of the filter's instances, in the order in which they run.
    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::Single => &[Role::Single],
            Self::Pair => &[Role::Reader, Role::Holder],
        }
    }
}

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

/// The filter's settings in an Envoy that has this module's routes.
pub fn plugin_config(project: &Project, role: Role) -> PluginConfig {
    let policy = &project.policy;
    if role == Role::Holder {
        return PluginConfig {
            role,
            ..PluginConfig::default()
        };
    }
    PluginConfig {
        role,
        cluster: SIDECAR_CLUSTER.to_owned(),
        on_failure: project.config.on_failure,
        mode: policy.mode,
        scope: Some(policy.scope.clone()).filter(|scope| *scope != Scope::default()),
        routed: policy
            .upstreams
            .iter()
            .filter_map(|it| Some((it.name.clone(), it.address.as_ref()?.origin.clone())))
            .chain([(LOOP_UPSTREAM.to_owned(), BUILTIN_ORIGIN.to_owned())])
            .collect(),
        default_upstream: project
            .default_upstream()
            .map(|upstream| upstream.name.clone()),
    }
}

/// The environment variables that the filter's VM is given.
pub fn secret_names(project: &Project) -> BTreeSet<&str> {
    project
        .policy
        .upstreams
        .iter()
        .filter_map(|upstream| upstream.key_variable.as_deref())
        .chain([TOKEN_VARIABLE])
        .collect()
}

fn socket(address: SocketAddr) -> Value {
    json!({"socket_address": {"address": address.ip(), "port_value": address.port()}})
}

impl Standalone {
    /// A bootstrap that holds everything.
    pub fn bootstrap(&self, project: &Project) -> Result<Value> {
        let resources =
            json!({"listeners": [self.listener(project)?], "clusters": self.clusters(project)?});
        Ok(self.bootstrap_with("static_resources", resources))
    }

    /// What to add to another Envoy's config, as YAML. Requests that name no upstream keep that
    /// Envoy's own routes.
    pub fn pieces(&self, project: &Project) -> Result<String> {
        let filter = |role: &Role| {
            wasm_filter(
                project,
                &mesh::plugin_config(project, *role, SIDECAR_CLUSTER),
                self.code(),
            )
        };
        let manager = json!({"stream_idle_timeout": STREAM_IDLE_TIMEOUT, "http2_protocol_options": http2_windows(project)});
        let pieces = [
            (
                "listener",
                "Merge into the listener.",
                json!({"per_connection_buffer_limit_bytes": buffer_bytes(project)}),
            ),
            (
                "http_connection_manager",
                "Merge into its connection manager, and leave proxy_100_continue off.",
                manager,
            ),
            (
                "http_filters",
                "Put these after authentication and authorization, and before the router.",
                self.layout.roles().iter().map(filter).collect(),
            ),
            (
                "routes",
                "Put these first in EVERY virtual host that `scope` covers. Elsewhere a provider's key would go astray.",
                upstreams::header_routes(project).into(),
            ),
            ("clusters", "Add these.", self.clusters(project)?.into()),
        ];
        let section = |(key, advice, value): (&str, &str, Value)| {
            Ok(format!(
                "\n# {advice}\n{}",
                serde_saphyr::to_string(&json!({key: value}))?
            ))
        };
        [Ok(format!("# {}\n", mesh::preface(project)))]
            .into_iter()
            .chain(pieces.map(section))
            .collect()
    }

    /// A bootstrap that follows [`Self::resource_files`] in `folder`.
    pub fn bootstrap_from_files(&self, folder: &Path) -> Value {
        let source = |name: &str| json!({"path_config_source": {"path": folder.join(name)}});
        self.bootstrap_with(
            "dynamic_resources",
            json!({"cds_config": source(CLUSTERS_FILE), "lds_config": source(LISTENERS_FILE)}),
        )
    }

    /// Clusters come first, so that no route names one that is missing.
    pub fn resource_files(&self, project: &Project) -> Result<[(&'static str, Value); 2]> {
        let file = |kind: &str, mut resources: Vec<Value>| {
            resources.iter_mut().for_each(|resource| {
                resource["@type"] = format!("type.googleapis.com/envoy.config.{kind}").into()
            });
            json!({"resources": resources})
        };
        Ok([
            (
                CLUSTERS_FILE,
                file("cluster.v3.Cluster", self.clusters(project)?),
            ),
            (
                LISTENERS_FILE,
                file("listener.v3.Listener", vec![self.listener(project)?]),
            ),
        ])
    }

    fn bootstrap_with(&self, key: &str, resources: Value) -> Value {
        let mut bootstrap = json!({
            "node": {"id": "signalbox", "cluster": "signalbox"},
            "overload_manager": {"resource_monitors": [{
                "name": "envoy.resource_monitors.global_downstream_max_connections",
                "typed_config": {
                    "@type": "type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig",
                    "max_active_downstream_connections": 50_000,
                },
            }]},
            key: resources,
        });
        if let Some(port) = self.admin_port {
            bootstrap["admin"] = json!({"address": socket(([127, 0, 0, 1], port).into())});
        }
        bootstrap
    }

    fn clusters(&self, project: &Project) -> Result<Vec<Value>> {
        upstreams::clusters(project, &self.sidecar, &self.ca_file)
    }

    fn listener(&self, project: &Project) -> Result<Value> {
        let router = json!({
            "name": "envoy.filters.http.router",
            "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router"},
        });
        let filters = self
            .layout
            .roles()
            .iter()
            .map(|role| wasm_filter(project, &plugin_config(project, *role), self.code()));
        let manager = json!({
            "@type": CONNECTION_MANAGER_TYPE,
            "stat_prefix": "signalbox",
            "stream_idle_timeout": STREAM_IDLE_TIMEOUT,
            "http2_protocol_options": http2_windows(project),
            "upgrade_configs": [{"upgrade_type": "websocket"}],
            "route_config": {"virtual_hosts": [{"name": "signalbox", "domains": ["*"], "routes": upstreams::routes(project)}]},
            "http_filters": jwt_filter(project)?.into_iter().chain(filters).chain([router]).collect::<Vec<_>>(),
        });
        Ok(json!({
            "name": "signalbox",
            "address": socket(self.listen),
            "per_connection_buffer_limit_bytes": buffer_bytes(project),
            "filter_chains": [{"filters": [{"name": "envoy.filters.network.http_connection_manager", "typed_config": manager}]}],
        }))
    }

    fn code(&self) -> Value {
        match &self.module {
            Module::File(path) => json!({"local": {"filename": path}}),
            Module::FromSidecar { sha256 } => json!({"remote": {
                "http_uri": {"uri": format!("http://{}/filter.wasm", self.sidecar), "cluster": SIDECAR_CLUSTER, "timeout": "30s"},
                "sha256": sha256,
                "retry_policy": {"num_retries": 1_000, "retry_back_off": {"base_interval": "0.2s", "max_interval": "2s"}},
            }}),
        }
    }
}

/// The HTTP filter for one instance. `code` is Envoy's source for the module.
pub(super) fn wasm_filter(project: &Project, settings: &PluginConfig, code: Value) -> Value {
    let name = instance_name(settings.role);
    let mut plugin = json!({
        "name": name,
        "failure_policy": failure_policy(project),
        "configuration": {"@type": "type.googleapis.com/google.protobuf.StringValue", "value": json!(settings).to_string()},
        // A pair's two instances have the same settings here, and so share one VM.
        "vm_config": {
            "vm_id": "signalbox",
            "runtime": "envoy.wasm.runtime.v8",
            "code": code,
            "environment_variables": {"host_env_keys": secret_names(project)},
        },
    });
    if settings.role == Role::Single {
        plugin["allow_on_headers_stop_iteration"] = true.into();
    }
    json!({"name": name, "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm", "config": plugin}})
}

pub(super) fn instance_name(role: Role) -> &'static str {
    if role == Role::Holder {
        "signalbox.holder"
    } else {
        "signalbox"
    }
}

/// Whether requests go on without a filter that has failed. The compiler refuses that where it
/// would bypass a guard.
pub(super) fn fails_open(project: &Project) -> bool {
    project.policy.mode == Mode::Shadow || project.config.on_failure == FailurePolicy::Open
}

pub(super) fn failure_policy(project: &Project) -> &'static str {
    if fails_open(project) {
        "FAIL_OPEN"
    } else {
        "FAIL_RELOAD"
    }
}

pub(super) fn buffer_bytes(project: &Project) -> usize {
    project.policy.limits.max_body_bytes + BUFFER_HEADROOM
}

/// On HTTP/2 the window is the buffer.
pub(super) fn http2_windows(project: &Project) -> Value {
    let buffer = buffer_bytes(project);
    json!({"initial_stream_window_size": buffer, "initial_connection_window_size": 2 * buffer})
}

fn jwt_filter(project: &Project) -> Result<Option<Value>> {
    let Some(jwt) = &project.config.identity.jwt else {
        return Ok(None);
    };
    Ok(Some(
        json!({"name": "envoy.filters.http.jwt_authn", "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication",
            "providers": {"signalbox": {
                "issuer": jwt.issuer,
                "audiences": jwt.audiences,
                "local_jwks": {"inline_string": read_text(&project.dir.join(&jwt.jwks_file))?},
                // The second is where Anthropic's clients put their key.
                "from_headers": [{"name": "authorization", "value_prefix": "Bearer "}, {"name": "x-api-key"}],
                "payload_in_metadata": JWT_PAYLOAD_KEY,
                "jwt_cache_config": {},
            }},
            "rules": [{"match": {"prefix": "/"}, "requires": {"provider_name": "signalbox"}}],
        }}),
    ))
}
