//! A checked descriptor, ready to call.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::{
    Caller, Card, Credential, Descriptor, Status, ToolsConfig,
    adapter::Adapter,
    descriptor::{Flaw, Identity, ensure},
    failure::Failure,
    shape::{Fields, count_tokens},
    template::{Part, as_text},
    validate::Schema,
};

/// One tool of a [`Registry`](crate::Registry).
#[derive(Debug)]
pub struct Tool {
    pub(crate) spec: Descriptor,
    pub(crate) adapter: Adapter,
    pub(crate) schema: Schema,
    pub(crate) fields: Fields,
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
    pub(crate) fn new(
        spec: Descriptor,
        path: &Path,
        text: &str,
        config: &ToolsConfig,
    ) -> Result<Self, Flaw> {
        spec.check()?;
        let adapter = spec.adapter()?;
        adapter.check(&spec)?;
        let templates = adapter.templates();
        let uses = |part: Part| {
            templates
                .iter()
                .any(|(_, template)| template.parts().contains(&part))
        };
        let binds = |identity: Identity| spec.bind.values().any(|bound| *bound == identity);

        let credential = spec.credential.as_ref().map(|name| {
            let unknown =
                || signalbox_files::unknown_name("credential", name, config.credentials.keys());
            config
                .credentials
                .get(name)
                .cloned()
                .ok_or_else(|| Flaw::new("credential", unknown()))
        });
        let credential = credential.transpose()?;
        let (pointer, cause) = match credential {
            Some(_) => (
                "credential",
                "the credential is never sent; put `{$credential}` where it belongs",
            ),
            None => (
                adapter.kind(),
                "`{$credential}` needs `credential:` to name an entry of `tools.credentials`",
            ),
        };
        ensure(
            credential.is_some() == uses(Part::Credential),
            pointer,
            cause,
        )?;

        Ok(Self {
            needs_tenant: uses(Part::Tenant) || binds(Identity::Tenant),
            needs_user: uses(Part::User) || binds(Identity::User),
            schema: Schema::new(&spec)?,
            fields: Fields::new(&spec.result)?,
            revision: blake3::hash(text.as_bytes()).to_string(),
            description: describe(&spec),
            path: path.to_owned(),
            credential,
            adapter,
            spec,
        })
    }

    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// What the tool does, in a sentence.
    pub fn summary(&self) -> &str {
        self.spec.summary.trim()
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
        json!({"name": self.name(), "description": self.description, "parameters": self.parameters()})
    }

    /// What offering the tool adds to a prompt, in `o200k_base` tokens.
    pub fn token_cost(&self) -> usize {
        count_tokens(&self.definition().to_string())
    }

    /// Whether a repeated call does no harm.
    pub fn is_idempotent(&self) -> bool {
        self.spec.idempotent
    }

    /// Whether a call may change something. A `PUT` does, though it is idempotent.
    pub fn writes(&self) -> bool {
        !self.spec.idempotent || self.adapter.declares_a_write()
    }

    /// Whether the client must confirm a call that a model asks for.
    pub fn needs_confirmation(&self) -> bool {
        self.writes() && self.spec.confirm
    }

