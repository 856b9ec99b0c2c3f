//! Istio's manifests, for a gateway, the sidecars of a namespace or a waypoint.

mod routes;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use serde_json::{Map, Value, json};
use signalbox_compiler::Project;
use signalbox_protocol::plugin::Role;
use signalbox_protocol::policy::IdentitySource;

use super::envoy::{self, Layout};
use super::mesh::{self, Code, Hop, Manifest, NAME, Sources};

const ENVOY_FILTER: &str = "networking.istio.io/v1alpha3/EnvoyFilter";
const CONNECTION_MANAGER: &str = "envoy.filters.network.http_connection_manager";

/// The options of `render istio`.
#[derive(Args)]
pub struct Istio {
    /// Where the proxies find the sidecar and the module.
    #[command(flatten)]
    pub sources: Sources,
    /// The resource that loads the filter.
    #[arg(long, value_enum, default_value_t)]
    attach: Attachment,
    /// The kind of proxy that runs it.
    #[arg(long, value_enum, default_value_t)]
    proxy: ProxyKind,
    /// The proxy's namespace. For a gateway the default is istio-system.
    #[arg(long, short, required_if_eq_any([("proxy", "sidecar"), ("proxy", "waypoint")]))]
    namespace: Option<String>,
    /// A label of the proxy's pods. The default is istio=ingressgateway for a gateway, and all of
    /// the namespace's sidecars.
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    selector: Vec<(String, String)>,
    /// Attach to this Gateway API Gateway, such as a waypoint, and not by labels.
    #[arg(
        long,
        value_name = "NAME",
        conflicts_with = "selector",
        required_if_eq("proxy", "waypoint")
    )]
    target: Option<String>,
    /// Your Istio Gateway resource, to which the VirtualService binds.
    #[arg(long, value_name = "[NAMESPACE/]NAME", default_value = "gateway")]
    gateway: String,
    /// Leave out the VirtualService, because you own the one for these hosts. See --only-routes.
    #[arg(long)]
    no_routes: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum Attachment {
    /// Two stock WasmPlugins: a reader and a holder.
    #[default]
    WasmPlugin,
    /// The same pair as TrafficExtensions. Needs Istio 1.30.
    TrafficExtension,
    /// One instance, which can hold headers itself.
    EnvoyFilter,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum ProxyKind {
    /// An ingress or egress gateway.
    #[default]
    Gateway,
    /// The sidecars of the applications that call models, on their outbound side.
    Sidecar,
    /// An ambient waypoint.
    Waypoint,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("expected KEY=VALUE")
}

impl Istio {
    /// Routes come before the filter, so that `kubectl apply` never has it send a key along a route
    /// that is missing.
    pub fn manifests(&self, project: &Project, module: &[u8]) -> Result<Vec<Manifest>> {
        self.check(project)?;
        let hops = Hop::all(project, &self.sources)?;
        let mut manifests: Vec<_> = hops
            .iter()
            .flat_map(|hop| routes::services(project, self.namespace(), hop))
            .collect();
        if self.has_virtual_service() && !self.no_routes {
            manifests.extend(self.virtual_services(project, &hops)?);
        }
        manifests.extend([self.limits(project), self.pinned_routes(project, &hops)]);
        let cluster = routes::cluster(&hops[0]);
        match self.attach {
            Attachment::EnvoyFilter => {
                manifests.push(self.single_instance(project, module, &cluster)?)
            }
            _ => {
                for role in Layout::Pair.roles() {
                    manifests.push(self.plugin(project, module, *role, &cluster)?);
                }
            }
        }
        manifests[0].why = format!("{}\n{}", mesh::preface(project), manifests[0].why);
        Ok(manifests)
    }

    /// The proxy's namespace.
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("istio-system")
    }

    /// A VirtualService cannot bind to a Gateway API gateway.
    fn has_virtual_service(&self) -> bool {
        self.proxy != ProxyKind::Gateway || self.target.is_none()
    }

    fn check(&self, project: &Project) -> Result<()> {
        if self.proxy != ProxyKind::Gateway && mesh::exact_hosts(project).is_none() {
            let cause = "on a sidecar or a waypoint, `scope.hosts` must name each host that clients call for chats";
            bail!(project.file.error_at("scope/hosts", cause));
        }
        if self.proxy == ProxyKind::Sidecar {
            ensure!(
                self.target.is_none(),
                "sidecars are chosen with --selector, and not with --target"
            );
            let sources = [&project.policy.tenant_source, &project.policy.user_source];
            if sources
                .iter()
                .any(|source| matches!(source, Some(IdentitySource::Property(_))))
            {
                let cause = "a client's own sidecar verifies no JWT and no peer; use a gateway or a waypoint";
                bail!(project.file.error_at("identity", cause));
            }
        }
        for (name, upstream) in &project.config.upstreams {
            if upstream
                .ca_file
                .as_ref()
                .is_some_and(|file| file.is_relative())
            {
                let cause =
                    "on Istio, give the absolute path at which the proxy's container has this file";
                bail!(
                    project
                        .file
                        .error_at(&format!("upstreams/{name}/ca_file"), cause)
                );
            }
        }
        let pulls_itself =
            self.attach == Attachment::EnvoyFilter && self.sources.pull_secret.is_some();
        ensure!(
            !pulls_itself,
            "an EnvoyFilter cannot name a pull secret; use --attach wasm-plugin"
        );
        Ok(())
    }

    fn labels(&self) -> Option<Map<String, Value>> {
        let usual = [("istio".to_owned(), "ingressgateway".to_owned())];
        let is_usual =
            self.selector.is_empty() && self.target.is_none() && self.proxy == ProxyKind::Gateway;
        let labels = if is_usual {
            &usual
        } else {
            self.selector.as_slice()
        };
        (!labels.is_empty()).then(|| {
            labels
                .iter()
                .map(|(key, value)| (key.clone(), value.as_str().into()))
                .collect()
        })
    }

    fn target_refs(&self) -> Option<Value> {
        self.target.as_ref().map(
            |name| json!([{"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": name}]),
        )
    }

    fn plugin(
        &self,
        project: &Project,
        module: &[u8],
        role: Role,
        cluster: &str,
    ) -> Result<Manifest> {
        let (name, priority, why) = match role {
            Role::Holder => (
                "holder",
                1,
                "Holds a chat's headers until the reader has decided. It must come second.",
            ),
            _ => (
                "reader",
                2,
                "Reads a chat's body and decides. The phase puts it after authentication and authorization.",
            ),
        };
        let (url, sha256) = match self.sources.code(module)? {
            Code::Image { url, sha256 } | Code::Http { url, sha256 } => (url, Some(sha256)),
            Code::File(path) => (format!("file://{path}"), None),
        };
        let variables = envoy::secret_names(project)
            .into_iter()
            .map(|name| json!({"name": name, "valueFrom": "HOST"}));
        let module = [
            ("url", json!(url)),
            ("sha256", json!(sha256)),
            ("imagePullSecret", json!(self.sources.pull_secret)),
            ("failStrategy", json!(envoy::failure_policy(project))),
            // The same in both, so that they share one VM.
            ("vmConfig", json!({"env": variables.collect::<Value>()})),
            (
                "pluginConfig",
                json!(mesh::plugin_config(project, role, cluster)),
            ),
        ];
        let mut spec = json!({
            "selector": self.labels().map(|labels| json!({"matchLabels": labels})),
            "targetRefs": self.target_refs(),
            "match": (self.proxy == ProxyKind::Sidecar).then(|| json!([{"mode": "CLIENT"}])),
            "phase": "STATS",
            "priority": priority,
        });
        let (kind, place) = match self.attach {
            Attachment::TrafficExtension => ("TrafficExtension", &mut spec["wasm"]),
            _ => ("WasmPlugin", &mut spec),
        };
        module
            .into_iter()
            .for_each(|(key, value)| place[key] = value);
        let kind = format!("extensions.istio.io/v1alpha1/{kind}");
        Ok(Manifest::new(
            &kind,
            self.namespace(),
            &format!("{NAME}-{name}"),
            why,
            spec,
        ))
    }

    fn single_instance(&self, project: &Project, module: &[u8], cluster: &str) -> Result<Manifest> {
        let code = match self.sources.code(module)? {
            // istio-agent downloads the module, so the cluster is never used.
            Code::Image { url, sha256 } | Code::Http { url, sha256 } => {
                json!({"remote": {"http_uri": {"uri": url, "cluster": "_", "timeout": "30s"}, "sha256": sha256}})
            }
            Code::File(path) => json!({"local": {"filename": path}}),
        };
        let filter = envoy::wasm_filter(
            project,
            &mesh::plugin_config(project, Role::Single, cluster),
            code,
        );
        let reference = json!({"name": filter["name"], "config_discovery": {
            "config_source": {"ads": {}, "initial_fetch_timeout": "0s"},
            "type_urls": [filter["typed_config"]["@type"]],
        }});
        let before_router =
            json!({"name": CONNECTION_MANAGER, "subFilter": {"name": "envoy.filters.http.router"}});
        let patches = vec![
            json!({"applyTo": "EXTENSION_CONFIG", "patch": {"operation": "ADD", "value": filter}}),
            self.patch(
                "HTTP_FILTER",
                Some(before_router),
                "INSERT_BEFORE",
                reference,
            ),
        ];
        Ok(self.envoy_filter(
            "filter",
            "The filter. It stands last, after authentication and authorization.",
            patches,
        ))
    }

    fn limits(&self, project: &Project) -> Manifest {
        let why = "Envoy answers 413 to a body that is larger than its buffer, which is 1 MiB or less by default.\n\
                   On HTTP/2 the stream's window is the buffer.\n\
                   No patch can turn proxy_100_continue off, since a merge skips `false`. While it is on, a client that sends\n\
                   `Expect: 100-continue` waits out its own timer. Set ENABLE_100_CONTINUE_HEADERS=false on istiod.";
        let manager = json!({"typed_config": {
            "@type": envoy::CONNECTION_MANAGER_TYPE,
            "http2_protocol_options": envoy::http2_windows(project),
        }});
        let buffer = json!({"per_connection_buffer_limit_bytes": envoy::buffer_bytes(project)});
        let patches = vec![
            self.patch("LISTENER", None, "MERGE", buffer),
            self.patch(
                "NETWORK_FILTER",
                Some(json!({"name": CONNECTION_MANAGER})),
                "MERGE",
                manager,
            ),
        ];
        self.envoy_filter("limits", why, patches)
    }

    fn patch(&self, target: &str, filter: Option<Value>, operation: &str, value: Value) -> Value {
        let context = match self.proxy {
            ProxyKind::Gateway => "GATEWAY",
            ProxyKind::Sidecar => "SIDECAR_OUTBOUND",
            // Releases differ in the context under which they patch a waypoint.
            ProxyKind::Waypoint => "ANY",
        };
        json!({
            "applyTo": target,
            "match": {"context": context, "listener": filter.map(|filter| json!({"filterChain": {"filter": filter}}))},
            "patch": {"operation": operation, "value": value},
        })
    }

    fn envoy_filter(&self, name: &str, why: &str, patches: Vec<Value>) -> Manifest {
        let spec = json!({
            "workloadSelector": self.labels().map(|labels| json!({"labels": labels})),
            "targetRefs": self.target_refs(),
            "configPatches": patches,
        });
        Manifest::new(
            ENVOY_FILTER,
            self.namespace(),
            &format!("{NAME}-{name}"),
            why,
            spec,
        )
    }
}
