//! Where the head, written documents and feedback are kept: a folder, or a bucket that replicas
//! share.

mod folder;
mod lease;
mod s3;

use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::folder::{Folder, lock_file};
pub(crate) use self::lease::Lease;
use crate::error::AtPath;
use crate::{Result, Storage};

/// Both kinds of store spend most of a write waiting, for the network or for the disk.
const REQUESTS_AT_ONCE: usize = 16;

/// Changes whenever an object does.
pub(crate) type Tag = String;

/// Named objects. A write that has returned survives a crash, and a reader never sees half of one.
pub(crate) trait Store: Send + Sync {
    /// The object, with a tag for [`swap`](Self::swap).
    fn get(&self, key: &str) -> Result<Option<(Vec<u8>, Tag)>>;

    fn get_all(&self, keys: &[&str]) -> Result<Vec<Option<Vec<u8>>>> {
        keys.iter()
            .map(|key| Ok(self.get(key)?.map(|(bytes, _)| bytes)))
            .collect()
    }

    fn put(&self, key: String, bytes: Vec<u8>) -> Result<()> {
        self.put_all(vec![(key, bytes)])
    }

    fn put_all(&self, objects: Vec<(String, Vec<u8>)>) -> Result<()>;

    /// Writes the object only if it still has the `expected` tag, or is still absent, and says
    /// whether it did.
    fn swap(&self, key: &str, bytes: Vec<u8>, expected: Option<&Tag>) -> Result<bool>;

    /// Every key under `folder`, in order, with a tag to compare to other listings.
    fn list(&self, folder: &str) -> Result<Vec<(String, Tag)>>;

    fn delete(&self, key: &str) -> Result<()>;

    fn upload(&self, key: &str, from: &Path) -> Result<()>;

    /// Says whether the object exists.
    fn download(&self, key: &str, to: &Path) -> Result<bool>;
}

/// The shared storage of the knowledge base `name`.
pub(crate) fn shared(config: &Storage, name: &str, base_dir: &Path) -> Result<Arc<dyn Store>> {
    Ok(match config.url.contains("://") {
        true => Arc::new(s3::Bucket::open(config, name)?),
        false => Arc::new(Folder(base_dir.join(&config.url).join(name))),
    })
}

const FORMAT: u32 = 1;

#[derive(Serialize, serde::Deserialize)]
struct Envelope<T> {
    format: u32,
    content: T,
}

/// JSON that carries its format's version.
pub(crate) fn encode(content: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Envelope {
        format: FORMAT,
        content,
    })
    .expect("stored types have only text keys")
}

pub(crate) fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T> {
    let read = || {
        let Envelope::<&serde_json::value::RawValue> { format, content } =
            serde_json::from_slice(bytes)?;
        match format {
            FORMAT => serde_json::from_str(content.get()),
            other => Err(serde::de::Error::custom(format!(
                "it has format {other}, and this release reads {FORMAT}"
            ))),
        }
    };
    Ok(read()
        .map_err(|error| format!("cannot read this stored object: {error}"))
        .at(key)?)
}
