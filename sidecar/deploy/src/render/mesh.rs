//! What Istio's and Envoy Gateway's manifests have in common.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::{Value, json};
use signalbox_compiler::Project;
use signalbox_protocol::bundle::digest;
use signalbox_protocol::headers::LOOP_UPSTREAM;
use signalbox_protocol::plugin::{PluginConfig, Role};
use signalbox_protocol::policy::Upstream;

use super::envoy;
use super::upstreams::Endpoint;
use crate::image;

/// The name of what is rendered once, and the start of every other name.
pub const NAME: &str = "signalbox";
/// A mesh's routes cannot all turn their timeout off, so they get one that no reply reaches.
pub const LONGEST_REPLY: &str = "3600s";

/// Where a mesh's proxies find the sidecar and the module.
#[derive(Args)]
pub struct Sources {
    /// The sidecar's Service.
    #[arg(
        long,
        value_name = "HOST:PORT",
        default_value = "signalbox.signalbox.svc.cluster.local:8081"
    )]
    pub sidecar: String,
    /// The module, as `oci://REPOSITORY@sha256:DIGEST`, `https://…` or `file://…`. By default the
    /// sidecar serves it.
    #[arg(long, value_name = "URL")]
    module: Option<String>,
    /// The hash of a module that is fetched over HTTP, if it is not this binary's own.
    #[arg(long, value_name = "HEX", requires = "module")]
    sha256: Option<String>,
    /// The Secret with which an `oci://` module is pulled.
    #[arg(long, value_name = "NAME", requires = "module")]
    pub pull_secret: Option<String>,
}

/// A module, with the hash that pins it.
pub(super) enum Code {
    Image { url: String, sha256: String },
    Http { url: String, sha256: String },
    File(String),
}

impl Sources {
    /// `own_module` is the one that the sidecar serves.
    pub(super) fn code(&self, own_module: &[u8]) -> Result<Code> {
        let url = self
            .module
            .clone()
            .unwrap_or_else(|| format!("http://{}/filter.wasm", self.sidecar));
        let checked = |hash: String| {
            let is_hash = hash.len() == 64
                && hash
                    .bytes()
                    .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            is_hash
                .then_some(hash)
                .context("a SHA-256 digest is 64 hex digits, in lower case")
        };
        Ok(match url.split_once("://") {
            Some(("oci", reference)) => {
                let pin = "pin the image as oci://REPOSITORY@sha256:DIGEST; `signalbox package` prints the digest";
                Code::Image {
                    sha256: checked(reference.split_once("@sha256:").context(pin)?.1.to_owned())?,
                    url,
                }
            }
            Some(("http" | "https", _)) => Code::Http {
                url,
                sha256: checked(
                    self.sha256
                        .clone()
                        .unwrap_or_else(|| image::sha256(own_module)),
                )?,
            },
            Some(("file", path)) => Code::File(path.to_owned()),
            _ => bail!("--module must start with oci://, https://, http:// or file://"),
        })
    }

    pub(super) fn endpoint(&self) -> Result<Endpoint> {
        let endpoint = Endpoint::parse(&format!("http://{}", self.sidecar))?;
        ensure!(
            endpoint.host.contains('.'),
            "give --sidecar in full, as NAME.NAMESPACE.svc.cluster.local:PORT"
        );
        Ok(endpoint)
    }
}

/// One value of `x-signalbox-upstream`, and where it leads.
pub(super) struct Hop<'p> {
    pub name: &'p str,
    /// Absent for the tool loop.
    pub upstream: Option<&'p Upstream>,
    /// With a host name that is the same from every namespace.
    pub endpoint: Endpoint,
    pub is_sidecar: bool,
}

impl<'p> Hop<'p> {
    /// The tool loop, and each upstream that has a URL.
    pub fn all(project: &'p Project, sources: &Sources) -> Result<Vec<Self>> {
        let sidecar = sources.endpoint()?;
        let to_sidecar = |name, upstream| Self {
            name,
            upstream,
            endpoint: sidecar.clone(),
            is_sidecar: true,
        };
        let mut hops = vec![to_sidecar(LOOP_UPSTREAM, None)];
        for upstream in project
            .policy
            .upstreams
            .iter()
            .filter(|upstream| upstream.address.is_some())
        {
            hops.push(match Endpoint::of(upstream) {
                Some(endpoint) => Self {
                    name: &upstream.name,
                    upstream: Some(upstream),
                    endpoint: Endpoint {
                        host: qualified(&endpoint.host, &sidecar.host),
                        ..endpoint
                    },
                    is_sidecar: false,
                },
                None => to_sidecar(&upstream.name, Some(upstream)),
            });
        }
        Ok(hops)
    }

