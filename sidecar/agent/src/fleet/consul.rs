//! Reads agents from Consul's catalogue.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use super::AgentSpec;
use super::config::ConsulConfig;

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
    let entries: Vec<Entry> = request.send().await?.error_for_status()?.json().await?;
    Ok(entries.into_iter().map(agent).collect())
}

fn agent(Entry { node, service }: Entry) -> (String, AgentSpec) {
    let (meta, usual) = (service.meta.unwrap_or_default(), AgentSpec::default());
    // What is not a number becomes 0, which the agent's check then refuses by name.
    let number = |key: &str| meta.get(key).map(|text| text.trim().parse().unwrap_or(0));
    let versions = meta.iter().filter_map(|(key, version)| {
        Some((key.strip_prefix("knowledge_")?.into(), version.clone()))
    });
    let host = if service.address.is_empty() {
        node.address
    } else {
        service.address
    };
    let host = if host.contains(':') {
        format!("[{host}]")
    } else {
        host
    };
    let spec = AgentSpec {
        upstream: None,
        url: Some(format!(
            "{}://{host}:{}",
            meta.get("scheme").map_or("http", String::as_str),
            service.port
        )),
        capabilities: service.tags.unwrap_or_default(),
        max_concurrent: number("max_concurrent").unwrap_or(usual.max_concurrent),
        latency_target_ms: number("latency_target_ms").unwrap_or(usual.latency_target_ms),
        context_window: number("context_window"),
        knowledge: versions.collect(),
    };
    // An id is unique only on its node.
    (format!("{}@{}", service.id, node.node), spec)
}
