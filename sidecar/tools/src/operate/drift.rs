//! Compares descriptors with the live OpenAPI or MCP schema.
//!
//! A descriptor may be narrower than the service, so only differences that can make a valid call
//! fail are reported.

mod compare;
mod wire;

use std::{collections::HashMap, path::PathBuf, time::Duration};

use serde::Serialize;
use serde_json::json;

use self::{
    compare::breaking_changes,
    wire::{as_sent, http_changes},
};
use super::{ImportOptions, import_openapi, read_openapi};
use crate::{
    Descriptor, Executor, Tool,
    adapter::{Adapter, http::Http, mcp::Mcp},
    metrics,
};

/// How often a schedule that is switched off looks whether a reload has switched it on.
const IDLE_INTERVAL: Duration = Duration::from_secs(10);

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

/// Each document's operations, read once.
type Documents = HashMap<(PathBuf, String), Result<Vec<Descriptor>, String>>;

/// Each MCP server's tools, read once, beside the first descriptor that named the server.
type Listings<'r> = Vec<(&'r Tool, &'r Mcp, Result<Vec<rmcp::model::Tool>, String>)>;

impl Executor {
    /// Checks every MCP tool, and every HTTP tool that names its `openapi` document, and sets the
    /// drift metric. No tool is called.
    pub async fn drift(&self) -> Vec<Drift> {
        let registry = self.registry();
        let (mut documents, mut listings) = (Documents::new(), Listings::new());
        let mut report = Vec::new();
        for tool in registry.tools() {
            let changes = match &tool.adapter {
                Adapter::Http(
                    http @ Http {
                        openapi: Some(source),
                        ..
                    },
                ) => {
                    let key = (tool.folder().to_owned(), source.clone());
                    if !documents.contains_key(&key) {
                        documents.insert(key.clone(), operations(source, tool).await);
                    }
                    documents[&key]
                        .as_ref()
                        .map(|live| http_changes(&tool.spec, http, live))
                        .map_err(String::clone)
                }
                Adapter::Mcp(mcp) => self.mcp_changes(tool, mcp, &mut listings).await,
                _ => continue,
            };
            let error = changes.as_ref().err().cloned();
            report.push(Drift {
                tool: tool.name().to_owned(),
                changes: changes.unwrap_or_default(),
                error,
            });
        }
        metrics::DRIFT.reset();
        for Drift {
            tool,
            changes,
            error,
        } in &report
        {
            metrics::DRIFT
                .with_label_values(&[tool])
                .set(if error.is_some() {
                    -1
                } else {
                    changes.len() as i64
                });
        }
        report
    }

    /// Checks for drift as often as `drift_interval_s` says, for ever.
    pub async fn watch_drift(self) {
        loop {
            let interval = self.registry().config().drift_interval_s;
            if interval.is_some() {
                for drift in self
                    .drift()
                    .await
                    .iter()
                    .filter(|drift| drift.error.is_some() || !drift.changes.is_empty())
                {
                    tracing::warn!(tool = drift.tool, changes = ?drift.changes, error = drift.error, "a tool has drifted");
                }
            }
            tokio::time::sleep(
                interval.map_or(IDLE_INTERVAL, |seconds| Duration::from_secs(seconds.get())),
            )
            .await;
        }
    }

    async fn mcp_changes<'r>(
        &self,
        tool: &'r Tool,
        mcp: &'r Mcp,
        listings: &mut Listings<'r>,
    ) -> Result<Vec<String>, String> {
        let known = listings.iter().position(|(first, server, _)| {
            server.shares_server_with(mcp)
                && first.credential == tool.credential
                && first.folder() == tool.folder()
        });
        let position = known.unwrap_or(listings.len());
        if known.is_none() {
            listings.push((
                tool,
                mcp,
                self.list_remote(tool)
                    .await
                    .map_err(|error| error.to_string()),
            ));
        }
        let remote = listings[position].2.as_ref().map_err(String::clone)?;
        let remote_name = mcp.remote_name(tool.name());
        Ok(
            match remote.iter().find(|remote| remote.name == remote_name) {
                Some(live) => breaking_changes(
                    &as_sent(&tool.spec, |name| Some(name.to_owned())),
                    &json!(live.input_schema),
                ),
                None => vec![format!("the server has no tool `{remote_name}`")],
            },
        )
    }
}

async fn operations(source: &str, tool: &Tool) -> Result<Vec<Descriptor>, String> {
    let document = read_openapi(source, tool.folder())
        .await
        .map_err(|error| error.to_string())?;
    let options = ImportOptions {
        server: Some("http://live".into()),
        ..ImportOptions::default()
    };
    let importing = tokio::task::spawn_blocking(move || import_openapi(&document, &options));
    let imported = importing
        .await
        .map_err(|error| error.to_string())?
        .map_err(|error| error.to_string())?;
    Ok(imported
        .into_iter()
        .filter_map(|operation| serde_json::from_value(operation.descriptor.ok()?).ok())
        .collect())
}
