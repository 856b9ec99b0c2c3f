use anyhow::Result;
use signalbox_compiler::Project;
use signalbox_protocol::headers::LOOP_UPSTREAM;
use signalbox_protocol::policy::Upstream;

use super::manifest::resource_name;
use super::sources::Sources;
use crate::render::endpoint::Endpoint;

/// One value of `x-signalbox-upstream`, and where it leads.
pub(crate) struct Destination<'p> {
    pub name: &'p str,
    /// Absent for the tool loop.
    pub upstream: Option<&'p Upstream>,
    /// With a host name that is the same from every namespace.
    pub endpoint: Endpoint,
    pub is_sidecar: bool,
}

impl<'p> Destination<'p> {
    /// The tool loop first, and then each upstream that has a URL.
    pub fn all(project: &'p Project, sources: &Sources) -> Result<Vec<Self>> {
        let sidecar = sources.sidecar_endpoint()?;
        let mut destinations = vec![Self::in_sidecar(LOOP_UPSTREAM, None, &sidecar)];
        for upstream in &project.policy.upstreams {
            if let Some(mut endpoint) = Endpoint::of(upstream) {
                endpoint.host = qualify(&endpoint.host, &sidecar.host);
                destinations.push(Self {
                    name: &upstream.name,
                    upstream: Some(upstream),
                    endpoint,
                    is_sidecar: false,
                });
            } else if upstream.address.is_some() {
                destinations.push(Self::in_sidecar(&upstream.name, Some(upstream), &sidecar));
            }
        }
        Ok(destinations)
    }

    fn in_sidecar(name: &'p str, upstream: Option<&'p Upstream>, sidecar: &Endpoint) -> Self {
        Self {
            name,
            upstream,
            endpoint: sidecar.clone(),
            is_sidecar: true,
        }
    }

    pub fn is_tool_loop(&self) -> bool {
        self.upstream.is_none()
    }

    /// Whether a request on its way here holds a key or a ticket, which no other host may see.
    pub fn carries_secret(&self) -> bool {
        self.upstream
            .is_none_or(|upstream| upstream.key_variable.is_some())
    }

    pub fn resource_name(&self) -> String {
        resource_name(self.name)
    }
}

/// Completes `vllm` and `vllm.models.svc` as the sidecar's own pod would.
fn qualify(host: &str, sidecar_host: &str) -> String {
    let Some((_, cluster_domain)) = sidecar_host.split_once(".svc.") else {
        return host.to_owned();
    };
    let is_bare_name = !host.contains(['.', ':']);
    if is_bare_name && let Some((_, namespace_domain)) = sidecar_host.split_once('.') {
        format!("{host}.{namespace_domain}")
    } else if host.ends_with(".svc") {
        format!("{host}.{cluster_domain}")
    } else {
        host.to_owned()
    }
}
