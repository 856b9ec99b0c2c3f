//! Keeps embeddings and fitted models between runs. Whatever is missing or damaged is computed
//! again.

use std::collections::HashMap;
use std::fs::{DirEntry, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use signalbox_files::write_atomically;
use signalbox_runtime::Progress;

/// Part of every key. Raise it when the layout of the entries changes.
const FORMAT: u32 = 1;
/// Past this many bytes, the entries that were used longest ago are removed.
const CAPACITY_BYTES: u64 = 1 << 30;
/// How many texts are computed between two steps of the progress bar. It keeps sixteen cores busy.
const BATCH_SIZE: usize = 256;

/// One folder of the cache, with a capacity of its own. Its methods block.
pub struct DiskCache {
    name: &'static str,
    folder: PathBuf,
}

impl DiskCache {
    /// The folder `name` under `cache_dir`.
    pub fn new(cache_dir: &Path, name: &'static str) -> Self {
        Self {
            name,
            folder: cache_dir.join(name),
        }
    }

    /// The value that was computed from `inputs`.
    pub fn get_or<T: Serialize + DeserializeOwned, E>(
        &self,
        inputs: &impl Serialize,
        compute: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let path = self.entry_path(inputs);
        if let Some(value) = read_entry(&path) {
            return Ok(value);
        }
        let value = compute()?;
        self.store(&path, &value);
        Ok(value)
    }

    /// A `model`'s vector for each text. Those of the last call with this `purpose` are not
    /// computed again.
    pub fn vectors<E>(
        &self,
        model: &str,
        purpose: &str,
        texts: &[&str],
        compute: impl Fn(&[&str]) -> Result<Vec<Vec<f32>>, E>,
    ) -> Result<Vec<Vec<f32>>, E> {
        let path = self.entry_path(&(model, purpose));
        let mut known: HashMap<String, Vec<f32>> = read_entry(&path).unwrap_or_default();
        let mut missing: Vec<&str> = texts
            .iter()
            .copied()
            .filter(|&text| !known.contains_key(text))
            .collect();
        missing.sort_unstable();
        missing.dedup();
        let progress = Progress::items(format!("{}: encoding {purpose}", self.name), missing.len());
        for batch in missing.chunks(BATCH_SIZE) {
            for (&text, vector) in batch.iter().zip(compute(batch)?) {
                known.insert(text.to_owned(), vector);
            }
            progress.advance(batch.len());
        }
        if !missing.is_empty() {
            // Only this call's texts are kept, so that the entry does not grow with every edit.
            let current: HashMap<_, _> = texts.iter().map(|&text| (text, &known[text])).collect();
            self.store(&path, &current);
        }
        Ok(texts.iter().map(|&text| known[text].clone()).collect())
    }

    fn entry_path(&self, inputs: &impl Serialize) -> PathBuf {
        let key = (FORMAT, env!("CARGO_PKG_VERSION"), inputs);
        let key = postcard::to_stdvec(&key).expect("keys are plain data");
        self.folder.join(blake3::hash(&key).to_hex().as_str())
    }

    /// A cache that cannot be written costs time, which is no reason to refuse a config.
    fn store(&self, path: &Path, value: &impl Serialize) {
        if let Err(error) = write_entry(path, value).and_then(|()| self.evict()) {
            tracing::warn!(
                "cannot update the cache in {}: {error}",
                self.folder.display()
            );
        }
    }

    /// Removes the entries that were used longest ago, until the rest fit.
    fn evict(&self) -> io::Result<()> {
        let listing = std::fs::read_dir(&self.folder)?.flatten();
        let mut entries: Vec<_> = listing.filter_map(EntryFile::inspect).collect();
        entries.sort();
        let mut total_bytes = 0;
        for entry in entries.into_iter().rev() {
            total_bytes += entry.bytes;
            if total_bytes > CAPACITY_BYTES {
                std::fs::remove_file(entry.path)?;
            }
        }
        Ok(())
    }
}

/// Sorts by its last use.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct EntryFile {
    last_used: SystemTime,
    bytes: u64,
    path: PathBuf,
}

impl EntryFile {
    fn inspect(entry: DirEntry) -> Option<Self> {
        let metadata = entry.metadata().ok()?;
        Some(Self {
            last_used: metadata.modified().ok()?,
            bytes: metadata.len(),
            path: entry.path(),
        })
    }
}

/// An entry is a checksum, and then the value in postcard's encoding.
fn write_entry(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let content = postcard::to_stdvec(value).expect("entries are plain data");
    let checksum = blake3::hash(&content);
    write_atomically(path, checksum.as_slice().chain(content.as_slice()))
}

fn read_entry<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let bytes = std::fs::read(path).ok()?;
    let (checksum, content) = bytes.split_at_checked(blake3::OUT_LEN)?;
    if blake3::hash(content) != *checksum {
        tracing::debug!(path = %path.display(), "ignoring a damaged cache entry");
        return None;
    }
    // The time records the use, for eviction. Failure is fine: a read-only cache is still a cache.
    let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    postcard::from_bytes(content).ok()
}
