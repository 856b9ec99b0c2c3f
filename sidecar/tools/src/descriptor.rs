//! A tool's YAML file.

pub(crate) mod policy;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::policy::{BreakerPolicy, CachePolicy, MaintenanceWindow, ResultPolicy};
use crate::{
    Quota, Status,
    adapter::{Adapter, http::Http, mcp::Mcp, process::Process, sql::Sql},
};

pub(crate) const MAX_TIMEOUT_MS: u64 = 30_000;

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
    #[serde(default = "yes")]
    pub(crate) confirm: bool,
    /// The whole call's time, retries included; at most 30,000.
    #[serde(default = "number::<10_000>")]
    pub(crate) timeout_ms: u64,
    /// One attempt's time, so that a hung attempt leaves time for another.
    pub(crate) attempt_timeout_ms: Option<u64>,
    /// Attempts after the first; at most 10.
    #[serde(default = "number::<2>")]
    pub(crate) retries: u64,
    /// Calls in flight on each replica. Others wait, for at most half of their time.
    #[serde(default = "number::<64>")]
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

fn yes() -> bool {
    true
}

/// A default for serde, which takes only functions.
fn number<const N: u64>() -> u64 {
    N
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

/// What is wrong with a descriptor, and at which key.
#[derive(Debug)]
pub(crate) struct Flaw {
    pub pointer: String,
    pub cause: String,
}

impl Flaw {
    pub fn new(pointer: impl Into<String>, cause: impl Into<String>) -> Self {
        Self {
            pointer: pointer.into(),
            cause: cause.into(),
        }
    }
}

pub(crate) fn ensure(holds: bool, pointer: &str, cause: impl Into<String>) -> Result<(), Flaw> {
    if holds {
        Ok(())
    } else {
        Err(Flaw::new(pointer, cause))
    }
}

pub(crate) fn ensure_within(value: u64, pointer: &str, least: u64, most: u64) -> Result<(), Flaw> {
    let key = pointer.replace('/', ".");
    ensure(
        (least..=most).contains(&value),
        pointer,
        format!("`{key}` is {value}; it must be from {least} to {most}"),
    )
}

impl Descriptor {
    pub(crate) fn adapter(&self) -> Result<Adapter, Flaw> {
        match (&self.http, &self.sql, &self.process, &self.mcp) {
            (Some(http), None, None, None) => Ok(Adapter::Http(http.clone())),
            (None, Some(sql), None, None) => Ok(Adapter::Sql(sql.clone())),
            (None, None, Some(process), None) => Ok(Adapter::Process(process.clone())),
            (None, None, None, Some(mcp)) => Ok(Adapter::Mcp(mcp.clone())),
            _ => Err(Flaw::new(
                "name",
                "a tool needs exactly one of `http`, `sql`, `process` and `mcp`",
            )),
        }
    }

    /// The schemas of the declared parameters.
    pub(crate) fn properties(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.parameters["properties"]
            .as_object()
            .into_iter()
            .flatten()
    }

    /// Every argument that a call can have.
    pub(crate) fn argument_names(&self) -> impl Iterator<Item = &String> {
        self.properties()
            .map(|(name, _)| name)
            .chain(self.bind.keys())
    }

    /// Whether every call has this argument.
    pub(crate) fn requires(&self, argument: &str) -> bool {
        self.bind.contains_key(argument)
            || self.parameters["required"]
                .as_array()
                .is_some_and(|names| names.iter().any(|name| name == argument))
    }

    pub(crate) fn ensure_argument(&self, name: &str, pointer: &str) -> Result<(), Flaw> {
        if self.argument_names().any(|known| known == name) {
            return Ok(());
        }
        Err(Flaw::new(
            pointer,
            signalbox_files::unknown_name("parameter", name, self.argument_names()),
        ))
    }

    /// Checks all that does not depend on the adapter or on other files.
    pub(crate) fn check(&self) -> Result<(), Flaw> {
        let is_name = (1..=64).contains(&self.name.len())
            && self.name.starts_with(|c| c != '.')
            && self
                .name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        ensure(
            is_name,
            "name",
            "a tool's name is 1 to 64 letters, digits, `_` and `-`",
        )?;
        ensure(
            !self.summary.trim().is_empty(),
            "summary",
            "say what the tool does",
        )?;
        let is_object = self.parameters["type"] == "object";
        ensure(
            is_object,
            "parameters",
            "`parameters` must be a JSON Schema with `type: object`",
        )?;
        ensure_within(self.timeout_ms, "timeout_ms", 1, MAX_TIMEOUT_MS)?;
        if let Some(attempt) = self.attempt_timeout_ms {
            ensure_within(attempt, "attempt_timeout_ms", 1, self.timeout_ms)?;
        }
        ensure_within(self.retries, "retries", 0, 10)?;
        ensure_within(self.max_concurrency, "max_concurrency", 1, 10_000)?;
        self.breaker.check()?;
        self.result.check()?;
        self.maintenance
            .iter()
            .try_for_each(MaintenanceWindow::check)?;
        self.cache.iter().try_for_each(|cache| cache.check(self))
    }
}
