use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use signalbox_files::write_atomically;
use walkdir::WalkDir;

use super::{REQUESTS_AT_ONCE, Store, Tag};
use crate::document::{digest, hex};
use crate::error::AtPath;
use crate::{Error, Result};

const SWAP_PATIENCE: Duration = Duration::from_secs(30);

/// Objects as files under a folder.
pub struct Folder(pub PathBuf);

/// Takes an exclusive lock, which the system frees when the file is dropped or its process dies.
pub fn lock_file(path: &Path, patience: Duration) -> Result<File> {
    std::fs::create_dir_all(path.parent().unwrap_or(path)).at(path)?;
    let (file, start) = (File::create(path).at(path)?, Instant::now());
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if start.elapsed() < patience => {
                std::thread::sleep(Duration::from_millis(5))
            }
            Err(TryLockError::WouldBlock) => {
                return Err(Error::Unavailable(format!(
                    "another build holds {}",
                    path.display()
                )));
            }
            outcome => return Ok(outcome.map(|()| file).at(path)?),
        }
    }
}

fn unless_missing<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => Ok(Some(result.at(path)?)),
    }
}

impl Folder {
    fn write(&self, key: &str, content: impl io::Read) -> Result<()> {
        let path = self.0.join(key);
        Ok(write_atomically(&path, content).at(path)?)
    }
}

impl Store for Folder {
    fn get(&self, key: &str) -> Result<Option<(Vec<u8>, Tag)>> {
        let path = self.0.join(key);
        let tagged = |bytes| {
            let tag = hex(&digest(&bytes));
            (bytes, tag)
        };
        Ok(unless_missing(std::fs::read(&path), &path)?.map(tagged))
    }

    fn put_all(&self, objects: Vec<(String, Vec<u8>)>) -> Result<()> {
        let write = |share: &[(String, Vec<u8>)]| {
            share
                .iter()
                .try_for_each(|(key, bytes)| self.write(key, &**bytes))
        };
        let mut shares = objects.chunks(objects.len().div_ceil(REQUESTS_AT_ONCE).max(1));
        let own = shares.next().unwrap_or_default();
        std::thread::scope(|scope| {
            let others: Vec<_> = shares
                .map(|share| scope.spawn(move || write(share)))
                .collect();
            write(own)?;
            others
                .into_iter()
                .try_for_each(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })
    }

    fn swap(&self, key: &str, bytes: Vec<u8>, expected: Option<&Tag>) -> Result<bool> {
        let _lock = lock_file(&self.0.join("swap.lock"), SWAP_PATIENCE)?;
        if self.get(key)?.map(|(_, tag)| tag).as_ref() != expected {
            return Ok(false);
        }
        self.write(key, bytes.as_slice()).map(|()| true)
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, Tag)>> {
        let mut objects = Vec::new();
        for entry in WalkDir::new(self.0.join(folder)).sort_by_file_name() {
            // An object may be deleted while the walk runs, and a hidden file is a write that has
            // not finished.
            let found = entry
                .map_err(io::Error::from)
                .and_then(|entry| Ok((entry.path().metadata()?, entry)));
            let Some((facts, entry)) = unless_missing(found, &self.0)? else {
                continue;
            };
            if facts.is_file() && !entry.file_name().as_encoded_bytes().starts_with(b".") {
                let key = entry
                    .path()
                    .strip_prefix(&self.0)
                    .at(entry.path())?
                    .to_string_lossy()
                    .into_owned();
                objects.push((
                    key,
                    format!(
                        "{}-{}-{}.{}",
                        facts.ino(),
                        facts.len(),
                        facts.mtime(),
                        facts.mtime_nsec()
                    ),
                ));
            }
        }
        Ok(objects)
    }

    fn delete(&self, key: &str) -> Result<()> {
        let path = self.0.join(key);
        unless_missing(std::fs::remove_file(&path), &path)?;
        // A version's folder goes with its last file.
        if let Some(folder) = path.parent().filter(|_| key.matches('/').count() > 1) {
            let _still_in_use = std::fs::remove_dir(folder);
        }
        Ok(())
    }

    fn upload(&self, key: &str, from: &Path) -> Result<()> {
        self.write(key, File::open(from).at(from)?)
    }

    fn download(&self, key: &str, to: &Path) -> Result<bool> {
        Ok(unless_missing(std::fs::copy(self.0.join(key), to), to)?.is_some())
    }
}