    /// Whether a request on this hop holds a key or a ticket, which no other host may see.
    pub fn carries_secret(&self) -> bool {
        self.upstream
            .is_none_or(|upstream| upstream.key_variable.is_some())
    }

    pub fn resource_name(&self) -> String {
        resource_name(self.name)
    }
}

/// Completes `vllm` and `vllm.models.svc` as the sidecar's own pod would.
fn qualified(host: &str, sidecar: &str) -> String {
    match (sidecar.split_once('.'), sidecar.split_once(".svc.")) {
        (Some((_, neighbourhood)), Some(_)) if !host.contains(['.', ':']) => {
            format!("{host}.{neighbourhood}")
        }
        (_, Some((_, domain))) if host.ends_with(".svc") => format!("{host}.{domain}"),
        _ => host.to_owned(),
    }
}

/// A DNS label for `name`. Names that differ keep labels that differ.
pub(super) fn resource_name(name: &str) -> String {
    let legal = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            '-'
        }
    };
    let label: String = name.chars().map(legal).take(40).collect();
    if label == name && !label.ends_with('-') {
        format!("{NAME}-{label}")
    } else {
        format!("{NAME}-{label}-{}", &digest(name.as_bytes())[..8])
    }
}

/// The filter's settings in a mesh, where a request that names no upstream keeps the mesh's own
/// route.
pub(super) fn plugin_config(project: &Project, role: Role, cluster: &str) -> PluginConfig {
    let standalone = envoy::plugin_config(project, role);
    if role == Role::Holder {
        return standalone;
    }
    PluginConfig {
        cluster: cluster.to_owned(),
        default_upstream: None,
        ..standalone
    }
}

/// The names of the upstreams that keep the mesh's own route, as a regular expression.
pub(super) fn unrouted(project: &Project) -> Option<String> {
    let upstreams = project
        .policy
        .upstreams
        .iter()
        .filter(|upstream| upstream.address.is_none());
    let names: Vec<_> = upstreams
        .map(|upstream| upstream.name.replace('.', "\\."))
        .collect();
    (!names.is_empty()).then(|| names.join("|"))
}

/// The hosts in `scope`, if it names each one in full. A route for a pattern loses to another's for
/// one host.
pub(super) fn exact_hosts(project: &Project) -> Option<&[String]> {
    let hosts = &project.policy.scope.hosts;
    (!hosts.is_empty() && !hosts.iter().any(|host| host.contains('*'))).then_some(hosts)
}

/// The hosts in `scope` as Kubernetes spells hosts. Empty stands for all.
pub(super) fn hosts(project: &Project) -> Result<&[String]> {
    let hosts = &project.policy.scope.hosts;
    if hosts.iter().any(|host| host == "*") {
        return Ok(&[]);
    }
    match hosts
        .iter()
        .find(|host| host.trim_start_matches("*.").contains('*'))
    {
        Some(host) => {
            let cause = format!(
                "a mesh cannot route `{host}`: it allows `*` only as a name's whole first label"
            );
            Err(project.file.error_at("scope/hosts", cause).into())
        }
        None => Ok(hosts),
    }
}

/// What a user must do beside applying the manifests.
pub(super) fn preface(project: &Project) -> String {
    let names: Vec<_> = envoy::secret_names(project).into_iter().collect();
    format!(
        "The proxy's container needs these in its environment, from a Secret: {}.",
        names.join(", ")
    )
}

/// One Kubernetes object, and why it is needed.
pub struct Manifest {
    /// What it is for, which is printed as a comment above it.
    pub why: String,
    /// The resource itself.
    pub object: Value,
}

impl Manifest {
    /// `kind` is `group/version/Kind`. Fields of `spec` that are null are left out.
    pub(super) fn new(
        kind: &str,
        namespace: &str,
        name: &str,
        why: impl Into<String>,
        mut spec: Value,
    ) -> Self {
        drop_nulls(&mut spec);
        let (api_version, kind) = kind.rsplit_once('/').unwrap_or_default();
        let metadata = json!({"name": name, "namespace": namespace, "labels": {"app.kubernetes.io/part-of": NAME}});
        let object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        Self {
            why: why.into(),
            object,
        }
    }
}

pub(super) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// One YAML document for each manifest, under a comment that explains it.
pub fn to_yaml(manifests: &[Manifest]) -> Result<String> {
    let document = |Manifest { why, object }: &Manifest| {
        let comment: String = why.lines().map(|line| format!("# {line}\n")).collect();
        Ok(format!(
            "---\n{comment}{}",
            serde_saphyr::to_string(object)?
        ))
    };
    manifests.iter().map(document).collect()
}
