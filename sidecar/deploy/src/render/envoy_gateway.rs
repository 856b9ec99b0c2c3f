//! Envoy Gateway's manifests.

use std::net::IpAddr;

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::{Value, json};
use signalbox_compiler::{JWT_PAYLOAD_KEY, Project};
use signalbox_protocol::headers;
use signalbox_protocol::plugin::Role;
use signalbox_protocol::policy::Api;

use super::envoy::{self, Layout};
use super::mesh::{self, Code, Hop, LONGEST_REPLY, Manifest, NAME, Sources};
use super::upstreams::MAX_OPEN_REQUESTS;

const GATEWAY_API: &str = "gateway.networking.k8s.io";
const OWN_API: &str = "gateway.envoyproxy.io";
/// The most rules that an HTTPRoute may have.
const MAX_RULES: usize = 16;
/// A path at which the sidecar has nothing, and so answers 404.
const NOWHERE: &str = "/no-route";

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
        let hops = Hop::all(project, &self.sources)?;
        let mut manifests = Vec::new();
        for hop in hops
            .iter()
            .filter(|hop| !hop.is_sidecar || hop.upstream.is_none())
        {
            manifests.extend(self.backend(project, hop)?);
        }
        manifests.extend([
            self.route(project, &hops)?,
            self.buffers(project),
            self.breakers(),
            self.filter(project, module)?,
        ]);
        let backends = "Envoy Gateway needs `extensionApis: {enableBackend: true}`.";
        manifests[0].why = format!(
            "{}\n{backends}\n{}",
            mesh::preface(project),
            manifests[0].why
        );
        Ok(manifests)
    }

    /// Proxies run in the controller's namespace, or in their Gateway's.
    pub fn proxy_namespaces(&self) -> [&str; 2] {
        ["envoy-gateway-system", &self.namespace]
    }

    fn own(&self, kind: &str, name: &str, why: impl Into<String>, spec: Value) -> Manifest {
        Manifest::new(
            &format!("{OWN_API}/v1alpha1/{kind}"),
            &self.namespace,
            name,
            why,
            spec,
        )
    }

    fn backend(&self, project: &Project, hop: &Hop<'_>) -> Result<Vec<Manifest>> {
        let (endpoint, name) = (&hop.endpoint, backend_name(hop));
        let is_ip = endpoint.host.parse::<IpAddr>().is_ok();
        let (kind, key) = if is_ip {
            ("ip", "address")
        } else {
            ("fqdn", "hostname")
        };
        let why = if hop.is_sidecar {
            "The sidecar.".to_owned()
        } else {
            format!("The upstream `{}`.", hop.name)
        };
        let spec = json!({"endpoints": [{kind: {key: endpoint.host, "port": endpoint.port}}]});
        let mut manifests = vec![self.own("Backend", &name, why, spec)];
        if !endpoint.tls {
            return Ok(manifests);
        }
        if is_ip {
            let cause = "Envoy Gateway verifies a certificate by host name, so this URL needs one";
            bail!(
                project
                    .file
                    .error_at(&format!("upstreams/{}/url", hop.name), cause)
            );
        }
        let (why, key, roots) = match project.config.upstreams[hop.name].ca_file {
            Some(_) => (
                format!(
                    "TLS to it. Put its `ca_file` in the ConfigMap {name}, under the key ca.crt."
                ),
                "caCertificateRefs",
                json!([{"group": "", "kind": "ConfigMap", "name": name}]),
            ),
            None => (
                "TLS to it.".to_owned(),
                "wellKnownCACertificates",
                json!("System"),
            ),
        };
        let spec = json!({"targetRefs": [backend_ref(&name)], "validation": {"hostname": endpoint.host, key: roots}});
        manifests.push(Manifest::new(
            &format!("{GATEWAY_API}/v1/BackendTLSPolicy"),
            &self.namespace,
            &name,
            why,
            spec,
        ));
        Ok(manifests)
    }

    fn route(&self, project: &Project, hops: &[Hop<'_>]) -> Result<Manifest> {
        let why = "The first rule gives a request a route on which the filter runs, and gives the filter its cluster to the\n\
                   sidecar. It answers 404, and yields to any older route of yours. The others match the filter's header.";
        let rewrite = |to: Value| json!([{"type": "URLRewrite", "urlRewrite": to}]);
        let nowhere = |matcher: Value| {
            json!({
                "matches": [matcher],
                "filters": rewrite(json!({"path": {"type": "ReplaceFullPath", "replaceFullPath": NOWHERE}})),
                "backendRefs": [backend_ref(NAME)],
            })
        };
        let any_path = json!({"type": "RegularExpression", "value": "/.*"});
        let to_hop = |hop: &Hop<'_>| {
            // The path counts for more than a header, and an exact one for most, so no other route
            // can take a key.
            let address = hop.upstream.and_then(|upstream| upstream.address.as_ref());
            let base = address.map(|address| address.base_path.as_deref().unwrap_or("/v1"));
            let exact = [Api::Chat, Api::Responses, Api::Messages].map(|api| {
                base.map(|base| json!({"type": "Exact", "value": base.to_owned() + api.endpoint()}))
            });
            let matcher = |path| json!({"path": path, "headers": [{"name": headers::UPSTREAM, "value": hop.name}]});
            let is_named = hop.endpoint.host.parse::<IpAddr>().is_err();
            json!({
                "matches": exact.into_iter().flatten().chain([any_path.clone()]).map(matcher).collect::<Value>(),
                "filters": is_named.then(|| rewrite(json!({"hostname": hop.endpoint.host}))),
                "backendRefs": [backend_ref(&backend_name(hop))],
                "timeouts": {"request": LONGEST_REPLY},
            })
        };
        let unknown = mesh::unrouted(project).is_none().then(|| {
            let header =
                json!({"type": "RegularExpression", "name": headers::UPSTREAM, "value": ".+"});
            nowhere(json!({"path": any_path, "headers": [header]}))
        });
        let first = nowhere(json!({"path": {"type": "PathPrefix", "value": "/"}}));
        let rules: Vec<_> = [first]
            .into_iter()
            .chain(hops.iter().map(to_hop))
            .chain(unknown)
            .collect();
        ensure!(
            rules.len() <= MAX_RULES,
            "one HTTPRoute has room for {} upstreams with a URL",
            MAX_RULES - 3
        );
        let hosts = mesh::hosts(project)?;
        let spec = json!({
            "parentRefs": [{"name": self.gateway}],
            "hostnames": (!hosts.is_empty()).then_some(hosts),
            "rules": rules,
        });
        Ok(Manifest::new(
            &format!("{GATEWAY_API}/v1/HTTPRoute"),
            &self.namespace,
            NAME,
            why,
            spec,
        ))
    }

    fn buffers(&self, project: &Project) -> Manifest {
        let why = "Envoy answers 413 to a body that is larger than its buffer, which is 32 KiB here by default.\n\
                   A Gateway takes one such policy: if you have one, add these fields to it.";
        let bytes = envoy::buffer_bytes(project);
        let spec = json!({
            "targetRefs": target("Gateway", &self.gateway),
            "connection": {"bufferLimit": bytes.to_string()},
            "http2": {"initialStreamWindowSize": bytes.to_string(), "initialConnectionWindowSize": (2 * bytes).to_string()},
        });
        self.own("ClientTrafficPolicy", NAME, why, spec)
    }

    fn breakers(&self) -> Manifest {
        let limits = [
            "maxConnections",
            "maxPendingRequests",
            "maxParallelRequests",
        ]
        .map(|key| (key, MAX_OPEN_REQUESTS));
        let spec = json!({"targetRefs": target("HTTPRoute", NAME), "circuitBreaker": Value::from_iter(limits)});
        self.own(
            "BackendTrafficPolicy",
            NAME,
            "Streams that each last a minute soon pass the default of 1,024.",
            spec,
        )
    }

    fn filter(&self, project: &Project, module: &[u8]) -> Result<Manifest> {
        let code = match self.sources.code(module)? {
            Code::Http { url, sha256 } => {
                json!({"type": "HTTP", "http": {"url": url, "sha256": sha256}})
            }
            Code::Image { url, sha256 } => {
                let secret = self
                    .sources
                    .pull_secret
                    .as_ref()
                    .map(|name| json!({"name": name}));
                json!({"type": "Image", "image": {"url": url, "sha256": sha256, "pullSecretRef": secret}})
            }
            Code::File(_) => {
                bail!("Envoy Gateway loads a module only from oci://, https:// or http://")
            }
        };
        let cluster = format!("httproute/{}/{NAME}/rule/0", self.namespace);
        let instance = |role: &Role| {
            json!({
                "name": envoy::instance_name(*role),
                "code": code,
                "config": mesh::plugin_config(project, *role, &cluster),
                "failOpen": envoy::fails_open(project),
                "env": (*role != Role::Holder).then(|| json!({"hostKeys": envoy::secret_names(project)})),
            })
        };
        // On a host that the HTTPRoute does not name, nothing routes on the header, and a key would
        // go astray.
        let (targets, reach) = match mesh::exact_hosts(project) {
            Some(_) => (
                target("Gateway", &self.gateway),
                "It judges chats on the hosts in `scope`.",
            ),
            None => (
                target("HTTPRoute", NAME),
                "Until `scope.hosts` names hosts, your own routes' requests skip it.",
            ),
        };
        let why = format!(
            "The filter: a reader, and then a holder. {reach}\n\
             To read a JWT's claims, name its provider `{JWT_PAYLOAD_KEY}` in your SecurityPolicy."
        );
        let spec = json!({"targetRefs": targets, "wasm": Layout::Pair.roles().iter().map(instance).collect::<Value>()});
        Ok(self.own("EnvoyExtensionPolicy", NAME, why, spec))
    }
}

fn backend_name(hop: &Hop<'_>) -> String {
    if hop.is_sidecar {
        NAME.to_owned()
    } else {
        hop.resource_name()
    }
}

fn backend_ref(name: &str) -> Value {
    json!({"group": OWN_API, "kind": "Backend", "name": name})
}

fn target(kind: &str, name: &str) -> Value {
    json!([{"group": GATEWAY_API, "kind": kind, "name": name}])
}
