//! Runs one SQL statement with bound parameters, in a transaction that is read-only unless declared
//! otherwise.

mod postgres;
mod sqlite;
mod tls;

use std::{path::PathBuf, sync::LazyLock};

use regex::{Captures, Regex};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

pub(super) use self::postgres::Pools;
use super::Request;
use crate::{
    Descriptor, Status,
    descriptor::{Flaw, ensure},
    failure::Failure,
    template::Template,
};

/// A `:name`, or a string, quoted name, comment or cast, in which a colon means something else.
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\$\$.*?\$\$|::|:([\p{L}_]\w*)"#)
        .expect("a valid regex")
});

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sql {
    /// A SQLite file.
    sqlite: Option<PathBuf>,
    /// A PostgreSQL URL, without its password; or `{$credential}` if the credential is the whole
    /// URL.
    postgres: Option<Template>,
    /// The PostgreSQL password: `{$credential}`.
    password: Option<Template>,
    /// One statement. `:name` stands for an argument, and for NULL if that is absent.
    query: String,
    /// Lets the statement change data.
    #[serde(default)]
    pub write: bool,
    /// Gives the first row instead of a list, and `not_found` if there is none.
    #[serde(default)]
    one: bool,
}

/// A statement with numbered parameters, and their values.
struct Bound {
    text: String,
    values: Vec<Value>,
}

enum Output {
    Rows(Vec<Value>),
    Changed(u64),
}

impl Sql {
    pub(super) fn templates(&self) -> Vec<(String, &Template)> {
        let templates = [
            ("sql/postgres", &self.postgres),
            ("sql/password", &self.password),
        ];
        templates
            .into_iter()
            .filter_map(|(pointer, template)| Some((pointer.into(), template.as_ref()?)))
            .collect()
    }

    pub(super) fn check(&self, spec: &Descriptor) -> Result<(), Flaw> {
        ensure(
            self.sqlite.is_some() != self.postgres.is_some(),
            "sql",
            "name one database: `sqlite` or `postgres`",
        )?;
        for (pointer, template) in self.templates() {
            let is_credential = template.parts() == [crate::template::Part::Credential];
            let is_plain_url = pointer == "sql/postgres" && template.is_literal();
            ensure(
                is_credential || is_plain_url,
                &pointer,
                "only `{$credential}`, alone, may stand here",
            )?;
            if is_plain_url {
                postgres::check_url(template.prefix())
                    .map_err(|cause| Flaw::new(pointer, cause))?;
            }
        }
        let names: Vec<&str> = PARAMETER
            .captures_iter(&self.query)
            .filter_map(|c| Some(c.get(1)?.as_str()))
            .collect();
        names
            .iter()
            .try_for_each(|name| spec.ensure_argument(name, "sql/query"))?;
        // A binding that the statement ignores would look like protection and be none.
        spec.bind.keys().try_for_each(|bound| {
            ensure(
                names.contains(&bound.as_str()),
                "sql/query",
                format!("`{bound}` is bound, but `:{bound}` is not used"),
            )
        })?;
        let pasted = spec
            .argument_names()
            .find(|name| self.query.contains(&format!("{{{name}}}")));
        pasted.map_or(Ok(()), |name| {
            Err(Flaw::new(
                "sql/query",
                format!("in SQL, write `:{name}` with no quotes"),
            ))
        })
    }

    /// Each use of a name gets a number of its own, so that the database infers each one's type
    /// separately.
    fn bind(&self, sigil: char, request: &Request<'_>) -> Bound {
        let mut values = Vec::new();
        let text = PARAMETER.replace_all(&self.query, |found: &Captures<'_>| match found.get(1) {
            Some(name) => {
                values.push(request.argument(name.as_str()).cloned().unwrap_or_default());
                format!("{sigil}{}", values.len())
            }
            None => found[0].to_owned(),
        });
        Bound {
            text: text.trim_end().trim_end_matches(';').to_owned(),
            values,
        }
    }

    pub(super) async fn send(&self, request: Request<'_>, pools: &Pools) -> Result<Value, Failure> {
        let render = |template: &Option<Template>| {
            template
                .as_ref()
                .and_then(|template| template.render(&request))
        };
        let output = match &self.sqlite {
            Some(file) => {
                sqlite::run(
                    request.tool.folder().join(file),
                    self.bind('?', &request),
                    self.write,
                    &request,
                )
                .await?
            }
            None => {
                let pool = pools.get(
                    render(&self.postgres).unwrap_or_default(),
                    render(&self.password),
                );
                pool.run(self.bind('$', &request), self.write, &request)
                    .await?
            }
        };
        let nothing = || Failure::refused(Status::NotFound, "Nothing matches these arguments.");
        match output {
            Output::Rows(rows) if self.one => rows.into_iter().next().ok_or_else(nothing),
            Output::Rows(rows) => Ok(rows.into()),
            Output::Changed(0) if self.one => Err(nothing()),
            Output::Changed(count) => Ok(json!({"rows_affected": count})),
        }
    }
}

/// A statement that the database rolled back because of its arguments. Its words help a model mend
/// them.
fn rejected(cause: &str) -> Failure {
    Failure::refused(Status::Rejected, format!("The database refused: {cause}"))
}

/// A statement that the database rolled back for another reason.
fn failed(cause: &str) -> Failure {
    Failure::refused(Status::Failed, format!("The statement failed: {cause}"))
}

fn rolled_back(failure: Failure) -> Failure {
    Failure {
        reach: crate::failure::Reach::Refused,
        ..failure
    }
}
