//! One entry of a knowledge base's `sources`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::metadata::Values;

/// A folder or file, with labels for the documents in it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// The folder or file.
    pub path: PathBuf,
    /// Patterns such as `drafts/**` or `*.csv` for files to leave out, relative to the folder.
    #[serde(default)]
    pub exclude: Vec<String>,
    /// The only tenant that may see these documents.
    pub tenant: Option<String>,
    /// Whether every tenant may see those of the documents that name no tenant.
    #[serde(default)]
    pub shared: bool,
    /// Metadata for documents that do not set it themselves. `type` also groups documents for IDF.
    #[serde(default)]
    pub metadata: BTreeMap<String, Values>,
}

impl From<&str> for Source {
    fn from(path: &str) -> Self {
        Self {
            path: path.into(),
            ..Self::default()
        }
    }
}
