//! Turns an OpenAPI 3 document into descriptors.

mod draft;
mod operation;
mod schema;

use std::path::{Path, PathBuf};

use serde_json::Value;
use signalbox_files::{FileError, YamlFile, read_text};

use self::operation::Operation;
use self::schema::resolve;
use super::import::{FETCH_TIMEOUT, ImportOptions, Imported, UniqueNames};
use crate::adapter::http::read_capped;
use crate::error::Error;
use crate::json::{as_text, entries};

const METHODS: [&str; 7] = ["get", "head", "options", "post", "put", "patch", "delete"];
const MAX_DOCUMENT_BYTES: usize = 64 << 20;

/// Reads an OpenAPI document, in JSON or YAML, from a URL or from a file under `folder`.
pub async fn read_openapi(source: &str, folder: &Path) -> Result<Value, Error> {
    let is_url = source.starts_with("http://") || source.starts_with("https://");
    let path = if is_url {
        source.into()
    } else {
        folder.join(source)
    };
    let text = if is_url {
        fetch(source).await?
    } else {
        read_text(&path)?
    };
    let task = tokio::task::spawn_blocking(move || parse(path, text));
    let parsed = task
        .await
        .map_err(|error| Error::Other(error.to_string()))?;
    Ok(parsed?)
}

async fn fetch(url: &str) -> Result<String, Error> {
    let unreadable = |cause: String| Error::Other(format!("cannot fetch {url}: {cause}"));
    let client = reqwest::Client::builder()
        .timeout(FETCH_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .build()?;
    let response = client
        .get(url)
        .send()
        .await
        .map_err(|error| unreadable(error.without_url().to_string()))?;
    let status = response.status();
    if !status.is_success() {
        return Err(unreadable(format!("the server answered {status}")));
    }
    let bytes = read_capped(response, MAX_DOCUMENT_BYTES)
        .await
        .map_err(|failure| unreadable(failure.message))?;
    Ok(String::from_utf8_lossy_owned(bytes))
}

fn parse(path: PathBuf, text: String) -> Result<Value, FileError> {
    // JSON is YAML too, but its own parser is many times faster.
    serde_json::from_str(&text).or_else(|_| YamlFile::new(path, text).parse())
}

/// One descriptor for each operation. An operation that cannot be imported gives its reason, and
/// spoils no other.
pub fn import_openapi(document: &Value, options: &ImportOptions) -> Result<Vec<Imported>, Error> {
    if !as_text(&document["openapi"]).starts_with('3') {
        let mut message = "this is not an OpenAPI 3 document".to_owned();
        if document.get("swagger").is_some() {
            message += "; convert Swagger 2 first";
        }
        return Err(Error::Other(message));
    }
    let mut names = UniqueNames::default();
    let mut imported = Vec::new();
    for (path, item) in entries(&document["paths"]).filter(|(path, _)| path.starts_with('/')) {
        let path_item =
            resolve(document, item).map_err(|cause| Error::Other(format!("{path}: {cause}")))?;
        for method in METHODS {
            let Some(spec) = path_item.get(method) else {
                continue;
            };
            let operation = Operation {
                document,
                path,
                path_item,
                method,
                spec,
            };
            let name = names.take(&format!("{}{}", options.prefix, operation.id()));
            let descriptor = operation.descriptor(&name, options);
            imported.push(Imported::checked(name, operation.label(), descriptor));
        }
    }
    Ok(imported)
}
