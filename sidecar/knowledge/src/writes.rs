//! Documents that are written or deleted over HTTP. Each is one object, which overrides the
//! sources.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::document::{Document, digest, hex};
use crate::error::AtPath;
use crate::store::{Store, Tag, decode, encode};
use crate::{DocKey, Error, Library, Result, Source, ingest};

pub(crate) const WRITES: &str = "writes";
const SOURCE: &str = "api";

/// A document to write.
#[derive(Debug, Clone)]
pub enum Upsert<'a> {
    /// As a row of a JSONL source: `id`, `title`, `text`, and any other field as metadata.
    Row(Map<String, Value>),
    /// As a file in a source.
    File {
        /// The document's id, whose extension tells the format.
        id: &'a str,
        /// The file's content.
        content: &'a [u8],
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Write {
    Put(Document),
    Delete(DocKey),
}

pub(crate) fn object_key(folder: &str, key: &DocKey) -> String {
    format!("{folder}/{}.json", hex(&digest(key)))
}

impl Library {
    /// Stores documents durably, or none of them if any is wrong. The next build takes them in.
    ///
    /// `labels` applies as a source's would, so its tenant binds every document. Its path is not
    /// used.
    pub fn upsert(&self, upserts: Vec<Upsert>, labels: &Source) -> Result<Vec<DocKey>> {
        let mut documents = Vec::new();
        for upsert in upserts {
            match upsert {
                Upsert::Row(fields) => documents.push(read_row(fields).map_err(Error::Invalid)?),
                Upsert::File { id, content } => documents.extend(self.read_file(id, content)?),
            }
        }
        let (mut keys, mut objects) = (Vec::new(), HashMap::new());
        for mut document in documents {
            SOURCE.clone_into(&mut document.source);
            let key = document
                .label(labels)
                .and_then(|()| document.key(self.site.multi_tenant))
                .map_err(Error::Invalid)?;
            objects.insert(object_key(WRITES, &key), encode(&Write::Put(document)));
            keys.push(key);
        }
        self.store.put_all(objects.into_iter().collect())?;
        Ok(keys)
    }

    fn read_file(&self, id: &str, content: &[u8]) -> Result<Vec<Document>> {
        let extension = Path::new(id).extension().unwrap_or_default();
        let folder = tempfile::tempdir().at(std::env::temp_dir())?;
        let path = folder.path().join("document").with_extension(extension);
        std::fs::write(&path, content).map_err(|error| Error::Invalid(format!("{id}: {error}")))?;
        ingest::read(&path, id).map_err(|error| {
            Error::Invalid(
                signalbox_files::FileError {
                    path: id.into(),
                    ..error
                }
                .to_string(),
            )
        })
    }

    /// Durably leaves a document out of the next build and all later ones, even if a source holds
    /// it, until it is written again. Kept versions still have it.
    pub fn delete(&self, key: &DocKey) -> Result<()> {
        let key = key.scoped(self.site.multi_tenant);
        if !self.knows(&key)? {
            return Err(Error::NotFound(format!("there is no document {key}")));
        }
        self.store
            .put(object_key(WRITES, &key), encode(&Write::Delete(key)))
    }

    /// Whether the document is written, or in any kept version.
    fn knows(&self, key: &DocKey) -> Result<bool> {
        if self.store.get(&object_key(WRITES, key))?.is_some() {
            return Ok(true);
        }
        // A version that cannot be read might hold it.
        Ok(self
            .head()?
            .versions
            .iter()
            .rev()
            .any(|entry| self.fetch(entry).map_or(true, |version| version.holds(key))))
    }
}

fn read_row(fields: Map<String, Value>) -> Result<Document, String> {
    let fields: Map<_, _> = fields
        .into_iter()
        .map(|(name, value)| (name.to_lowercase(), value))
        .collect();
    if !fields.contains_key("text") {
        return Err("each document needs an `id` and a `text`".to_owned());
    }
    ingest::row_document(fields, 1)
}

/// The writes as last read, so that a build fetches only those that have changed.
#[derive(Default)]
pub(crate) struct WriteCache(HashMap<(String, Tag), Arc<Write>>);

impl WriteCache {
    pub fn read(&mut self, store: &dyn Store, listed: &[(String, Tag)]) -> Result<Vec<Arc<Write>>> {
        let mut known = std::mem::take(&mut self.0);
        self.0.extend(
            listed
                .iter()
                .filter_map(|object| known.remove_entry(object)),
        );
        let missing: Vec<_> = listed
            .iter()
            .filter(|object| !self.0.contains_key(object))
            .collect();
        let contents = store.get_all(
            &missing
                .iter()
                .map(|(key, _)| key.as_str())
                .collect::<Vec<_>>(),
        )?;
        for (object, content) in missing.into_iter().zip(contents) {
            if let Some(content) = content {
                self.0
                    .insert(object.clone(), Arc::new(decode(&object.0, &content)?));
            }
        }
        Ok(listed
            .iter()
            .filter_map(|object| self.0.get(object).cloned())
            .collect())
    }
}
