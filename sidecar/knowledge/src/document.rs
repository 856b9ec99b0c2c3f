//! A document as every reader leaves it: labels, and a flat run of blocks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Source, Values};

const LONGEST_ID: usize = 1024;
const LONGEST_HEADING: usize = 400;

/// A document's fields, by lower-cased name.
pub type Metadata = BTreeMap<String, Vec<String>>;

/// What identifies a document: with tenants, each has ids of its own.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DocKey {
    /// The tenant that owns it, or none if it is shared.
    pub tenant: Option<String>,
    /// Its id.
    pub id: String,
}

impl DocKey {
    /// Where there are no tenants, the id alone names a document.
    pub(crate) fn scoped(&self, multi_tenant: bool) -> Self {
        Self {
            tenant: self.tenant.clone().filter(|_| multi_tenant),
            id: self.id.clone(),
        }
    }
}

impl std::fmt::Display for DocKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.tenant {
            Some(tenant) => write!(f, "{} (tenant {tenant})", self.id),
            None => f.write_str(&self.id),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Document {
    pub id: String,
    pub title: String,
    /// The file that it came from.
    pub source: String,
    /// `tenant` and `shared` stay here until [`Document::key`] reads them.
    pub metadata: Metadata,
    pub blocks: Vec<Block>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Block {
    pub kind: Kind,
    pub text: String,
    pub lines: [u32; 2],
    pub page: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Heading(u8),
    Prose,
    /// Cut only between lines. A fence around it is repeated around each part.
    Code,
    /// One row a line, the first being the header, which is repeated above each part.
    Table,
    /// A table's row that is a document by itself. It is never cut.
    Row,
}

impl Block {
    /// A block whose text stands as it is in the file from `line` on, or nothing if it is blank.
    pub fn at(kind: Kind, text: &str, line: u32) -> Option<Self> {
        let first = line + newlines(&text[..text.len() - text.trim_start().len()]);
        let text = if kind == Kind::Code {
            text.trim_start_matches('\n').trim_end()
        } else {
            text.trim()
        };
        (!text.is_empty()).then(|| Self {
            kind,
            text: text.to_owned(),
            lines: [first, first + newlines(text)],
            page: None,
        })
    }

    /// One block for each run of lines that are not blank.
    pub fn paragraphs(text: &str, line: u32) -> Vec<Self> {
        let (mut blocks, mut start, mut start_line, mut end) = (Vec::new(), 0, line, 0);
        for (next_line, content) in (line + 1..).zip(text.split_inclusive('\n').chain([""])) {
            end += content.len();
            if content.trim().is_empty() {
                blocks.extend(Self::at(Kind::Prose, &text[start..end], start_line));
                (start, start_line) = (end, next_line);
            }
        }
        blocks
    }
}

pub(crate) fn newlines(text: &str) -> u32 {
    text.bytes().filter(|&byte| byte == b'\n').count() as u32
}

/// A heading on one line, short enough to stand above every chunk.
pub(crate) fn short_heading(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_HEADING)]
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

impl Document {
    /// Takes the title and metadata from front matter or a row. A nested map's fields are named
    /// `outer.inner`, but those of `metadata` stand for themselves.
    pub fn absorb(&mut self, fields: Map<String, Value>) {
        for (name, value) in fields {
            let name = name.trim().to_lowercase();
            if let Value::Object(inner) = value {
                let qualified = |key| {
                    if name == "metadata" {
                        key
                    } else {
                        format!("{name}.{key}")
                    }
                };
                self.absorb(
                    inner
                        .into_iter()
                        .map(|(key, value)| (qualified(key), value))
                        .collect(),
                );
            } else if let Ok(Values(mut values)) = value.try_into() {
                values.retain(|value| !value.is_empty());
                if name == "title" && self.title.is_empty() {
                    self.title = values.join(" ");
                } else if !values.is_empty() {
                    self.metadata.entry(name).or_default().extend(values);
                }
            }
        }
    }

    /// Applies a source's labels. A document may narrow who sees it, never widen it.
    pub fn label(&mut self, source: &Source) -> Result<(), String> {
        for (name, values) in &source.metadata {
            self.metadata
                .entry(name.to_lowercase())
                .or_insert_with(|| values.0.clone());
        }
        if let Some(tenant) = &source.tenant {
            let named = self
                .metadata
                .entry("tenant".to_owned())
                .or_insert_with(|| vec![tenant.clone()]);
            if *named != [tenant.clone()] {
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
        let id = &self.id;
        if id.is_empty() || id.len() > LONGEST_ID {
            return Err(format!("a document's id must have 1 to {LONGEST_ID} bytes"));
        }
        let shared = self
            .field("shared")
            .is_some_and(|value| ["true", "yes", "1"].contains(&&*value.to_lowercase()));
        let tenant = match (self.metadata.get("tenant").map(Vec::as_slice), shared) {
            _ if !multi_tenant => None,
            (Some([tenant]), false) => Some(tenant.clone()),
            (None, true) => None,
            (None, false) => {
                return Err(format!(
                    "`{id}` needs a `tenant`, or `shared: true` if all tenants may see it"
                ));
            }
            (Some(_), _) => {
                return Err(format!(
                    "`{id}` must have either one `tenant` or `shared: true`"
                ));
            }
        };
        Ok(DocKey {
            tenant,
            id: id.clone(),
        })
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.metadata.get(name)?.first().map(String::as_str)
    }
}

/// The hash of a value's encoding.
pub(crate) fn digest(value: &impl Serialize) -> Digest {
    let bytes = postcard::to_stdvec(value).expect("postcard encodes every type that is hashed");
    let mut digest = [0; 16];
    blake3::Hasher::new()
        .update(&bytes)
        .finalize_xof()
        .fill(&mut digest);
    digest
}

pub(crate) type Digest = [u8; 16];

pub(crate) fn hex(digest: &Digest) -> String {
    format!("{:032x}", u128::from_be_bytes(*digest))
}
