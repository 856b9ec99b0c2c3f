//! Lists an MCP server's tools, and turns them into descriptors.

use rmcp::model::Tool as RemoteTool;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::import::{FETCH_TIMEOUT, ImportOptions, Imported, UniqueNames, compile};
use crate::adapter::{self, Request};
use crate::call::Caller;
use crate::config::Credential;
use crate::descriptor::{AdapterConfig, DEFAULT_TIMEOUT_MS};
use crate::error::Error;
use crate::executor::Executor;
use crate::failure::Failure;
use crate::tool::Tool;

/// Where an MCP server is.
#[derive(Debug, Clone)]
pub enum McpServer {
    /// A Streamable HTTP endpoint.
    Url(String),
    /// A program and its arguments.
    Command(Vec<String>),
}

impl Executor {
    /// One descriptor for each of a server's tools. A credential is sent to a URL as a bearer
    /// token.
    pub async fn import_mcp(
        &self,
        server: &McpServer,
        options: &ImportOptions,
    ) -> Result<Vec<Imported>, Error> {
        let base = base_descriptor(server, options);
        let tool = compile(&base, self.registry().config()).map_err(Error::Other)?;
        let mut names = UniqueNames::default();
        let mut imported = Vec::new();
        for remote in self.list_remote_tools(&tool).await? {
            let name = names.take(&format!("{}{}", options.prefix, remote.name));
            let descriptor = describe(base.clone(), &name, &remote);
            let origin = remote.name.into_owned();
            imported.push(Imported::checked(name, origin, Ok(descriptor)));
        }
        Ok(imported)
    }

    /// The tools of the MCP server behind `tool`, as the first tenant that has a credential for it
    /// sees them.
    pub(super) async fn list_remote_tools(&self, tool: &Tool) -> Result<Vec<RemoteTool>, Error> {
        let AdapterConfig::Mcp(config) = &tool.adapter else {
            return Ok(Vec::new());
        };
        let mut caller = Caller::default();
        if let Some(Credential::Tenants(secrets)) = &tool.credential {
            caller.tenant = secrets.keys().next().cloned();
        }
        let credential = tool.credential_for(&caller).map_err(listing_error)?;
        let request = Request {
            tool,
            arguments: &Map::new(),
            caller: &caller,
            credential: credential.as_deref(),
            idempotency_key: None,
            deadline: Instant::now() + FETCH_TIMEOUT,
        };
        adapter::mcp::list_tools(config, request, self.connections())
            .await
            .map_err(listing_error)
    }
}

fn listing_error(failure: Failure) -> Error {
    Error::Other(format!("cannot list the server's tools. {failure}"))
}

/// A descriptor that reaches the server, and names none of its tools.
fn base_descriptor(server: &McpServer, options: &ImportOptions) -> Value {
    let mut descriptor = json!({"name": "import", "summary": "Lists a server's tools"});
    descriptor["mcp"] = match server {
        McpServer::Url(url) => json!({"url": url}),
        McpServer::Command(command) => json!({"command": command}),
    };
    if let Some(credential) = &options.credential {
        descriptor["credential"] = json!(credential);
        descriptor["mcp"]["headers"] = json!({"Authorization": "Bearer {$credential}"});
    }
    descriptor
}

fn describe(mut descriptor: Value, name: &str, remote: &RemoteTool) -> Value {
    let summary = remote
        .description
        .as_deref()
        .filter(|text| !text.trim().is_empty());
    let is_read_only = remote
        .annotations
        .as_ref()
        .is_some_and(|hints| hints.read_only_hint == Some(true));
    descriptor["name"] = json!(name);
    descriptor["summary"] = json!(summary.unwrap_or(name));
    descriptor["parameters"] = json!(remote.input_schema);
    descriptor["idempotent"] = json!(is_read_only);
    descriptor["timeout_ms"] = json!(DEFAULT_TIMEOUT_MS);
    descriptor["mcp"]["tool"] = json!(remote.name);
    descriptor
}
