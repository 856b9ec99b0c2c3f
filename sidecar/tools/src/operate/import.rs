//! What importing from OpenAPI and from MCP have in common.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::{Credential, ToolsConfig};
use crate::descriptor::{Descriptor, MAX_NAME_BYTES};
use crate::tool::Tool;

/// How long a server may take to describe its tools.
pub(super) const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

/// How to import a document.
#[derive(Debug, Clone, Default, Serialize)]
pub struct ImportOptions {
    /// Replaces the document's server URL.
    pub server: Option<String>,
    /// Starts every tool's name.
    pub prefix: String,
    /// The entry of `tools.credentials` to send, in the way that the document's security scheme
    /// says.
    pub credential: Option<String>,
    /// Where `tool drift` will find the document.
    pub source: Option<String>,
}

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
    /// Keeps the descriptor only if it loads.
    pub(super) fn checked(name: String, origin: String, descriptor: Result<Value, String>) -> Self {
        Self {
            name,
            origin,
            descriptor: descriptor.and_then(check),
        }
    }
}

fn check(descriptor: Value) -> Result<Value, String> {
    let mut config = ToolsConfig::default();
    // Whether the credential exists is for the project that takes the tool to check.
    if let Some(name) = descriptor["credential"].as_str() {
        let placeholder = Credential::Env(String::new());
        config.credentials.insert(name.to_owned(), placeholder);
    }
    compile(&descriptor, &config)?;
    Ok(descriptor)
}

pub(super) fn compile(descriptor: &Value, config: &ToolsConfig) -> Result<Tool, String> {
    let descriptor = Descriptor::deserialize(descriptor).map_err(|error| error.to_string())?;
    Tool::new(descriptor, Path::new("imported.yaml"), "", config)
        .map_err(|error| format!("{}: {}", error.pointer, error.cause))
}

/// Hands out names that every provider accepts, and that differ even where file names ignore case.
#[derive(Default)]
pub(super) struct UniqueNames {
    /// In lower case.
    taken: HashSet<String>,
}

impl UniqueNames {
    /// Takes the free name that is nearest to `wanted`.
    pub fn take(&mut self, wanted: &str) -> String {
        let base = sanitize(wanted);
        let mut suffix = String::new();
        let mut number = 1;
        loop {
            let length = base.len().min(MAX_NAME_BYTES - suffix.len());
            let name = format!("{}{suffix}", &base[..length]);
            if self.taken.insert(name.to_lowercase()) {
                return name;
            }
            number += 1;
            suffix = format!("_{number}");
        }
    }

    pub fn is_taken(&self, name: &str) -> bool {
        self.taken.contains(&name.to_lowercase())
    }
}

fn sanitize(name: &str) -> String {
    let words: Vec<&str> = name
        .split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c))
        .filter(|word| !word.is_empty())
        .collect();
    if words.is_empty() {
        "unnamed".to_owned()
    } else {
        words.join("_")
    }
}
