//! Documents that are written or deleted over HTTP. Each is one object, which overrides the
//! sources.

use std::collections::HashMap;
use std::mem;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use signalbox_ingest::{DocKey, Document, Source, digest, hex, read_file, read_row};

use crate::error::{AtPath, Error, Result};
use crate::store::{ObjectInfo, Store, decode, encode};

const WRITES: &str = "writes";
/// What a written document gives as its source.
const API_SOURCE: &str = "api";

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

/// The last thing that was done to a document.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Write {
    Put(Document),
    Delete(DocKey),
}

pub struct Writes {
    store: Arc<dyn Store>,
    multi_tenant: bool,
    /// The writes as last read, so that a build fetches only those that have changed.
    cache: Mutex<HashMap<ObjectInfo, Arc<Write>>>,
}

impl Writes {
    pub fn new(store: Arc<dyn Store>, multi_tenant: bool) -> Self {
        Self {
            store,
            multi_tenant,
            cache: Mutex::default(),
        }
    }

    pub fn upsert(&self, upserts: Vec<Upsert>, labels: &Source) -> Result<Vec<DocKey>> {
        let mut documents = Vec::new();
        for upsert in upserts {
            match upsert {
                Upsert::Row(fields) => documents.push(parse_row(fields)?),
                Upsert::File { id, content } => documents.extend(parse_file(id, content)?),
            }
        }
        let mut keys = Vec::new();
        let mut objects = HashMap::new();
        for mut document in documents {
            document.source = API_SOURCE.to_owned();
            document.apply_labels(labels).map_err(Error::Invalid)?;
            let key = document.key(self.multi_tenant).map_err(Error::Invalid)?;
            objects.insert(object_key(WRITES, &key), encode(&Write::Put(document)));
            keys.push(key);
        }
        self.store.put_all(objects.into_iter().collect())?;
        Ok(keys)
    }

    pub fn delete(&self, key: DocKey) -> Result<()> {
        self.store
            .put(&object_key(WRITES, &key), encode(&Write::Delete(key)))
    }

    /// Whether the document was ever written or deleted.
    pub fn contains(&self, key: &DocKey) -> Result<bool> {
        Ok(self.store.get(&object_key(WRITES, key))?.is_some())
    }

    pub fn list(&self) -> Result<Vec<ObjectInfo>> {
        self.store.list(WRITES)
    }

    /// Reads the listed writes, in order.
    pub fn read(&self, listed: &[ObjectInfo]) -> Result<Vec<Arc<Write>>> {
        let mut cache = self.cache.lock();
        let mut previous = mem::take(&mut *cache);
        let mut missing = Vec::new();
        for info in listed {
            match previous.remove_entry(info) {
                Some((info, write)) => {
                    cache.insert(info, write);
                }
                None => missing.push(info),
            }
        }
        let keys: Vec<String> = missing.iter().map(|info| info.key.clone()).collect();
        for (info, bytes) in missing.into_iter().zip(self.store.get_all(&keys)?) {
            if let Some(bytes) = bytes {
                cache.insert(info.clone(), Arc::new(decode(&info.key, &bytes)?));
            }
        }
        Ok(listed
            .iter()
            .filter_map(|info| cache.get(info).cloned())
            .collect())
    }
}

/// The key of the object in `folder` that concerns one document.
pub fn object_key(folder: &str, key: &DocKey) -> String {
    format!("{folder}/{}.json", hex(&digest(key)))
}

fn parse_row(fields: Map<String, Value>) -> Result<Document> {
    let fields: Map<_, _> = fields
        .into_iter()
        .map(|(name, value)| (name.to_lowercase(), value))
        .collect();
    if !fields.contains_key("text") {
        return Err(Error::Invalid(
            "each document needs an `id` and a `text`".to_owned(),
        ));
    }
    read_row(fields, 1).map_err(Error::Invalid)
}

/// The parsers read from the disk, so the content goes through a temporary file.
fn parse_file(id: &str, content: &[u8]) -> Result<Vec<Document>> {
    let extension = Path::new(id).extension().unwrap_or_default();
    let folder = tempfile::tempdir().at(std::env::temp_dir())?;
    let path = folder.path().join("document").with_extension(extension);
    std::fs::write(&path, content).map_err(|error| Error::Invalid(format!("{id}: {error}")))?;
    read_file(&path, id).map_err(|mut error| {
        error.path = id.into();
        Error::Invalid(error.to_string())
    })
}
