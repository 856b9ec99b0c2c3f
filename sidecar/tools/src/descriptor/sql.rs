//! A descriptor's `sql:` section.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Descriptor;
use super::error::{DescriptorError, ensure};
use super::template::{Located, Part, Template};

const CREDENTIAL_ONLY: &str = "only `{$credential}`, alone, may stand here";

/// A `:name`, or a string, quoted name, comment or cast, in which a colon means something else.
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\$\$.*?\$\$|::|:([\p{L}_]\w*)"#)
        .expect("a valid regex")
});

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sql {
    /// A SQLite file.
    pub sqlite: Option<PathBuf>,
    /// A PostgreSQL URL, without its password; or `{$credential}` if the credential is the whole
    /// URL.
    pub postgres: Option<Template>,
    /// The PostgreSQL password: `{$credential}`.
    pub password: Option<Template>,
    /// One statement. `:name` stands for an argument, and for NULL if that is absent.
    query: String,
    /// Lets the statement change data.
    #[serde(default)]
    pub write: bool,
    /// Gives the first row instead of a list, and `not_found` if there is none.
    #[serde(default)]
    pub one: bool,
}

impl Sql {
    /// The statement, with each `:name` replaced by what `replace` gives for the name.
    pub fn replace_parameters(&self, mut replace: impl FnMut(&str) -> String) -> String {
        let text = PARAMETER.replace_all(&self.query, |found: &Captures<'_>| match found.get(1) {
            Some(name) => replace(name.as_str()),
            None => found[0].to_owned(),
        });
        text.trim_end().trim_end_matches(';').to_owned()
    }

    pub(super) fn templates(&self) -> Vec<Located<'_>> {
        let mut templates = Vec::new();
        if let Some(url) = &self.postgres {
            templates.push(Located::new("sql/postgres", url));
        }
        if let Some(password) = &self.password {
            templates.push(Located::new("sql/password", password));
        }
        templates
    }

    pub(super) fn check(&self, descriptor: &Descriptor) -> Result<(), DescriptorError> {
        ensure(
            self.sqlite.is_some() != self.postgres.is_some(),
            "sql",
            "name one database: `sqlite` or `postgres`",
        )?;
        if let Some(url) = &self.postgres {
            check_postgres_url(url)?;
        }
        if let Some(password) = &self.password {
            ensure(is_credential(password), "sql/password", CREDENTIAL_ONLY)?;
        }
        self.check_query(descriptor)
    }

    fn check_query(&self, descriptor: &Descriptor) -> Result<(), DescriptorError> {
        let pointer = "sql/query";
        let parameters: Vec<&str> = PARAMETER
            .captures_iter(&self.query)
            .filter_map(|found| found.get(1))
            .map(|name| name.as_str())
            .collect();
        for name in &parameters {
            descriptor.ensure_argument(name, pointer)?;
        }
        // A binding that the statement ignores would look like protection and be none.
        for bound in descriptor.bind.keys() {
            let cause = format!("`{bound}` is bound, but `:{bound}` is not used");
            ensure(parameters.contains(&bound.as_str()), pointer, cause)?;
        }
        for name in descriptor.argument_names() {
            let has_placeholder = self.query.contains(&format!("{{{name}}}"));
            let cause = format!("in SQL, write `:{name}` with no quotes");
            ensure(!has_placeholder, pointer, cause)?;
        }
        Ok(())
    }
}

fn is_credential(template: &Template) -> bool {
    template.parts() == [Part::Credential]
}

fn check_postgres_url(url: &Template) -> Result<(), DescriptorError> {
    let pointer = "sql/postgres";
    if !url.is_literal() {
        return ensure(is_credential(url), pointer, CREDENTIAL_ONLY);
    }
    let Ok(config) = url.prefix().parse::<tokio_postgres::Config>() else {
        let cause = "this is not a URL like postgres://user@host/database";
        return Err(DescriptorError::new(pointer, cause));
    };
    ensure(
        config.get_password().is_none(),
        pointer,
        "a descriptor holds no password; write `password: \"{$credential}\"`",
    )
}
