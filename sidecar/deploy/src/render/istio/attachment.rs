//! The resources that load the filter.

use anyhow::Result;
use serde_json::{Value, json};
use signalbox_compiler::Project;
use signalbox_protocol::plugin::Role;

use super::{Attachment, Istio, ProxyKind};
use crate::render::filter::{self, CONNECTION_MANAGER, Layout, ROUTER};
use crate::render::mesh::{Manifest, ModuleSource, NAME};

/// Of two plugins in one phase, the one with the higher priority runs first.
const READER_PRIORITY: u32 = 2;
const HOLDER_PRIORITY: u32 = 1;

impl Istio {
    pub(super) fn attachments(
        &self,
        project: &Project,
        module: &[u8],
        sidecar_cluster: &str,
    ) -> Result<Vec<Manifest>> {
        let source = self.sources.module_source(module)?;
        if self.attach == Attachment::EnvoyFilter {
            return Ok(vec![self.single_instance(
                project,
                &source,
                sidecar_cluster,
            )]);
        }
        let mut manifests = Vec::new();
        for &role in Layout::Pair.roles() {
            let mut spec = self.plugin_placement(role);
            let kind = if self.attach == Attachment::TrafficExtension {
                self.set_wasm_fields(&mut spec["wasm"], project, &source, role, sidecar_cluster);
                "extensions.istio.io/v1alpha1/TrafficExtension"
            } else {
                self.set_wasm_fields(&mut spec, project, &source, role, sidecar_cluster);
                "extensions.istio.io/v1alpha1/WasmPlugin"
            };
            manifests.push(self.plugin_manifest(kind, role, spec));
        }
        Ok(manifests)
    }

    /// Which proxies run an instance, and where among their filters.
    fn plugin_placement(&self, role: Role) -> Value {
        json!({
            "selector": self.labels().map(|labels| json!({"matchLabels": labels})),
            "targetRefs": self.target_refs(),
            "match": (self.proxy == ProxyKind::Sidecar).then(|| json!([{"mode": "CLIENT"}])),
            "phase": "STATS",
            "priority": if role == Role::Holder { HOLDER_PRIORITY } else { READER_PRIORITY },
        })
    }

    /// Adds the module and its settings to `spec`.
    fn set_wasm_fields(
        &self,
        spec: &mut Value,
        project: &Project,
        source: &ModuleSource,
        role: Role,
        sidecar_cluster: &str,
    ) {
        match source {
            ModuleSource::Image { url, sha256 } | ModuleSource::Http { url, sha256 } => {
                spec["url"] = json!(url);
                spec["sha256"] = json!(sha256);
            }
            ModuleSource::File(path) => spec["url"] = json!(format!("file://{path}")),
        }
        spec["imagePullSecret"] = json!(self.sources.pull_secret);
        spec["failStrategy"] = json!(filter::failure_policy(project));
        // The variables are the same in both instances, so that they share one VM.
        let variables: Vec<Value> = filter::secret_names(project)
            .into_iter()
            .map(|name| json!({"name": name, "valueFrom": "HOST"}))
            .collect();
        spec["vmConfig"] = json!({"env": variables});
        let config = filter::attached_plugin_config(project, role, sidecar_cluster);
        spec["pluginConfig"] = json!(config);
    }

    fn plugin_manifest(&self, kind: &str, role: Role, spec: Value) -> Manifest {
        let (name, comment) = match role {
            Role::Holder => (
                format!("{NAME}-holder"),
                "Holds a chat's headers until the reader has decided. It must come second.",
            ),
            _ => (
                format!("{NAME}-reader"),
                "Reads a chat's body and decides. The phase puts it after authentication and \
                 authorization.",
            ),
        };
        Manifest::new(kind, self.namespace(), &name, comment, spec)
    }

    fn single_instance(
        &self,
        project: &Project,
        source: &ModuleSource,
        sidecar_cluster: &str,
    ) -> Manifest {
        let code = match source {
            ModuleSource::Image { url, sha256 } | ModuleSource::Http { url, sha256 } => {
                // istio-agent downloads the module, so the cluster is never used.
                let uri = json!({"uri": url, "cluster": "_", "timeout": "30s"});
                json!({"remote": {"http_uri": uri, "sha256": sha256}})
            }
            ModuleSource::File(path) => json!({"local": {"filename": path}}),
        };
        let config = filter::attached_plugin_config(project, Role::Single, sidecar_cluster);
        let filter = filter::wasm_filter(project, &config, code);
        let reference = json!({
            "name": filter["name"],
            "config_discovery": {
                "config_source": {"ads": {}, "initial_fetch_timeout": "0s"},
                "type_urls": [filter["typed_config"]["@type"]],
            },
        });
        let router = json!({"name": CONNECTION_MANAGER, "subFilter": {"name": ROUTER}});
        let patches = vec![
            json!({"applyTo": "EXTENSION_CONFIG", "patch": {"operation": "ADD", "value": filter}}),
            self.patch("HTTP_FILTER", Some(router), "INSERT_BEFORE", reference),
        ];
        let comment = "The filter. It stands last, after authentication and authorization.";
        self.envoy_filter("filter", comment, patches)
    }
}
