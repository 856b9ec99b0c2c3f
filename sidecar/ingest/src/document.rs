//! What every format is parsed into: metadata and a flat list of blocks.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::block::Block;
use crate::metadata::{Metadata, Values};
use crate::source::Source;

const MAX_ID_BYTES: usize = 1024;

/// What identifies a document: with tenants, each has ids of its own.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DocKey {
    /// The tenant that owns it, or none if it is shared.
    pub tenant: Option<String>,
    /// Its id.
    pub id: String,
}

impl DocKey {
    /// Drops the tenant where there are no tenants, since the id alone then names a document.
    pub fn scoped(&self, multi_tenant: bool) -> Self {
        let tenant = if multi_tenant {
            self.tenant.clone()
        } else {
            None
        };
        Self {
            tenant,
            id: self.id.clone(),
        }
    }
}

impl fmt::Display for DocKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.tenant {
            Some(tenant) => write!(f, "{} (tenant {tenant})", self.id),
            None => f.write_str(&self.id),
        }
    }
}

/// A parsed file, or one row of a table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Document {
    /// The file's name, or the row's id.
    pub id: String,
    /// Its title, which may be empty.
    pub title: String,
    /// The file that it came from.
    pub source: String,
    /// Its fields, including the `tenant` and `shared` that [`Document::key`] reads.
    pub metadata: Metadata,
    /// Its text, in order.
    pub blocks: Vec<Block>,
}

impl Document {
    /// Takes the title and metadata from front matter or a row.
    pub(crate) fn add_fields(&mut self, fields: Map<String, Value>) {
        for (name, value) in fields {
            self.add_field(&name, value);
        }
    }

    /// A nested map's fields are named `outer.inner`, but those of `metadata` keep their own names.
    pub(crate) fn add_field(&mut self, name: &str, value: Value) {
        let name = name.trim().to_lowercase();
        match value {
            Value::Object(fields) if name == "metadata" => self.add_fields(fields),
            Value::Object(fields) => {
                for (inner, value) in fields {
                    self.add_field(&format!("{name}.{inner}"), value);
                }
            }
            value => {
                let Ok(Values(mut values)) = Values::try_from(value) else {
                    return;
                };
                values.retain(|value| !value.is_empty());
                if name == "title" && self.title.is_empty() {
                    self.title = values.join(" ");
                } else if !values.is_empty() {
                    self.metadata.entry(name).or_default().extend(values);
                }
            }
        }
    }

    /// Applies a source's metadata and tenant. A document may narrow who sees it, never widen it.
    pub fn apply_labels(&mut self, source: &Source) -> Result<(), String> {
        for (name, values) in &source.metadata {
            self.metadata
                .entry(name.to_lowercase())
                .or_insert_with(|| values.0.clone());
        }
        if let Some(tenant) = &source.tenant {
            let owners = self
                .metadata
                .entry("tenant".to_owned())
                .or_insert_with(|| vec![tenant.clone()]);
            if owners != std::slice::from_ref(tenant) {
                return Err(format!(
                    "`{}` names a tenant other than `{tenant}`, to whom it belongs",
                    self.id
                ));
            }
        } else if source.shared && !self.metadata.contains_key("tenant") {
            self.metadata
                .entry("shared".to_owned())
                .or_insert_with(|| vec!["true".to_owned()]);
        }
        Ok(())
    }

    /// Its identity, or why it has none.
    pub fn key(&self, multi_tenant: bool) -> Result<DocKey, String> {
        if self.id.is_empty() || self.id.len() > MAX_ID_BYTES {
            return Err(format!(
                "a document's id must have 1 to {MAX_ID_BYTES} bytes"
            ));
        }
        let tenant = if multi_tenant { self.owner()? } else { None };
        Ok(DocKey {
            tenant,
            id: self.id.clone(),
        })
    }

    /// The one tenant that it belongs to, or none if it is declared shared.
    fn owner(&self) -> Result<Option<String>, String> {
        let id = &self.id;
        let tenants = self.metadata.get("tenant").map(Vec::as_slice);
        match tenants {
            None if self.is_shared() => Ok(None),
            None => Err(format!(
                "`{id}` needs a `tenant`, or `shared: true` if all tenants may see it"
            )),
            Some([tenant]) if !self.is_shared() => Ok(Some(tenant.clone())),
            Some(_) => Err(format!(
                "`{id}` must have either one `tenant` or `shared: true`"
            )),
        }
    }

    fn is_shared(&self) -> bool {
        let value = self
            .metadata
            .get("shared")
            .and_then(|values| values.first());
        value.is_some_and(|value| matches!(value.to_lowercase().as_str(), "true" | "yes" | "1"))
    }

    /// Whether it is one row of its file, rather than the whole file.
    pub fn is_row(&self) -> bool {
        self.id != self.source
    }
}
