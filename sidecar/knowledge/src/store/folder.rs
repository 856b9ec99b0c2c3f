//! Objects as files under a folder.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use signalbox_files::{FileError, write_atomically};
use signalbox_ingest::{digest, hex};
use walkdir::WalkDir;

use super::{MAX_CONCURRENT_REQUESTS, Object, ObjectInfo, Store, Tag};
use crate::error::{AtPath, Error, Result};

const SWAP_LOCK_FILE: &str = "swap.lock";
const SWAP_LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(5);

pub struct Folder {
    root: PathBuf,
}

impl Folder {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    fn write(&self, key: &str, content: impl io::Read) -> Result<()> {
        let path = self.root.join(key);
        Ok(write_atomically(&path, content).at(path)?)
    }

    fn write_each(&self, objects: &[(String, Vec<u8>)]) -> Result<()> {
        for (key, bytes) in objects {
            self.write(key, bytes.as_slice())?;
        }
        Ok(())
    }
}

impl Store for Folder {
    fn get(&self, key: &str) -> Result<Option<Object>> {
        let path = self.root.join(key);
        let bytes = unless_missing(fs::read(&path), &path)?;
        Ok(bytes.map(|bytes| Object {
            tag: hex(&digest(&bytes)),
            bytes,
        }))
    }

    fn put_all(&self, objects: Vec<(String, Vec<u8>)>) -> Result<()> {
        let per_thread = objects.len().div_ceil(MAX_CONCURRENT_REQUESTS).max(1);
        let mut batches = objects.chunks(per_thread);
        // The calling thread takes the first batch, so one object needs no other thread.
        let first = batches.next().unwrap_or_default();
        thread::scope(|scope| {
            let threads: Vec<_> = batches
                .map(|batch| scope.spawn(move || self.write_each(batch)))
                .collect();
            self.write_each(first)?;
            for thread in threads {
                thread.join().unwrap_or_else(|panic| resume_unwind(panic))?;
            }
            Ok(())
        })
    }

    fn compare_and_swap(&self, key: &str, bytes: Vec<u8>, expected: Option<&Tag>) -> Result<bool> {
        let _lock = lock_file(&self.root.join(SWAP_LOCK_FILE), SWAP_LOCK_TIMEOUT)?;
        let actual = self.get(key)?.map(|object| object.tag);
        if actual.as_ref() != expected {
            return Ok(false);
        }
        self.write(key, bytes.as_slice())?;
        Ok(true)
    }

    fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        let mut objects = Vec::new();
        for entry in WalkDir::new(self.root.join(folder)).sort_by_file_name() {
            // An object may be deleted while the walk runs.
            let Some(entry) = unless_missing(entry.map_err(io::Error::from), &self.root)? else {
                continue;
            };
            let Some(metadata) = unless_missing(entry.path().metadata(), &self.root)? else {
                continue;
            };
            // A hidden file is a write that has not finished.
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            if metadata.is_file() && !is_hidden {
                let key = entry.path().strip_prefix(&self.root).at(entry.path())?;
                objects.push(ObjectInfo {
                    key: key.to_string_lossy().into_owned(),
                    tag: listing_tag(&metadata),
                });
            }
        }
        Ok(objects)
    }

    fn delete(&self, key: &str) -> Result<()> {
        let path = self.root.join(key);
        unless_missing(fs::remove_file(&path), &path)?;
        // A version's folder goes with its last file. Until then, removing it fails.
        let is_in_subfolder = key.matches('/').count() > 1;
        if is_in_subfolder && let Some(folder) = path.parent() {
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }

    fn upload(&self, key: &str, from: &Path) -> Result<()> {
        self.write(key, File::open(from).at(from)?)
    }

    fn download(&self, key: &str, to: &Path) -> Result<()> {
        unless_missing(fs::copy(self.root.join(key), to), to)?;
        Ok(())
    }
}

/// Takes an exclusive lock, which the system frees when the file is dropped or its process dies.
pub fn lock_file(path: &Path, timeout: Duration) -> Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path)).at(path)?;
    let file = File::create(path).at(path)?;
    let start = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if start.elapsed() < timeout => {
                thread::sleep(LOCK_POLL_INTERVAL);
            }
            Err(TryLockError::WouldBlock) => {
                return Err(Error::Unavailable(format!(
                    "another build holds {}",
                    path.display()
                )));
            }
            Err(error) => return Err(FileError::new(path, error).into()),
        }
    }
}

fn unless_missing<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(FileError::new(path, error).into()),
    }
}

fn listing_tag(file: &Metadata) -> Tag {
    format!(
        "{}-{}-{}.{}",
        file.ino(),
        file.len(),
        file.mtime(),
        file.mtime_nsec()
    )
}
