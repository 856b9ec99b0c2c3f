//! Reads agents from Consul's catalogue.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use super::config::{AgentSpec, ConsulConfig};

const TIMEOUT: Duration = Duration::from_secs(3);

type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    node: Node,
    service: Service,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Node {
    node: String,
    address: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    #[serde(rename = "ID")]
    id: String,
    address: String,
    port: u16,
    tags: Option<Vec<String>>,
    meta: Option<BTreeMap<String, String>>,
}

/// The service's instances that pass their checks, by name.
pub async fn read(
    client: &reqwest::Client,
    config: &ConsulConfig,
) -> Result<Vec<(String, AgentSpec)>, Error> {
    let mut url = config.url.clone();
    let path = ["v1", "health", "service", &config.service];
    url.path_segments_mut()
        .map_err(|()| "`url` has no path")?
        .pop_if_empty()
        .extend(path);
    let mut request = client
        .get(url)
        .query(&[("passing", "true")])
        .timeout(TIMEOUT);
    if let Some(token) = &config.token {
        request = request.header("x-consul-token", token.reveal()?);
    }
    let response = request.send().await?.error_for_status()?;
    let entries: Vec<Entry> = response.json().await?;
    Ok(entries.into_iter().map(Entry::into_agent).collect())
}

impl Entry {
    /// The agent's name and spec.
    fn into_agent(self) -> (String, AgentSpec) {
        let Self { node, service } = self;
        let meta = service.meta.unwrap_or_default();
        let scheme = meta.get("scheme").map_or("http", String::as_str);
        let host = if service.address.is_empty() {
            &node.address
        } else {
            &service.address
        };
        let defaults = AgentSpec::default();
        let spec = AgentSpec {
            upstream: None,
            url: Some(url(scheme, host, service.port)),
            capabilities: service.tags.unwrap_or_default(),
            max_concurrent: number(&meta, "max_concurrent").unwrap_or(defaults.max_concurrent),
            latency_target_ms: number(&meta, "latency_target_ms")
                .unwrap_or(defaults.latency_target_ms),
            context_window: number(&meta, "context_window"),
            knowledge: knowledge_versions(&meta),
        };
        // An id is unique only on its node.
        let name = format!("{}@{}", service.id, node.node);
        (name, spec)
    }
}

fn url(scheme: &str, host: &str, port: u16) -> String {
    let is_ipv6 = host.contains(':');
    if is_ipv6 {
        format!("{scheme}://[{host}]:{port}")
    } else {
        format!("{scheme}://{host}:{port}")
    }
}

/// What is not a number becomes 0, which the agent's check then refuses by name.
fn number(meta: &BTreeMap<String, String>, key: &str) -> Option<u64> {
    let text = meta.get(key)?;
    Some(text.trim().parse().unwrap_or(0))
}

fn knowledge_versions(meta: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut versions = BTreeMap::new();
    for (key, version) in meta {
        if let Some(base) = key.strip_prefix("knowledge_") {
            versions.insert(base.to_owned(), version.clone());
        }
    }
    versions
}
