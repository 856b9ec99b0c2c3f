//! Istio's manifests, for a gateway, the sidecars of a namespace or a waypoint.

mod attachment;
mod envoy_filter;
mod routes;
mod services;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use signalbox_compiler::Project;
use signalbox_protocol::policy::IdentitySource;

use self::services::Service;
use super::filter;
use super::mesh::{self, Destination, Manifest, Sources};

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
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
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

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

impl Istio {
    /// Routes come before the filter, so that `kubectl apply` never has it send a key along a route
    /// that is missing.
    pub fn manifests(&self, project: &Project, module: &[u8]) -> Result<Vec<Manifest>> {
        self.validate(project)?;
        let destinations = Destination::all(project, &self.sources)?;
        let mut manifests = Vec::new();
        for destination in &destinations {
            if !services::is_in_mesh(destination) {
                manifests.push(self.service_entry(destination));
                manifests.push(self.destination_rule(project, destination));
            }
        }
        if self.supports_virtual_service() && !self.no_routes {
            manifests.extend(self.virtual_services(project, &destinations)?);
        }
        manifests.push(self.buffer_limits(project));
        manifests.push(self.pinned_routes(project, &destinations));

        let tool_loop = &destinations[0];
        let sidecar_cluster = Service::of(tool_loop).cluster();
        manifests.extend(self.attachments(project, module, &sidecar_cluster)?);

        manifests[0].prepend_comment(&filter::secrets_notice(project));
        Ok(manifests)
    }

    /// The proxy's namespace.
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("istio-system")
    }

    /// Refuses what Istio cannot do, or cannot do safely.
    fn validate(&self, project: &Project) -> Result<()> {
        if self.proxy != ProxyKind::Gateway && !mesh::has_exact_hosts(project) {
            let cause = "on a sidecar or a waypoint, `scope.hosts` must name each host that \
                clients call for chats";
            bail!(project.file.error_at("scope/hosts", cause));
        }
        if self.proxy == ProxyKind::Sidecar {
            ensure!(
                self.target.is_none(),
                "sidecars are chosen with --selector, and not with --target"
            );
            if needs_verified_identity(project) {
                let cause = "a client's own sidecar verifies no JWT and no peer; use a gateway or \
                    a waypoint";
                bail!(project.file.error_at("identity", cause));
            }
        }
        for (name, upstream) in &project.config.upstreams {
            if let Some(file) = &upstream.ca_file
                && file.is_relative()
            {
                let pointer = format!("upstreams/{name}/ca_file");
                let cause =
                    "on Istio, give the absolute path at which the proxy's container has this file";
                bail!(project.file.error_at(&pointer, cause));
            }
        }
        if self.attach == Attachment::EnvoyFilter && self.sources.pull_secret.is_some() {
            bail!("an EnvoyFilter cannot name a pull secret; use --attach wasm-plugin");
        }
        Ok(())
    }

    /// The labels of the proxy's pods, if it is chosen by labels.
    fn labels(&self) -> Option<Value> {
        if !self.selector.is_empty() {
            return Some(self.selector.iter().cloned().collect());
        }
        let is_default_gateway = self.proxy == ProxyKind::Gateway && self.target.is_none();
        is_default_gateway.then(|| json!({"istio": "ingressgateway"}))
    }

    fn target_refs(&self) -> Option<Value> {
        let name = self.target.as_ref()?;
        Some(json!([{"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": name}]))
    }
}

/// Whether the tenant or the user comes from something that the proxy has verified.
fn needs_verified_identity(project: &Project) -> bool {
    [&project.policy.tenant_source, &project.policy.user_source]
        .iter()
        .any(|source| matches!(source, Some(IdentitySource::Property(_))))
}