    /// The longest that a call takes.
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.spec.timeout_ms)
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
        let typed = texts.into_iter().filter_map(|(name, text)| {
            let (name, text) = (name.as_ref(), text.as_ref());
            let parsed = match self.parameters()["properties"].get(name)?["type"].as_str() {
                Some("integer" | "number" | "boolean") => serde_json::from_str(text).ok(),
                _ => None,
            };
            Some((name.to_owned(), parsed.unwrap_or_else(|| Value::from(text))))
        });
        Value::Object(typed.collect())
    }

    /// Whether the caller has the grant, the identity and the credential that a call needs.
    pub fn is_usable_by(&self, caller: &Caller) -> bool {
        let has_credential = match &self.credential {
            Some(Credential::Tenants(secrets)) => caller
                .tenant
                .as_ref()
                .is_some_and(|name| secrets.contains_key(name)),
            _ => true,
        };
        caller.tools.allows(self.name())
            && self.missing_identity(caller).is_none()
            && has_credential
    }

    fn missing_identity(&self, caller: &Caller) -> Option<&'static str> {
        let lacks = |identity: &Option<String>| identity.as_deref().is_none_or(str::is_empty);
        let tenant = (self.needs_tenant && lacks(&caller.tenant)).then_some("tenant");
        tenant.or((self.needs_user && lacks(&caller.user)).then_some("user"))
    }

    /// What a call would say of the caller and the arguments, without making it. Values at the
    /// `pending` JSON pointers, such as `/order_id`, will be filled in later and are not checked.
    pub fn check(
        &self,
        arguments: &Value,
        pending: &[String],
        caller: &Caller,
    ) -> Result<(), String> {
        let checked = self
            .permit(caller)
            .and_then(|()| self.schema.validate(arguments, pending));
        checked.map(drop).map_err(|failure| failure.message)
    }

    /// What a dry run shows in place of a call: the golden case with these arguments, or else the
    /// first that succeeds.
    pub fn golden(&self, arguments: &Value) -> Option<(Status, Value)> {
        let cases = || {
            self.spec
                .tests
                .iter()
                .map(|case| (case.status.unwrap_or(Status::Ok), case))
        };
        let exact = cases().find(|(_, case)| arguments.as_object() == Some(&case.arguments));
        let (status, case) = exact.or_else(|| cases().find(|(status, _)| *status == Status::Ok))?;
        Some((status, case.data.clone().unwrap_or_default()))
    }

    fn permit(&self, caller: &Caller) -> Result<(), Failure> {
        if !caller.tools.allows(self.name()) {
            return Err(Failure::not_sent(
                Status::Denied,
                "This caller may not use the tool.",
            ));
        }
        let denied = |identity| {
            Failure::not_sent(
                Status::Denied,
                format!("The tool needs a verified {identity}."),
            )
        };
        self.missing_identity(caller)
            .map(denied)
            .map_or(Ok(()), Err)
    }

    /// Checks the caller's permission and the arguments, and gives the arguments with the bound
    /// ones added.
    pub(crate) fn admit(
        &self,
        arguments: &Value,
        caller: &Caller,
    ) -> Result<Map<String, Value>, Failure> {
        self.permit(caller)?;
        let mut arguments = self.schema.validate(arguments, &[])?.clone();
        for (name, identity) in &self.spec.bind {
            let verified = match identity {
                Identity::Tenant => &caller.tenant,
                Identity::User => &caller.user,
            };
            arguments.insert(name.clone(), json!(verified));
        }
        Ok(arguments)
    }

    pub(crate) fn credential_for(&self, caller: &Caller) -> Result<Option<String>, Failure> {
        let missing = || {
            Failure::not_sent(
                Status::Unauthorized,
                "This caller has no credential for the tool.",
            )
        };
        self.credential
            .as_ref()
            .map(|held| held.reveal(caller.tenant.as_deref()).ok_or_else(missing))
            .transpose()
    }

    /// The time until maintenance ends, if it is under way.
    pub(crate) fn maintenance_left(&self, now: Timestamp) -> Option<Duration> {
        self.spec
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

    /// What selection knows of the tool. When not to use it is left out, since that describes other
    /// tools.
    pub fn card(&self) -> Card {
        Card {
            name: self.name().to_owned(),
            description: format!("{} {}", self.summary(), self.spec.when_to_use)
                .trim_end()
                .to_owned(),
            parameters: self.parameters().clone(),
            examples: self.spec.examples.clone(),
        }
    }
}

fn describe(spec: &Descriptor) -> String {
    let returns = match &spec.returns {
        Value::Null => String::new(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, note)| format!("{name} ({})", as_text(note)))
            .collect::<Vec<_>>()
            .join(", "),
        other => as_text(other).into_owned(),
    };
    let sections = [
        ("", &spec.summary),
        ("When to use: ", &spec.when_to_use),
        ("When not to use: ", &spec.when_not_to_use),
        ("Returns: ", &returns),
    ];
    let lines = sections.iter().filter(|(_, text)| !text.trim().is_empty());
    lines
        .map(|(label, text)| format!("{label}{}", text.trim()))
        .collect::<Vec<_>>()
        .join("\n")
}
