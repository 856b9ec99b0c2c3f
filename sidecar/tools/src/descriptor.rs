//! A tool's YAML file, and the checks of it that need no I/O.
//!
//! Doc comments on the types that derive `JsonSchema` become descriptions in the published schema.

mod adapter;
mod error;
pub(crate) mod http;
pub(crate) mod mcp;
pub(crate) mod policy;
pub(crate) mod process;
pub(crate) mod sql;
pub(crate) mod template;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use signalbox_files::unknown_name;

pub(crate) use self::adapter::AdapterConfig;
use self::error::ensure_within;
pub(crate) use self::error::{DescriptorError, ensure};
use self::http::Http;
use self::mcp::Mcp;
use self::policy::{BreakerPolicy, CachePolicy, MaintenanceWindow, ResultPolicy};
use self::process::Process;
use self::sql::Sql;
use crate::config::Quota;
use crate::json::{entries, items};
use crate::status::Status;

pub(crate) const MAX_NAME_BYTES: usize = 64;
pub(crate) const DEFAULT_TIMEOUT_MS: u64 = 10_000;
pub(crate) const MAX_TIMEOUT_MS: u64 = 30_000;
const MAX_RETRIES: u64 = 10;
const MAX_CONCURRENCY: u64 = 10_000;

/// One tool: what a model is told about it, how it is reached, and what to do when it fails.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Descriptor {
    /// Up to 64 letters, digits, `_` and `-`.
    pub(crate) name: String,
    /// What the tool does, in a sentence.
    pub(crate) summary: String,
    /// When a model should call it.
    #[serde(default)]
    pub(crate) when_to_use: String,
    /// When it should not, and what to call instead.
    #[serde(default)]
    pub(crate) when_not_to_use: String,
    /// Requests that call for this tool. They help selection, and no model sees them.
    #[serde(default)]
    pub(crate) examples: Vec<String>,
    /// The arguments, as the JSON Schema of an object. Undeclared ones are refused unless the
    /// schema allows them.
    #[serde(default = "no_parameters")]
    pub(crate) parameters: Value,
    /// What the result holds, for the model: a sentence, or a note on each field.
    #[serde(default)]
    pub(crate) returns: Value,
    /// Arguments that are set to the verified tenant or user. The model neither sees nor sets them.
    #[serde(default)]
    pub(crate) bind: BTreeMap<String, Identity>,
    /// The entry of `tools.credentials` that `{$credential}` stands for.
    pub(crate) credential: Option<String>,
    /// Whether a repeated call does no harm. Only such a call is sent again, or cached.
    #[serde(default)]
    pub(crate) idempotent: bool,
    /// Whether the client must confirm a write that a model asks for.
    #[serde(default = "default_confirm")]
    pub(crate) confirm: bool,
    /// The whole call's time, retries included; at most 30,000.
    #[serde(default = "default_timeout_ms")]
    pub(crate) timeout_ms: u64,
    /// One attempt's time, so that a hung attempt leaves time for another.
    pub(crate) attempt_timeout_ms: Option<u64>,
    /// Attempts after the first; at most 10.
    #[serde(default = "default_retries")]
    pub(crate) retries: u64,
    /// Calls in flight on each replica. Others wait, for at most half of their time.
    #[serde(default = "default_max_concurrency")]
    pub(crate) max_concurrency: u64,
    /// When to stop calling a failing tool.
    #[serde(default)]
    pub(crate) breaker: BreakerPolicy,
    /// The tool that gets the same arguments while this one is down.
    pub(crate) fallback: Option<String>,
    /// When the tool is not to be called.
    #[serde(default)]
    pub(crate) maintenance: Vec<MaintenanceWindow>,
    /// Calls of this tool by all tenants together.
    pub(crate) quota: Option<Quota>,
    /// Calls of this tool by each tenant.
    pub(crate) tenant_quota: Option<Quota>,
    /// Keeps results, if the tool is idempotent.
    pub(crate) cache: Option<CachePolicy>,
    /// What is kept of a reply.
    #[serde(default)]
    pub(crate) result: ResultPolicy,
    /// Golden cases for `signalbox tool test`.
    #[serde(default)]
    pub(crate) tests: Vec<GoldenCase>,
    /// Calls an HTTP endpoint.
    pub(crate) http: Option<Http>,
    /// Runs a SQL statement.
    pub(crate) sql: Option<Sql>,
    /// Runs a program.
    pub(crate) process: Option<Process>,
    /// Calls a tool of an MCP server.
    pub(crate) mcp: Option<Mcp>,
}

