//! The versions' folders on this machine, and their copies in shared storage.

use std::fs::{self, DirEntry, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use signalbox_runtime::Progress;

use crate::error::{AtPath, Error, Result};
use crate::head::{Head, VersionEntry};
use crate::spec::Spec;
use crate::store::{Store, lock_file};
use crate::version::{DRAFT_PREFIX, MANIFEST, Version, VersionFiles};

const VERSIONS: &str = "versions";
const LOCK_FILE: &str = "build.lock";
const DOWNLOAD_PREFIX: &str = ".download-";
/// A download that is older than this was interrupted.
const MAX_DOWNLOAD_AGE: Duration = Duration::from_hours(1);

pub(crate) struct VersionsDir {
    spec: Arc<Spec>,
    path: PathBuf,
    shared_store: Option<Arc<dyn Store>>,
}

impl VersionsDir {
    pub fn new(spec: Arc<Spec>, shared_store: Option<Arc<dyn Store>>) -> Self {
        Self {
            path: spec.local_dir.join(VERSIONS),
            spec,
            shared_store,
        }
    }

    /// The folder's path, once it exists.
    pub fn create(&self) -> Result<&Path> {
        fs::create_dir_all(&self.path).at(&self.path)?;
        Ok(&self.path)
    }

    pub fn has_local_copy(&self, entry: &VersionEntry) -> bool {
        self.path_of(entry).exists()
    }

    fn path_of(&self, entry: &VersionEntry) -> PathBuf {
        self.path.join(entry.folder_name())
    }

    /// Opens this machine's copy of a version, and verifies only its manifest.
    pub fn open_files(&self, entry: &VersionEntry) -> Result<VersionFiles> {
        VersionFiles::open(self.path_of(entry), entry)
    }

    /// Keeps this machine's other processes from adding or removing versions.
    pub fn lock(&self, timeout: Duration) -> Result<File> {
        lock_file(&self.spec.local_dir.join(LOCK_FILE), timeout)
    }

    pub fn try_lock(&self) -> Result<Option<File>> {
        match self.lock(Duration::ZERO) {
            Ok(lock) => Ok(Some(lock)),
            Err(Error::Unavailable(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A version with its checksums verified, downloaded if it is missing or damaged here.
    pub fn fetch(&self, entry: &VersionEntry) -> Result<Version> {
        match self.open_or_discard(entry) {
            Err(Error::Damaged { .. }) if let Some(store) = &self.shared_store => {
                self.download(store.as_ref(), entry)?;
                self.open_or_discard(entry)
            }
            result => result,
        }
    }

    /// A damaged copy is deleted, so that it is built or downloaded again.
    fn open_or_discard(&self, entry: &VersionEntry) -> Result<Version> {
        let result = self.open_files(entry).and_then(Version::open);
        if let Err(damage @ Error::Damaged { .. }) = &result
            && self.has_local_copy(entry)
        {
            tracing::error!("knowledge {}: {damage}", self.spec.name);
            // Another process may be deleting it too.
            let _ = fs::remove_dir_all(self.path_of(entry));
        }
        result
    }

    /// A file that storage lacks is no error here, since verifying the version reports it.
    fn download(&self, store: &dyn Store, entry: &VersionEntry) -> Result<()> {
        let staging = tempfile::Builder::new()
            .prefix(DOWNLOAD_PREFIX)
            .tempdir_in(self.create()?)
            .at(&self.path)?;
        store.download(&object_key(entry, MANIFEST), &staging.path().join(MANIFEST))?;
        let files = VersionFiles::open(staging.path().to_owned(), entry)?
            .manifest
            .files;
        let label = format!(
            "knowledge {}: downloading the files of version {}",
            self.spec.name,
            entry.id()
        );
        let progress = Progress::items(label, files.len());
        for name in files.keys() {
            if name.contains('/') {
                return Err(Error::Damaged {
                    version: entry.id().to_owned(),
                    cause: format!("it lists the path {name}"),
                });
            }
            store.download(&object_key(entry, name), &staging.path().join(name))?;
            progress.advance(1);
        }
        let folder = self.path_of(entry);
        match fs::rename(staging.path(), &folder) {
            // Another process downloaded it first.
            Err(_) if folder.exists() => Ok(()),
            result => Ok(result.at(folder)?),
        }
    }

    /// Uploads the versions that `head` adds to `before`. It returns the keys of the files that
    /// shared storage held until then, for [`delete_uploads`](Self::delete_uploads).
    pub fn upload_added(&self, before: &Head, head: &Head) -> Result<Vec<String>> {
        let Some(store) = &self.shared_store else {
            return Ok(Vec::new());
        };
        let earlier_uploads = store.list_keys(VERSIONS)?;
        for entry in &head.versions {
            if before
                .versions
                .iter()
                .any(|old| old.checksum == entry.checksum)
            {
                continue;
            }
            let files = self.open_files(entry)?;
            let label = format!(
                "knowledge {}: uploading the files of version {}",
                self.spec.name,
                entry.id()
            );
            let progress = Progress::items(label, files.manifest.files.len());
            for name in files.manifest.files.keys() {
                store.upload(&object_key(entry, name), &files.folder.join(name))?;
                progress.advance(1);
            }
            store.upload(&object_key(entry, MANIFEST), &files.folder.join(MANIFEST))?;
        }
        Ok(earlier_uploads)
    }

    /// Deletes from shared storage those of `keys` that belong to no version of `head`.
    pub fn delete_uploads(&self, keys: &[String], head: &Head) -> Result<()> {
        let Some(store) = &self.shared_store else {
            return Ok(());
        };
        for key in keys {
            let folder = key.split('/').nth(1);
            if !folder.is_some_and(|folder| lists_folder(head, folder)) {
                store.delete(key)?;
            }
        }
        Ok(())
    }

    /// Deletes what interrupted builds and downloads left. The caller must hold the lock.
    pub fn remove_leftovers(&self) -> Result<()> {
        self.remove_leftovers_and(|_| false)
    }

    /// Also deletes every version that `head` does not list. The caller must hold the lock.
    pub fn retain(&self, head: &Head) -> Result<()> {
        self.remove_leftovers_and(|folder| !lists_folder(head, folder))
    }

    fn remove_leftovers_and(&self, is_dropped: impl Fn(&str) -> bool) -> Result<()> {
        for item in self.create()?.read_dir().at(&self.path)?.flatten() {
            let name = item.file_name().to_string_lossy().into_owned();
            let is_unwanted = if name.starts_with('.') {
                name.starts_with(DRAFT_PREFIX) || is_abandoned(&item)
            } else {
                is_dropped(&name)
            };
            if !is_unwanted {
                continue;
            }
            let path = item.path();
            let removal = fs::remove_dir_all(&path);
            // It may be a stray file, or another process may have deleted it.
            if path.is_dir() {
                removal.at(&path)?;
            }
        }
        Ok(())
    }
}

fn is_abandoned(item: &DirEntry) -> bool {
    let modified = item.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MAX_DOWNLOAD_AGE))
}

fn lists_folder(head: &Head, folder: &str) -> bool {
    head.versions
        .iter()
        .any(|entry| entry.folder_name() == folder)
}

fn object_key(entry: &VersionEntry, file_name: &str) -> String {
    format!("{VERSIONS}/{}/{file_name}", entry.folder_name())
}
