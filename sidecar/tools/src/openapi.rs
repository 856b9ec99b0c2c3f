//! Turns an OpenAPI 3 document into descriptors.

mod operation;
mod schema;

use std::collections::HashSet;

use serde::Serialize;
use serde_json::Value;

use self::{operation::Operation, schema::resolve};
use crate::{Error, operate::Imported};

const METHODS: [&str; 7] = ["get", "head", "options", "post", "put", "patch", "delete"];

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

/// One descriptor for each operation. An operation that cannot be imported gives its reason, and
/// spoils no other.
pub fn import_openapi(document: &Value, options: &ImportOptions) -> Result<Vec<Imported>, Error> {
    if !crate::template::as_text(&document["openapi"]).starts_with('3') {
        let hint = if document.get("swagger").is_some() {
            "; convert Swagger 2 first"
        } else {
            ""
        };
        return Err(Error::Other(format!(
            "this is not an OpenAPI 3 document{hint}"
        )));
    }
    let mut names = HashSet::new();
    let mut imported = Vec::new();
    for (path, item) in document["paths"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(path, _)| path.starts_with('/'))
    {
        let item =
            resolve(document, item).map_err(|cause| Error::Other(format!("{path}: {cause}")))?;
        for (method, spec) in METHODS
            .into_iter()
            .filter_map(|method| Some((method, item.get(method)?)))
        {
            let wanted = spec["operationId"]
                .as_str()
                .map_or_else(|| format!("{method} {path}"), str::to_owned);
            let name = unique_name(&format!("{}{wanted}", options.prefix), &mut names);
            let descriptor = Operation {
                document,
                path,
                item,
                method,
                spec,
            }
            .descriptor(&name, options);
            imported.push(Imported::checked(
                name,
                format!("{} {path}", method.to_uppercase()),
                descriptor,
            ));
        }
    }
    Ok(imported)
}

/// A name that every provider accepts and that is not `taken`, even where file names ignore case.
pub(crate) fn unique_name(wanted: &str, taken: &mut HashSet<String>) -> String {
    let words = wanted
        .split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c))
        .filter(|word| !word.is_empty());
    let base = Some(words.collect::<Vec<_>>().join("_"))
        .filter(|base| !base.is_empty())
        .unwrap_or("unnamed".into());
    let numbered = |number: usize| {
        let suffix = if number == 1 {
            String::new()
        } else {
            format!("_{number}")
        };
        format!("{}{suffix}", &base[..base.len().min(64 - suffix.len())])
    };
    (1..)
        .map(numbered)
        .find(|name| taken.insert(name.to_lowercase()))
        .unwrap_or_default()
}