fn no_parameters() -> Value {
    json!({"type": "object", "properties": {}})
}

fn default_confirm() -> bool {
    true
}

fn default_timeout_ms() -> u64 {
    DEFAULT_TIMEOUT_MS
}

fn default_retries() -> u64 {
    2
}

fn default_max_concurrency() -> u64 {
    64
}

/// A part of the caller's verified identity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Identity {
    Tenant,
    User,
}

/// A call and what it must give.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct GoldenCase {
    pub name: Option<String>,
    #[serde(default)]
    pub arguments: Map<String, Value>,
    pub tenant: Option<String>,
    pub user: Option<String>,
    /// The status expected; `ok` unless stated.
    pub status: Option<Status>,
    /// What the result must hold. It may have other fields too.
    pub data: Option<Value>,
}

impl GoldenCase {
    pub fn expected_status(&self) -> Status {
        self.status.unwrap_or(Status::Ok)
    }
}

impl Descriptor {
    /// Every argument that a call can have: the declared ones, and then the bound ones.
    pub(crate) fn argument_names(&self) -> impl Iterator<Item = &String> {
        let declared = entries(&self.parameters["properties"]).map(|(name, _)| name);
        declared.chain(self.bind.keys())
    }

    /// Whether every call has this argument.
    pub(crate) fn requires(&self, argument: &str) -> bool {
        let required = items(&self.parameters["required"]);
        self.bind.contains_key(argument) || required.iter().any(|name| name == argument)
    }

    /// Whether any argument is set to this part of the caller's identity.
    pub(crate) fn binds(&self, identity: Identity) -> bool {
        self.bind.values().any(|bound| *bound == identity)
    }

    /// Checks all that does not depend on the adapter or on other files.
    pub(crate) fn check(&self) -> Result<(), DescriptorError> {
        ensure(
            is_valid_name(&self.name),
            "name",
            "a tool's name is 1 to 64 letters, digits, `_` and `-`",
        )?;
        ensure(
            !self.summary.trim().is_empty(),
            "summary",
            "say what the tool does",
        )?;
        ensure(
            self.parameters["type"] == "object",
            "parameters",
            "`parameters` must be a JSON Schema with `type: object`",
        )?;
        ensure_within(self.timeout_ms, "timeout_ms", 1..=MAX_TIMEOUT_MS)?;
        if let Some(timeout_ms) = self.attempt_timeout_ms {
            ensure_within(timeout_ms, "attempt_timeout_ms", 1..=self.timeout_ms)?;
        }
        ensure_within(self.retries, "retries", 0..=MAX_RETRIES)?;
        ensure_within(self.max_concurrency, "max_concurrency", 1..=MAX_CONCURRENCY)?;
        self.breaker.check()?;
        self.result.check()?;
        for window in &self.maintenance {
            window.check()?;
        }
        if let Some(cache) = &self.cache {
            cache.check(self)?;
        }
        Ok(())
    }

    fn ensure_argument(&self, name: &str, pointer: &str) -> Result<(), DescriptorError> {
        if self.argument_names().any(|known| known == name) {
            return Ok(());
        }
        let cause = unknown_name("parameter", name, self.argument_names());
        Err(DescriptorError::new(pointer, cause))
    }
}

fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with('.')
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}
