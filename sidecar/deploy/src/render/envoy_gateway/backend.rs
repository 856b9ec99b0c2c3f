//! The Backends that stand for the sidecar and the upstreams, and TLS to them.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use signalbox_compiler::Project;

use super::{ENVOY_GATEWAY_API, EnvoyGateway, GATEWAY_API};
use crate::render::mesh::{Destination, Manifest, NAME};

impl EnvoyGateway {
    pub(super) fn backend(&self, destination: &Destination<'_>) -> Manifest {
        let endpoint = &destination.endpoint;
        let address = if endpoint.is_ip() {
            json!({"ip": {"address": endpoint.host, "port": endpoint.port}})
        } else {
            json!({"fqdn": {"hostname": endpoint.host, "port": endpoint.port}})
        };
        let comment = if destination.is_sidecar {
            "The sidecar.".to_owned()
        } else {
            format!("The upstream `{}`.", destination.name)
        };
        let spec = json!({"endpoints": [address]});
        self.manifest("Backend", &backend_name(destination), comment, spec)
    }

    pub(super) fn tls_policy(
        &self,
        project: &Project,
        destination: &Destination<'_>,
    ) -> Result<Manifest> {
        if destination.endpoint.is_ip() {
            let pointer = format!("upstreams/{}/url", destination.name);
            let cause = "Envoy Gateway verifies a certificate by host name, so this URL needs one";
            bail!(project.file.error_at(&pointer, cause));
        }
        let name = backend_name(destination);
        let mut comment = "TLS to it.".to_owned();
        let mut validation = json!({"hostname": destination.endpoint.host});
        if project.config.upstreams[destination.name].ca_file.is_some() {
            comment +=
                &format!(" Put its `ca_file` in the ConfigMap {name}, under the key ca.crt.");
            validation["caCertificateRefs"] =
                json!([{"group": "", "kind": "ConfigMap", "name": name}]);
        } else {
            validation["wellKnownCACertificates"] = json!("System");
        }
        let kind = format!("{GATEWAY_API}/v1/BackendTLSPolicy");
        let spec = json!({"targetRefs": [backend_ref(&name)], "validation": validation});
        Ok(Manifest::new(&kind, &self.namespace, &name, comment, spec))
    }
}

pub(super) fn backend_name(destination: &Destination<'_>) -> String {
    if destination.is_sidecar {
        NAME.to_owned()
    } else {
        destination.resource_name()
    }
}

pub(super) fn backend_ref(name: &str) -> Value {
    json!({"group": ENVOY_GATEWAY_API, "kind": "Backend", "name": name})
}
