//! How Istio knows each destination.

use serde_json::{Value, json};
use signalbox_compiler::Project;

use super::Istio;
use crate::render::endpoint::{CONNECT_TIMEOUT, IMAGE_CA_FILE};
use crate::render::mesh::{Destination, Manifest};

const SERVICE_ENTRY: &str = "networking.istio.io/v1/ServiceEntry";
const DESTINATION_RULE: &str = "networking.istio.io/v1/DestinationRule";
/// The port of a private name. Its ServiceEntry maps it to the real one.
const PRIVATE_PORT: u16 = 80;

/// The host and port by which Istio knows a destination.
pub(super) struct Service {
    pub host: String,
    pub port: u16,
}

impl Service {
    /// An outside host gets a private name, so that Signalbox's TLS settings do not wrap the
    /// connections that applications make to it themselves.
    pub fn of(destination: &Destination<'_>) -> Self {
        if is_in_mesh(destination) {
            return Self {
                host: destination.endpoint.host.clone(),
                port: destination.endpoint.port,
            };
        }
        Self {
            host: format!("{}.upstream.internal", destination.resource_name()),
            port: PRIVATE_PORT,
        }
    }

    /// The name that Istio gives its Envoy cluster.
    pub fn cluster(&self) -> String {
        format!("outbound|{}||{}", self.port, self.host)
    }
}

/// Whether the mesh already knows the host, and secures the connection to it.
pub(super) fn is_in_mesh(destination: &Destination<'_>) -> bool {
    let endpoint = &destination.endpoint;
    destination.is_sidecar || (endpoint.host.contains(".svc.") && !endpoint.tls)
}

impl Istio {
    /// Makes a host outside the mesh known to it.
    pub(super) fn service_entry(&self, destination: &Destination<'_>) -> Manifest {
        let comment = format!(
            "The upstream `{}`, under a name that only Signalbox's routes use.",
            destination.name
        );
        let service = Service::of(destination);
        let endpoint = &destination.endpoint;
        let spec = json!({
            "hosts": [service.host],
            "exportTo": ["."],
            "location": "MESH_EXTERNAL",
            "resolution": if endpoint.is_ip() { "STATIC" } else { "DNS" },
            "ports": [{"name": "http", "number": service.port, "protocol": "HTTP"}],
            "endpoints": [{"address": endpoint.host, "ports": {"http": endpoint.port}}],
        });
        let name = destination.resource_name();
        Manifest::new(SERVICE_ENTRY, self.namespace(), &name, comment, spec)
    }

    pub(super) fn destination_rule(
        &self,
        project: &Project,
        destination: &Destination<'_>,
    ) -> Manifest {
        let comment = "How it is connected to.";
        let endpoint = &destination.endpoint;
        let spec = json!({
            "host": Service::of(destination).host,
            "exportTo": ["."],
            "trafficPolicy": {
                "connectionPool": {
                    "tcp": {"connectTimeout": CONNECT_TIMEOUT},
                    "http": {"idleTimeout": endpoint.idle_timeout()},
                },
                "tls": endpoint.tls.then(|| tls_settings(project, destination)),
            },
        });
        let name = destination.resource_name();
        Manifest::new(DESTINATION_RULE, self.namespace(), &name, comment, spec)
    }
}

fn tls_settings(project: &Project, destination: &Destination<'_>) -> Value {
    let endpoint = &destination.endpoint;
    let ca_file = project.config.upstreams[destination.name].ca_file.clone();
    json!({
        "mode": "SIMPLE",
        "sni": (!endpoint.is_ip()).then_some(&endpoint.host),
        "subjectAltNames": [endpoint.host],
        "caCertificates": ca_file.unwrap_or(IMAGE_CA_FILE.into()),
    })
}
