//! EnvoyFilters, which patch what Istio's own resources cannot set.

use serde_json::{Value, json};
use signalbox_compiler::Project;

use super::{Istio, ProxyKind};
use crate::render::filter::{CONNECTION_MANAGER, CONNECTION_MANAGER_TYPE};
use crate::render::limits::{buffer_bytes, http2_windows};
use crate::render::mesh::{Manifest, NAME};

const ENVOY_FILTER: &str = "networking.istio.io/v1alpha3/EnvoyFilter";

impl Istio {
    pub(super) fn buffer_limits(&self, project: &Project) -> Manifest {
        let comment = "Envoy answers 413 to a body that is larger than its buffer, which is 1 MiB \
            or less by default.\n\
            On HTTP/2 the stream's window is the buffer.\n\
            No patch can turn proxy_100_continue off, since a merge skips `false`. While it is on, \
            a client that sends\n\
            `Expect: 100-continue` waits out its own timer. Set ENABLE_100_CONTINUE_HEADERS=false \
            on istiod.";
        let buffer = json!({"per_connection_buffer_limit_bytes": buffer_bytes(project)});
        let manager = json!({"name": CONNECTION_MANAGER});
        let windows = json!({"typed_config": {
            "@type": CONNECTION_MANAGER_TYPE,
            "http2_protocol_options": http2_windows(project),
        }});
        let patches = vec![
            self.patch("LISTENER", None, "MERGE", buffer),
            self.patch("NETWORK_FILTER", Some(manager), "MERGE", windows),
        ];
        self.envoy_filter("limits", comment, patches)
    }

    /// One entry of `configPatches`. With a `filter`, it applies only at the filter that matches.
    pub(super) fn patch(
        &self,
        apply_to: &str,
        filter: Option<Value>,
        operation: &str,
        value: Value,
    ) -> Value {
        let context = match self.proxy {
            ProxyKind::Gateway => "GATEWAY",
            ProxyKind::Sidecar => "SIDECAR_OUTBOUND",
            // Releases differ in the context under which they patch a waypoint.
            ProxyKind::Waypoint => "ANY",
        };
        let listener = filter.map(|filter| json!({"filterChain": {"filter": filter}}));
        json!({
            "applyTo": apply_to,
            "match": {"context": context, "listener": listener},
            "patch": {"operation": operation, "value": value},
        })
    }

    pub(super) fn envoy_filter(&self, name: &str, comment: &str, patches: Vec<Value>) -> Manifest {
        let spec = json!({
            "workloadSelector": self.labels().map(|labels| json!({"labels": labels})),
            "targetRefs": self.target_refs(),
            "configPatches": patches,
        });
        let name = format!("{NAME}-{name}");
        Manifest::new(ENVOY_FILTER, self.namespace(), &name, comment, spec)
    }
}
