//! Envoy Gateway's manifests.

mod backend;
mod route;

use anyhow::{Result, bail};
use clap::Args;
use serde_json::{Value, json};
use signalbox_compiler::{JWT_PAYLOAD_KEY, Project};
use signalbox_protocol::plugin::Role;

use super::filter::{self, Layout};
use super::limits::{MAX_OPEN_REQUESTS, buffer_bytes};
use super::mesh::{self, Destination, Manifest, ModuleSource, NAME, Sources};

const GATEWAY_API: &str = "gateway.networking.k8s.io";
const ENVOY_GATEWAY_API: &str = "gateway.envoyproxy.io";

/// The options of `render envoy-gateway`.
#[derive(Args)]
pub struct EnvoyGateway {
    /// Where the proxies find the sidecar and the module.
    #[command(flatten)]
    pub sources: Sources,
    /// Your Gateway resource.
    #[arg(long, value_name = "NAME", default_value = "eg")]
    gateway: String,
    /// Its namespace.
    #[arg(long, short, default_value = "default")]
    namespace: String,
}

impl EnvoyGateway {
    /// Every resource to apply. `module` is the one that the sidecar serves.
    pub fn manifests(&self, project: &Project, module: &[u8]) -> Result<Vec<Manifest>> {
        let destinations = Destination::all(project, &self.sources)?;
        let mut manifests = Vec::new();
        for destination in &destinations {
            // Built-in upstreams share the tool loop's Backend.
            if destination.is_sidecar && !destination.is_tool_loop() {
                continue;
            }
            manifests.push(self.backend(destination));
            if destination.endpoint.tls {
                manifests.push(self.tls_policy(project, destination)?);
            }
        }
        manifests.push(self.http_route(project, &destinations)?);
        manifests.push(self.buffer_policy(project));
        manifests.push(self.circuit_breaker_policy());
        manifests.push(self.filter_policy(project, module)?);

        let first = &mut manifests[0];
        first.prepend_comment("Envoy Gateway needs `extensionApis: {enableBackend: true}`.");
        first.prepend_comment(&filter::secrets_notice(project));
        Ok(manifests)
    }

    /// Proxies run in the controller's namespace, or in their Gateway's.
    pub fn proxy_namespaces(&self) -> [&str; 2] {
        ["envoy-gateway-system", &self.namespace]
    }

    /// A resource of one of Envoy Gateway's own kinds.
    fn manifest(
        &self,
        kind: &str,
        name: &str,
        comment: impl Into<String>,
        spec: Value,
    ) -> Manifest {
        let kind = format!("{ENVOY_GATEWAY_API}/v1alpha1/{kind}");
        Manifest::new(&kind, &self.namespace, name, comment, spec)
    }

    fn buffer_policy(&self, project: &Project) -> Manifest {
        let comment = "Envoy answers 413 to a body that is larger than its buffer, which is 32 KiB \
            here by default.\n\
            A Gateway takes one such policy: if you have one, add these fields to it.";
        let bytes = buffer_bytes(project);
        let spec = json!({
            "targetRefs": target_refs("Gateway", &self.gateway),
            "connection": {"bufferLimit": bytes.to_string()},
            "http2": {
                "initialStreamWindowSize": bytes.to_string(),
                "initialConnectionWindowSize": (2 * bytes).to_string(),
            },
        });
        self.manifest("ClientTrafficPolicy", NAME, comment, spec)
    }

    fn circuit_breaker_policy(&self) -> Manifest {
        let comment = "Streams that each last a minute soon pass the default of 1,024.";
        let spec = json!({
            "targetRefs": target_refs("HTTPRoute", NAME),
            "circuitBreaker": {
                "maxConnections": MAX_OPEN_REQUESTS,
                "maxPendingRequests": MAX_OPEN_REQUESTS,
                "maxParallelRequests": MAX_OPEN_REQUESTS,
            },
        });
        self.manifest("BackendTrafficPolicy", NAME, comment, spec)
    }

    fn filter_policy(&self, project: &Project, module: &[u8]) -> Result<Manifest> {
        let code = self.wasm_code(module)?;
        let cluster = self.sidecar_cluster();
        let mut instances = Vec::new();
        for &role in Layout::Pair.roles() {
            let env = json!({"hostKeys": filter::secret_names(project)});
            instances.push(json!({
                "name": filter::instance_name(role),
                "code": code,
                "config": filter::attached_plugin_config(project, role, &cluster),
                "failOpen": filter::fails_open(project),
                "env": (role != Role::Holder).then_some(env),
            }));
        }

        // On a host that the HTTPRoute does not name, nothing routes on the header, and a key would
        // go astray.
        let (targets, reach) = if mesh::has_exact_hosts(project) {
            (
                target_refs("Gateway", &self.gateway),
                "It judges chats on the hosts in `scope`.",
            )
        } else {
            (
                target_refs("HTTPRoute", NAME),
                "Until `scope.hosts` names hosts, your own routes' requests skip it.",
            )
        };
        let comment = format!(
            "The filter: a reader, and then a holder. {reach}\n\
             To read a JWT's claims, name its provider `{JWT_PAYLOAD_KEY}` in your SecurityPolicy."
        );
        let spec = json!({"targetRefs": targets, "wasm": instances});
        Ok(self.manifest("EnvoyExtensionPolicy", NAME, comment, spec))
    }

    fn wasm_code(&self, module: &[u8]) -> Result<Value> {
        match self.sources.module_source(module)? {
            ModuleSource::Http { url, sha256 } => {
                Ok(json!({"type": "HTTP", "http": {"url": url, "sha256": sha256}}))
            }
            ModuleSource::Image { url, sha256 } => {
                let mut image = json!({"url": url, "sha256": sha256});
                if let Some(name) = &self.sources.pull_secret {
                    image["pullSecretRef"] = json!({"name": name});
                }
                Ok(json!({"type": "Image", "image": image}))
            }
            ModuleSource::File(_) => {
                bail!("Envoy Gateway loads a module only from oci://, https:// or http://")
            }
        }
    }
}

fn target_refs(kind: &str, name: &str) -> Value {
    json!([{"group": GATEWAY_API, "kind": kind, "name": name}])
}
