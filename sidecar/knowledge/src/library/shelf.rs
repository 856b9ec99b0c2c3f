//! The versions' folders on this machine, and their copies in shared storage.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use super::Library;
use crate::error::AtPath;
use crate::store::{Lease, lock_file};
use crate::version::{DRAFT_PREFIX, MANIFEST, Sealed, Version};
use crate::{Error, Head, Result, VersionEntry};
use signalbox_runtime::Progress;

const VERSIONS: &str = "versions";
/// A download that is older than this was interrupted.
const LONGEST_DOWNLOAD: Duration = Duration::from_secs(3600);

/// The right to add and remove versions.
pub(super) struct Turn {
    _lease: Option<Lease>,
    _lock: File,
}

impl Library {
    pub(super) fn shelf(&self) -> Result<PathBuf> {
        let shelf = self.home.join(VERSIONS);
        std::fs::create_dir_all(&shelf).at(&shelf)?;
        Ok(shelf)
    }

    pub(super) fn folder(&self, entry: &VersionEntry) -> PathBuf {
        self.home.join(VERSIONS).join(entry.folder())
    }

    fn lock(&self, patience: Duration) -> Result<File> {
        lock_file(&self.home.join("build.lock"), patience)
    }

    pub(super) fn turn(&self, patience: Duration) -> Result<Turn> {
        let _lock = self.lock(patience)?;
        Ok(Turn {
            _lease: self
                .is_shared()
                .then(|| Lease::take(self.store.clone(), patience))
                .transpose()?,
            _lock,
        })
    }

    /// A version with its checksums verified, downloaded if need be. A damaged copy is set aside to
    /// be made again.
    pub(crate) fn fetch(&self, entry: &VersionEntry) -> Result<Version> {
        let folder = self.folder(entry);
        let open = || match Sealed::open(folder.clone(), entry).and_then(Sealed::verified) {
            Err(damage @ Error::Damaged { .. }) if folder.exists() => {
                tracing::error!("knowledge {}: {damage}", self.name());
                let _gone_already = std::fs::remove_dir_all(&folder);
                Err(damage)
            }
            outcome => outcome,
        };
        match open() {
            Err(Error::Damaged { .. }) if self.is_shared() => {
                self.download(entry).and_then(|()| open())
            }
            outcome => outcome,
        }
    }

    fn download(&self, entry: &VersionEntry) -> Result<()> {
        let (shelf, folder) = (self.shelf()?, self.folder(entry));
        let arriving = tempfile::Builder::new()
            .prefix(".download-")
            .tempdir_in(&shelf)
            .at(&shelf)?;
        // A file that storage lacks is reported by the checks that follow.
        let download = |name: &str| {
            self.store
                .download(&object_key(entry, name), &arriving.path().join(name))
        };
        download(MANIFEST)?;
        let files = Sealed::open(arriving.path().to_owned(), entry)?
            .manifest
            .files;
        let label = format!(
            "knowledge {}: downloading the files of version {}",
            self.name(),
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
            download(name)?;
            progress.advance(1);
        }
        match std::fs::rename(arriving.path(), &folder) {
            Err(_) if folder.exists() => Ok(()),
            renamed => Ok(renamed.at(folder)?),
        }
    }

    /// Changes the head in a way that may add or drop versions: new ones are uploaded first, and
    /// dropped ones are deleted after.
    pub(super) fn publish<T>(
        &self,
        _: &Turn,
        mut change: impl FnMut(&mut Head) -> Result<T>,
    ) -> Result<(Head, T)> {
        self.sweep(None)?;
        let (head, (outcome, stored)) = self.update(|head| {
            let before = head.clone();
            let outcome = change(head)?;
            if !self.is_shared() || *head == before {
                return Ok((outcome, Vec::new()));
            }
            // Whoever uploaded one of these read the head before this swap, and so cannot publish
            // it after.
            let stored = self.store.list(VERSIONS)?;
            for entry in head
                .versions
                .iter()
                .filter(|new| before.versions.iter().all(|old| old.seal != new.seal))
            {
                let sealed = Sealed::open(self.folder(entry), entry)?;
                for name in sealed
                    .manifest
                    .files
                    .keys()
                    .map(String::as_str)
                    .chain([MANIFEST])
                {
                    self.store
                        .upload(&object_key(entry, name), &sealed.folder.join(name))?;
                }
            }
            Ok((outcome, stored))
        })?;
        let kept = folders(&head);
        for (key, _) in stored.iter().filter(|(key, _)| {
            key.split('/')
                .nth(1)
                .is_none_or(|folder| !kept.contains(folder))
        }) {
            self.store.delete(key)?;
        }
        self.sweep(Some(&kept))?;
        Ok((head, outcome))
    }

    /// Deletes this machine's copies of versions that others have dropped. A build in progress does
    /// that itself.
    pub(crate) fn tidy(&self) -> Result<()> {
        match self.lock(Duration::ZERO) {
            Ok(_lock) => self.sweep(Some(&folders(&self.head()?))),
            Err(Error::Unavailable(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Deletes what interrupted builds left and, given the `kept` folders, every other version. It
    /// needs the lock.
    fn sweep(&self, kept: Option<&HashSet<String>>) -> Result<()> {
        let shelf = self.shelf()?;
        for item in shelf.read_dir().at(&shelf)?.flatten() {
            let name = item.file_name().to_string_lossy().into_owned();
            let age = || {
                item.metadata()
                    .and_then(|facts| facts.modified())
                    .ok()
                    .and_then(|time| time.elapsed().ok())
            };
            let unwanted = match name.starts_with('.') {
                true => name.starts_with(DRAFT_PREFIX) || age() > Some(LONGEST_DOWNLOAD),
                false => kept.is_some_and(|kept| !kept.contains(&name)),
            };
            if unwanted
                && let Err(error) = std::fs::remove_dir_all(item.path())
                && item.path().is_dir()
            {
                return Ok(Err(error).at(item.path())?);
            }
        }
        Ok(())
    }
}

fn folders(head: &Head) -> HashSet<String> {
    head.versions.iter().map(VersionEntry::folder).collect()
}

fn object_key(entry: &VersionEntry, name: &str) -> String {
    format!("{VERSIONS}/{}/{name}", entry.folder())
}
