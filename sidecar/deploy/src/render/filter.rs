//! How a proxy loads and configures the filter.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use signalbox_compiler::{BUILTIN_ORIGIN, Project};
use signalbox_protocol::TOKEN_VARIABLE;
use signalbox_protocol::headers::LOOP_UPSTREAM;
use signalbox_protocol::plugin::{FailurePolicy, PluginConfig, Role};
use signalbox_protocol::policy::{Mode, Scope};

/// The sidecar's cluster in a plain Envoy.
pub(super) const SIDECAR_CLUSTER: &str = "signalbox";
pub(super) const CONNECTION_MANAGER: &str = "envoy.filters.network.http_connection_manager";
pub(super) const CONNECTION_MANAGER_TYPE: &str = "type.googleapis.com/\
    envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
pub(super) const ROUTER: &str = "envoy.filters.http.router";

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

/// The filter's settings in a standalone Envoy, all of whose routes are rendered here.
pub fn plugin_config(project: &Project, role: Role) -> PluginConfig {
    let mut config = attached_plugin_config(project, role, SIDECAR_CLUSTER);
    if role != Role::Holder {
        let upstream = project.default_upstream();
        config.default_upstream = upstream.map(|upstream| upstream.name.clone());
    }
    config
}

/// The filter's settings in somebody else's proxy, where a request that names no upstream keeps
/// that proxy's own route.
pub(super) fn attached_plugin_config(
    project: &Project,
    role: Role,
    sidecar_cluster: &str,
) -> PluginConfig {
    if role == Role::Holder {
        return PluginConfig {
            role,
            ..PluginConfig::default()
        };
    }
    let policy = &project.policy;
    let mut routed = Vec::new();
    for upstream in &policy.upstreams {
        if let Some(address) = &upstream.address {
            routed.push((upstream.name.clone(), address.origin.clone()));
        }
    }
    routed.push((LOOP_UPSTREAM.to_owned(), BUILTIN_ORIGIN.to_owned()));
    PluginConfig {
        role,
        cluster: sidecar_cluster.to_owned(),
        on_failure: project.config.on_failure,
        mode: policy.mode,
        scope: (policy.scope != Scope::default()).then(|| policy.scope.clone()),
        routed: routed.into_iter().collect(),
        default_upstream: None,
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

/// What a user must do beside applying the manifests.
pub(super) fn secrets_notice(project: &Project) -> String {
    let names: Vec<_> = secret_names(project).into_iter().collect();
    format!(
        "The proxy's container needs these in its environment, from a Secret: {}.",
        names.join(", ")
    )
}

/// The HTTP filter for one instance. `code` is Envoy's source for the module.
pub(super) fn wasm_filter(project: &Project, settings: &PluginConfig, code: Value) -> Value {
    let name = instance_name(settings.role);
    let mut plugin = json!({
        "name": name,
        "failure_policy": failure_policy(project),
        "configuration": {
            "@type": "type.googleapis.com/google.protobuf.StringValue",
            "value": json!(settings).to_string(),
        },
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
    json!({
        "name": name,
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm",
            "config": plugin,
        },
    })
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
