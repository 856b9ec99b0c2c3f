//! Compares descriptors with the live OpenAPI or MCP schema.
//!
//! A descriptor may be narrower than the service, so only differences that can make a valid call
//! fail are reported.

mod compare;
mod http;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rmcp::model::Tool as RemoteTool;
use serde::Serialize;
use serde_json::json;

use self::compare::{breaking_changes, sent_schema};
use super::import::ImportOptions;
use super::openapi::{import_openapi, read_openapi};
use crate::descriptor::http::Http;
use crate::descriptor::mcp::Mcp;
use crate::descriptor::{AdapterConfig, Descriptor};
use crate::executor::Executor;
use crate::metrics;
use crate::tool::Tool;

/// How often a schedule that is switched off looks whether a reload has switched it on.
const IDLE_INTERVAL: Duration = Duration::from_secs(10);
/// The metric's value for a live schema that cannot be read.
const UNREADABLE: i64 = -1;

/// How one tool differs from its live schema.
#[derive(Debug, Serialize)]
pub struct Drift {
    /// The tool's name.
    pub tool: String,
    /// Each difference that can make a call fail.
    pub changes: Vec<String>,
    /// Why the live schema could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Executor {
    /// Checks every MCP tool, and every HTTP tool that names its `openapi` document, and sets the
    /// drift metric. No tool is called.
    pub async fn drift(&self) -> Vec<Drift> {
        let registry = self.registry();
        let mut live = LiveSchemas::default();
        let mut report = Vec::new();
        for tool in registry.tools() {
            let changes = match &tool.adapter {
                AdapterConfig::Http(config) if let Some(source) = &config.openapi => {
                    live.http_changes(tool, config, source).await
                }
                AdapterConfig::Mcp(config) => live.mcp_changes(self, tool, config).await,
                _ => continue,
            };
            report.push(Drift {
                tool: tool.name().to_owned(),
                error: changes.as_ref().err().cloned(),
                changes: changes.unwrap_or_default(),
            });
        }
        metrics::DRIFT.reset();
        for drift in &report {
            let value = match drift.error {
                Some(_) => UNREADABLE,
                None => drift.changes.len() as i64,
            };
            metrics::DRIFT.with_label_values(&[&drift.tool]).set(value);
        }
        report
    }

    /// Checks for drift as often as `drift_interval_s` says, for ever.
    pub async fn watch_drift(self) {
        loop {
            let Some(interval_s) = self.registry().config().drift_interval_s else {
                tokio::time::sleep(IDLE_INTERVAL).await;
                continue;
            };
            for Drift {
                tool,
                changes,
                error,
            } in self.drift().await
            {
                if error.is_some() || !changes.is_empty() {
                    tracing::warn!(tool, ?changes, error, "a tool has drifted");
                }
            }
            tokio::time::sleep(Duration::from_secs(interval_s.get())).await;
        }
    }
}

/// The schemas that one check has read, so that it asks each server once.
#[derive(Default)]
struct LiveSchemas<'a> {
    /// Each OpenAPI document's operations, by the descriptor's folder and the document's source.
    documents: HashMap<(PathBuf, String), Result<Vec<Descriptor>, String>>,
    listings: Vec<Listing<'a>>,
}

/// An MCP server's tools, with the first tool that named the server.
struct Listing<'a> {
    tool: &'a Tool,
    config: &'a Mcp,
    remote_tools: Result<Vec<RemoteTool>, String>,
}

impl Listing<'_> {
    fn covers(&self, tool: &Tool, config: &Mcp) -> bool {
        self.config.shares_server_with(config)
            && self.tool.credential == tool.credential
            && self.tool.folder() == tool.folder()
    }

    fn changes(&self, tool: &Tool, config: &Mcp) -> Result<Vec<String>, String> {
        let remote_tools = self.remote_tools.as_ref().map_err(String::clone)?;
        let name = config.remote_name(tool.name());
        let Some(live) = remote_tools.iter().find(|remote| remote.name == name) else {
            return Ok(vec![format!("the server has no tool `{name}`")]);
        };
        let ours = sent_schema(&tool.descriptor, |name| Some(name.to_owned()));
        Ok(breaking_changes(&ours, &json!(live.input_schema)))
    }
}

impl<'a> LiveSchemas<'a> {
    async fn http_changes(
        &mut self,
        tool: &Tool,
        config: &Http,
        source: &str,
    ) -> Result<Vec<String>, String> {
        let key = (tool.folder().to_owned(), source.to_owned());
        if !self.documents.contains_key(&key) {
            let operations = read_operations(source, tool.folder()).await;
            self.documents.insert(key.clone(), operations);
        }
        let operations = self.documents[&key].as_ref().map_err(String::clone)?;
        Ok(http::changes(&tool.descriptor, config, operations))
    }

    async fn mcp_changes(
        &mut self,
        executor: &Executor,
        tool: &'a Tool,
        config: &'a Mcp,
    ) -> Result<Vec<String>, String> {
        if let Some(listing) = self
            .listings
            .iter()
            .find(|listing| listing.covers(tool, config))
        {
            return listing.changes(tool, config);
        }
        let remote_tools = executor
            .list_remote_tools(tool)
            .await
            .map_err(|error| error.to_string());
        let listing = Listing {
            tool,
            config,
            remote_tools,
        };
        let changes = listing.changes(tool, config);
        self.listings.push(listing);
        changes
    }
}

/// The operations of an OpenAPI document that can be imported.
async fn read_operations(source: &str, folder: &Path) -> Result<Vec<Descriptor>, String> {
    let document = read_openapi(source, folder)
        .await
        .map_err(|error| error.to_string())?;
    // Only paths are compared, so any server will do.
    let options = ImportOptions {
        server: Some("http://live".into()),
        ..ImportOptions::default()
    };
    let task = tokio::task::spawn_blocking(move || import_openapi(&document, &options));
    let imported = task
        .await
        .map_err(|error| error.to_string())?
        .map_err(|error| error.to_string())?;
    Ok(imported
        .into_iter()
        .filter_map(|operation| operation.descriptor.ok())
        .filter_map(|descriptor| serde_json::from_value(descriptor).ok())
        .collect())
}
