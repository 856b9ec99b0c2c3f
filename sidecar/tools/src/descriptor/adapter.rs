//! The section of a descriptor that says how the tool is reached.

use super::Descriptor;
use super::error::{DescriptorError, ensure};
use super::http::Http;
use super::mcp::Mcp;
use super::process::Process;
use super::sql::Sql;
use super::template::{Located, Part};

/// The one adapter section that a descriptor has.
#[derive(Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum AdapterConfig {
    Http(Http),
    Sql(Sql),
    Process(Process),
    Mcp(Mcp),
}

impl AdapterConfig {
    /// Finds the descriptor's adapter section and checks it.
    pub fn new(descriptor: &Descriptor) -> Result<Self, DescriptorError> {
        let sections = [
            descriptor.http.clone().map(Self::Http),
            descriptor.sql.clone().map(Self::Sql),
            descriptor.process.clone().map(Self::Process),
            descriptor.mcp.clone().map(Self::Mcp),
        ];
        let mut present = sections.into_iter().flatten();
        let (Some(adapter), None) = (present.next(), present.next()) else {
            let cause = "a tool needs exactly one of `http`, `sql`, `process` and `mcp`";
            return Err(DescriptorError::new("name", cause));
        };
        adapter.check(descriptor)?;
        Ok(adapter)
    }

    /// The section's key.
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    /// Whether any template has this placeholder.
    pub fn uses(&self, part: &Part) -> bool {
        self.templates()
            .iter()
            .any(|located| located.template.parts().contains(part))
    }

    /// Whether the adapter's own settings show that a call changes something.
    pub fn declares_a_write(&self) -> bool {
        match self {
            Self::Http(http) => http.method.is_write(),
            Self::Sql(sql) => sql.write,
            Self::Process(_) | Self::Mcp(_) => false,
        }
    }

    fn templates(&self) -> Vec<Located<'_>> {
        match self {
            Self::Http(http) => http.templates(),
            Self::Sql(sql) => sql.templates(),
            Self::Process(process) => process.templates(),
            Self::Mcp(mcp) => mcp.templates(),
        }
    }

    fn check(&self, descriptor: &Descriptor) -> Result<(), DescriptorError> {
        for located in self.templates() {
            check_template(&located, descriptor)?;
        }
        match self {
            Self::Http(http) => http.check(descriptor),
            Self::Sql(sql) => sql.check(descriptor),
            Self::Process(process) => process.check(descriptor),
            Self::Mcp(mcp) => mcp.check(),
        }
    }
}

fn check_template(located: &Located<'_>, descriptor: &Descriptor) -> Result<(), DescriptorError> {
    let Located { pointer, template } = located;
    for name in template.arguments() {
        descriptor.ensure_argument(name, pointer)?;
    }
    // A template is left out when its argument is, and a model must not be able to drop an
    // identity that way.
    let has_identity = template.parts().iter().any(|part| match part {
        Part::Tenant | Part::User => true,
        Part::Argument(name) => descriptor.bind.contains_key(name),
        Part::Text(_) | Part::Credential => false,
    });
    let is_always_sent = template.arguments().all(|name| descriptor.requires(name));
    ensure(
        is_always_sent || !has_identity,
        pointer,
        "an optional argument cannot stand beside the tenant or user",
    )
}
