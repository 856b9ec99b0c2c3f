//! Where the head, written documents and feedback are kept: a folder, or a bucket that replicas
//! share.

mod envelope;
mod folder;
mod lease;
mod s3;

use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

pub(crate) use self::envelope::{decode, encode};
pub(crate) use self::folder::{Folder, lock_file};
pub(crate) use self::lease::Lease;
use self::s3::Bucket;
use crate::error::Result;
use crate::spec::Spec;

/// Both kinds of store spend most of a write waiting, for the network or for the disk.
const MAX_CONCURRENT_REQUESTS: usize = 16;

/// Changes whenever an object does, like an HTTP ETag.
pub(crate) type Tag = String;

pub(crate) struct Object {
    pub bytes: Vec<u8>,
    /// What [`Store::compare_and_swap`] expects.
    pub tag: Tag,
}

/// An object in a listing.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub(crate) struct ObjectInfo {
    pub key: String,
    /// Comparable only with the tags of other listings.
    pub tag: Tag,
}

/// Named objects. A write that has returned survives a crash, and a reader never sees half of one.
pub(crate) trait Store: Send + Sync {
    fn get(&self, key: &str) -> Result<Option<Object>>;

    /// The content of each object, in the order of `keys`.
    fn get_all(&self, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        keys.iter()
            .map(|key| Ok(self.get(key)?.map(|object| object.bytes)))
            .collect()
    }

    fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        self.put_all(vec![(key.to_owned(), bytes)])
    }

    fn put_all(&self, objects: Vec<(String, Vec<u8>)>) -> Result<()>;

    /// Writes the object only if it still has the `expected` tag, or is still absent, and says
    /// whether it did.
    fn compare_and_swap(&self, key: &str, bytes: Vec<u8>, expected: Option<&Tag>) -> Result<bool>;

    /// Every object under `folder`, in the order of their keys.
    fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>>;

    fn list_keys(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self
            .list(folder)?
            .into_iter()
            .map(|info| info.key)
            .collect())
    }

    fn delete(&self, key: &str) -> Result<()>;

    fn upload(&self, key: &str, from: &Path) -> Result<()>;

    /// Writes no file if there is no such object.
    fn download(&self, key: &str, to: &Path) -> Result<()>;
}

/// The knowledge base's shared storage, or else its folder on this machine.
pub(crate) fn open(spec: &Spec) -> Result<Arc<dyn Store>> {
    let Some(storage) = &spec.config.storage else {
        return Ok(Arc::new(Folder::new(&spec.local_dir)));
    };
    if storage.url.contains("://") {
        return Ok(Arc::new(Bucket::open(storage, &spec.name)?));
    }
    let root = spec.site.base_dir.join(&storage.url).join(&spec.name);
    Ok(Arc::new(Folder::new(root)))
}
