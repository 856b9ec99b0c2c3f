//! A checked descriptor, ready to call.

mod admission;

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use signalbox_files::unknown_name;

use crate::card::Card;
use crate::config::{Credential, ToolsConfig};
use crate::descriptor::template::Part;
use crate::descriptor::{AdapterConfig, Descriptor, DescriptorError, Identity, ensure};
use crate::json::as_text;
use crate::shape::{FieldFilter, count_tokens};
use crate::status::Status;
use crate::validate::Schema;

/// One tool of a [`Registry`](crate::Registry).
#[derive(Debug)]
pub struct Tool {
    pub(crate) descriptor: Descriptor,
    pub(crate) adapter: AdapterConfig,
    schema: Schema,
    pub(crate) fields: FieldFilter,
    pub(crate) credential: Option<Credential>,
    /// Changes with the descriptor's text, so that results cached under an older one are not
    /// served.
    pub(crate) revision: String,
    path: PathBuf,
    description: String,
    needs_tenant: bool,
    pub(crate) needs_user: bool,
}

impl Tool {
    /// Checks `descriptor`, which was parsed from `text`, the contents of the file at `path`.
    pub(crate) fn new(
        descriptor: Descriptor,
        path: &Path,
        text: &str,
        config: &ToolsConfig,
    ) -> Result<Self, DescriptorError> {
        descriptor.check()?;
        let adapter = AdapterConfig::new(&descriptor)?;
        Ok(Self {
            credential: resolve_credential(&descriptor, &adapter, config)?,
            needs_tenant: adapter.uses(&Part::Tenant) || descriptor.binds(Identity::Tenant),
            needs_user: adapter.uses(&Part::User) || descriptor.binds(Identity::User),
            schema: Schema::new(&descriptor)?,
            fields: FieldFilter::new(&descriptor.result)?,
            revision: blake3::hash(text.as_bytes()).to_string(),
            description: describe(&descriptor),
            path: path.to_owned(),
            adapter,
            descriptor,
        })
    }

    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.descriptor.name
    }

    /// What the tool does, in a sentence.
    pub fn summary(&self) -> &str {
        self.descriptor.summary.trim()
    }

    /// All that a model is told: the summary, when to use the tool and when not, and what it
    /// returns.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// The JSON Schema that a model sees, which has no bound arguments.
    pub fn parameters(&self) -> &Value {
        self.schema.visible()
    }

    /// `{name, description, parameters}`, as chat APIs take a function.
    pub fn definition(&self) -> Value {
        json!({
            "name": self.name(),
            "description": self.description,
            "parameters": self.parameters(),
        })
    }

    /// What offering the tool adds to a prompt, in `o200k_base` tokens.
    pub fn token_cost(&self) -> usize {
        count_tokens(&self.definition().to_string())
    }

    /// Whether a repeated call does no harm.
    pub fn is_idempotent(&self) -> bool {
        self.descriptor.idempotent
    }

    /// Whether a call may change something. A `PUT` does, though it is idempotent.
    pub fn writes(&self) -> bool {
        !self.descriptor.idempotent || self.adapter.declares_a_write()
    }

    /// Whether the client must confirm a call that a model asks for.
    pub fn needs_confirmation(&self) -> bool {
        self.writes() && self.descriptor.confirm
    }

    /// The longest that a call takes.
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.descriptor.timeout_ms)
    }

    /// `http`, `sql`, `process` or `mcp`.
    pub fn kind(&self) -> &'static str {
        self.adapter.kind()
    }

    /// The descriptor's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Arguments from text, such as a rule's captures. Each takes the type that its parameter
    /// declares, if it can be read as that; names that are no parameter are left out.
    pub fn arguments_from_text(
        &self,
        texts: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Value {
        let mut arguments = Map::new();
        for (name, text) in texts {
            let name = name.as_ref();
            if let Some(schema) = self.parameters()["properties"].get(name) {
                arguments.insert(name.to_owned(), parse_argument(text.as_ref(), schema));
            }
        }
        arguments.into()
    }

    /// What a dry run shows in place of a call: the golden case with these arguments, or else the
    /// first that succeeds.
    pub fn golden(&self, arguments: &Value) -> Option<(Status, Value)> {
        let cases = &self.descriptor.tests;
        let exact = cases
            .iter()
            .find(|case| arguments.as_object() == Some(&case.arguments));
        let case = exact.or_else(|| {
            cases
                .iter()
                .find(|case| case.expected_status() == Status::Ok)
        })?;
        Some((
            case.expected_status(),
            case.data.clone().unwrap_or_default(),
        ))
    }

    /// What selection knows of the tool. When not to use it is left out, since that describes other
    /// tools.
    pub fn card(&self) -> Card {
        let description = format!("{} {}", self.summary(), self.descriptor.when_to_use);
        Card {
            name: self.name().to_owned(),
            description: description.trim_end().to_owned(),
            parameters: self.parameters().clone(),
            examples: self.descriptor.examples.clone(),
        }
    }

    /// The time until maintenance ends, if it is under way.
    pub(crate) fn maintenance_left(&self, now: Timestamp) -> Option<Duration> {
        self.descriptor
            .maintenance
            .iter()
            .filter_map(|window| window.remaining(now))
            .max()
    }

    /// The folder from which the descriptor's relative paths start.
    pub(crate) fn folder(&self) -> &Path {
        self.path
            .parent()
            .filter(|folder| !folder.is_empty())
            .unwrap_or(Path::new("."))
    }
}

/// The credential that the descriptor names. It must name one exactly if its adapter sends one.
fn resolve_credential(
    descriptor: &Descriptor,
    adapter: &AdapterConfig,
    config: &ToolsConfig,
) -> Result<Option<Credential>, DescriptorError> {
    let is_sent = adapter.uses(&Part::Credential);
    let Some(name) = &descriptor.credential else {
        let cause = "`{$credential}` needs `credential:` to name an entry of `tools.credentials`";
        ensure(!is_sent, adapter.kind(), cause)?;
        return Ok(None);
    };
    let Some(credential) = config.credentials.get(name) else {
        let cause = unknown_name("credential", name, config.credentials.keys());
        return Err(DescriptorError::new("credential", cause));
    };
    let cause = "the credential is never sent; put `{$credential}` where it belongs";
    ensure(is_sent, "credential", cause)?;
    Ok(Some(credential.clone()))
}

fn parse_argument(text: &str, schema: &Value) -> Value {
    match schema["type"].as_str() {
        Some("integer" | "number" | "boolean") if let Ok(value) = serde_json::from_str(text) => {
            value
        }
        _ => text.into(),
    }
}

fn describe(descriptor: &Descriptor) -> String {
    let returns = describe_result(&descriptor.returns);
    let sections = [
        ("", descriptor.summary.trim()),
        ("When to use: ", descriptor.when_to_use.trim()),
        ("When not to use: ", descriptor.when_not_to_use.trim()),
        ("Returns: ", returns.trim()),
    ];
    let mut lines = Vec::new();
    for (label, text) in sections {
        if !text.is_empty() {
            lines.push(format!("{label}{text}"));
        }
    }
    lines.join("\n")
}

fn describe_result(returns: &Value) -> String {
    match returns {
        Value::Null => String::new(),
        Value::Object(fields) => {
            let notes: Vec<String> = fields
                .iter()
                .map(|(name, note)| format!("{name} ({})", as_text(note)))
                .collect();
            notes.join(", ")
        }
        other => as_text(other).into_owned(),
    }
}
