//! Keeps embeddings and fitted models between runs. Whatever is missing or damaged is computed
//! again.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use signalbox_files::write_atomically;
use signalbox_runtime::Progress;

/// Part of every key. Raise it when the layout of the entries changes.
const FORMAT: u32 = 1;
/// Past this many bytes, the entries that were used longest ago are removed.
const CAPACITY: u64 = 1 << 30;
/// How many texts are computed between two steps of the progress bar. It keeps sixteen cores busy.
const BATCH: usize = 256;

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
        let path = self.path(inputs);
        read(&path).map_or_else(|| compute().inspect(|value| self.write(&path, value)), Ok)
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
        let path = self.path(&(model, purpose));
        let mut known: HashMap<String, Vec<f32>> = read(&path).unwrap_or_default();
        let mut missing: Vec<&str> = texts
            .iter()
            .copied()
            .filter(|&text| !known.contains_key(text))
            .collect();
        missing.sort_unstable();
        missing.dedup();
        let progress = Progress::items(format!("{}: encoding {purpose}", self.name), missing.len());
        for batch in missing.chunks(BATCH) {
            known.extend(
                batch
                    .iter()
                    .map(|&text| text.to_owned())
                    .zip(compute(batch)?),
            );
            progress.advance(batch.len());
        }
        if !missing.is_empty() {
            self.write(
                &path,
                &texts
                    .iter()
                    .map(|&text| (text, &known[text]))
                    .collect::<HashMap<_, _>>(),
            );
        }
        Ok(texts.iter().map(|&text| known[text].clone()).collect())
    }

    fn path(&self, inputs: &impl Serialize) -> PathBuf {
        let key = postcard::to_stdvec(&(FORMAT, env!("CARGO_PKG_VERSION"), inputs))
            .expect("keys are plain data");
        self.folder.join(blake3::hash(&key).to_hex().as_str())
    }

    /// A cache that cannot be written costs time, which is no reason to refuse a config.
    fn write(&self, path: &Path, value: &impl Serialize) {
        let content = postcard::to_stdvec(value).expect("entries are plain data");
        let checksum = blake3::hash(&content);
        if let Err(error) =
            write_atomically(path, checksum.as_slice().chain(&*content)).and_then(|()| self.evict())
        {
            tracing::warn!(
                "cannot update the cache in {}: {error}",
                self.folder.display()
            );
        }
    }

    fn evict(&self) -> std::io::Result<()> {
        let entries = std::fs::read_dir(&self.folder)?
            .flatten()
            .filter_map(|entry| {
                let metadata = entry.metadata().ok()?;
                Some((metadata.modified().ok()?, metadata.len(), entry.path()))
            });
        let mut entries: Vec<_> = entries.collect();
        entries.sort();
        let mut kept = 0;
        for (_, size, path) in entries.into_iter().rev() {
            kept += size;
            if kept > CAPACITY {
                std::fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let bytes = std::fs::read(path).ok()?;
    let (_, content) = bytes
        .split_at_checked(blake3::OUT_LEN)
        .filter(|(sum, it)| blake3::hash(it) == **sum)?;
    // A read-only cache is still a cache.
    File::open(path)
        .and_then(|file| file.set_modified(SystemTime::now()))
        .ok();
    postcard::from_bytes(content).ok()
}
