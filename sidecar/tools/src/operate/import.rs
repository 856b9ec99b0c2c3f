//! Descriptors from an OpenAPI document or an MCP server.

use std::{collections::HashSet, path::Path, time::Duration};

use serde_json::{Map, Value, json};
use signalbox_files::YamlFile;
use tokio::time::Instant;

use super::ImportOptions;
use crate::{
    Caller, Credential, Error, Executor, Tool, ToolsConfig,
    adapter::{Adapter, Request, http::read_capped},
    openapi::unique_name,
};

const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_DOCUMENT_BYTES: usize = 64 << 20;

/// One operation or remote tool.
#[derive(Debug)]
pub struct Imported {
    /// The new tool's name.
    pub name: String,
    /// What it was made from, such as `GET /pets`.
    pub origin: String,
    /// A descriptor that is known to load, or why there is none.
    pub descriptor: Result<Value, String>,
}

impl Imported {
    pub(crate) fn checked(name: String, origin: String, descriptor: Result<Value, String>) -> Self {
        let descriptor = descriptor.and_then(|descriptor| {
            // Whether the credential exists is for the project that takes the tool to check.
            let named = descriptor["credential"]
                .as_str()
                .map(|name| (name.to_owned(), Credential::Env(String::new())));
            compile(
                &descriptor,
                &ToolsConfig {
                    credentials: named.into_iter().collect(),
                    ..ToolsConfig::default()
                },
            )?;
            Ok(descriptor)
        });
        Self {
            name,
            origin,
            descriptor,
        }
    }
}

fn compile(descriptor: &Value, config: &ToolsConfig) -> Result<Tool, String> {
    let spec = serde::Deserialize::deserialize(descriptor)
        .map_err(|error: serde_json::Error| error.to_string())?;
    Tool::new(spec, Path::new("imported.yaml"), "", config)
        .map_err(|flaw| format!("{}: {}", flaw.pointer, flaw.cause))
}

/// Reads an OpenAPI document, in JSON or YAML, from a URL or from a file under `folder`.
pub async fn read_openapi(source: &str, folder: &Path) -> Result<Value, Error> {
    let (path, text) = if source.starts_with("http://") || source.starts_with("https://") {
        let unreadable = |cause: String| Error::Other(format!("cannot fetch {source}: {cause}"));
        let client = reqwest::Client::builder()
            .timeout(FETCH_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        let response = client
            .get(source)
            .send()
            .await
            .map_err(|error| unreadable(error.without_url().to_string()))?;
        if !response.status().is_success() {
            return Err(unreadable(format!(
                "the server answered {}",
                response.status()
            )));
        }
        let bytes = read_capped(response, MAX_DOCUMENT_BYTES)
            .await
            .map_err(|failure| unreadable(failure.message))?;
        (source.into(), String::from_utf8_lossy(&bytes).into_owned())
    } else {
        let path = folder.join(source);
        let text = signalbox_files::read_text(&path)?;
        (path, text)
    };
    // JSON is YAML too, but its own parser is many times faster.
    let parse = move || serde_json::from_str(&text).or_else(|_| YamlFile::new(path, text).parse());
    Ok(tokio::task::spawn_blocking(parse)
        .await
        .map_err(|error| Error::Other(error.to_string()))??)
}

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
        let mut template = json!({"name": "import", "summary": "Lists a server's tools"});
        template["mcp"] = match server {
            McpServer::Url(url) => json!({"url": url}),
            McpServer::Command(command) => json!({"command": command}),
        };
        if let Some(credential) = &options.credential {
            template["credential"] = json!(credential);
            template["mcp"]["headers"] = json!({"Authorization": "Bearer {$credential}"});
        }
        let lister = compile(&template, self.registry().config()).map_err(Error::Other)?;
        let mut names = HashSet::new();
        let import = |remote: rmcp::model::Tool| {
            let name = unique_name(&format!("{}{}", options.prefix, remote.name), &mut names);
            let mut descriptor = template.clone();
            descriptor["name"] = json!(name);
            descriptor["summary"] = json!(
                remote
                    .description
                    .as_deref()
                    .filter(|text| !text.trim().is_empty())
                    .unwrap_or(&name)
            );
            descriptor["parameters"] = json!(remote.input_schema);
            descriptor["idempotent"] =
                json!(remote.annotations.and_then(|hints| hints.read_only_hint) == Some(true));
            descriptor["timeout_ms"] = json!(10_000);
            descriptor["mcp"]["tool"] = json!(remote.name);
            Imported::checked(name, remote.name.into_owned(), Ok(descriptor))
        };
        Ok(self
            .list_remote(&lister)
            .await?
            .into_iter()
            .map(import)
            .collect())
    }

    /// The tools of the MCP server behind `tool`, as the first tenant that has a credential for it
    /// sees them.
    pub(super) async fn list_remote(&self, tool: &Tool) -> Result<Vec<rmcp::model::Tool>, Error> {
        let Adapter::Mcp(mcp) = &tool.adapter else {
            return Ok(Vec::new());
        };
        let tenant = match &tool.credential {
            Some(Credential::Tenants(secrets)) => secrets.keys().next().cloned(),
            _ => None,
        };
        let caller = Caller {
            tenant,
            ..Caller::default()
        };
        let listing = async {
            let credential = tool.credential_for(&caller)?;
            let request = Request {
                tool,
                arguments: &Map::new(),
                caller: &caller,
                credential: credential.as_deref(),
                idempotency_key: None,
                deadline: Instant::now() + FETCH_TIMEOUT,
            };
            mcp.list(request, self.connections()).await
        };
        listing
            .await
            .map_err(|failure| Error::Other(format!("cannot list the server's tools. {failure}")))
    }
}
