//! A version's files and their checksums.
//!
//! The head holds the checksum of the manifest, which holds the checksum of every other file.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use signalbox_files::{FileError, write_atomically};
use signalbox_inference::in_parallel;
use signalbox_ingest::Digest;
use signalbox_search::{HybridIndex, Vectors};

use super::notes::Notes;
use crate::error::{Error, Result};
use crate::head::VersionEntry;
use crate::store;

pub const MANIFEST: &str = "manifest.json";
pub const CHUNKS: &str = "chunks.bin";
pub const DOCUMENTS: &str = "documents.bin";
pub const FACETS: &str = "facets.bin";
/// The hash of the text behind each row's vector.
pub const TEXT_HASHES: &str = "texts.bin";
const VECTORS_SUFFIX: &str = ".i16";

const CHECKSUM_DIGITS: usize = 32;
const READ_BUFFER_BYTES: usize = 1 << 20;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// Where each type's rows end.
    pub groups: Vec<u32>,
    pub notes: Notes,
    /// Each other file's checksum.
    pub files: BTreeMap<String, String>,
}

impl Manifest {
    /// Flushes and lists every file in `folder`, writes the manifest there, and returns its
    /// checksum.
    pub fn write(mut self, folder: &Path) -> io::Result<String> {
        for file in folder.read_dir()? {
            let file = file?;
            let path = file.path();
            let name = file.file_name().to_string_lossy().into_owned();
            // Tantivy's hidden files serve only its writer.
            if name.starts_with('.') {
                fs::remove_file(path)?;
            } else {
                File::open(&path)?.sync_all()?;
                self.files.insert(name, checksum(&path)?);
            }
        }
        let path = folder.join(MANIFEST);
        write_atomically(&path, store::encode(&self).as_slice())?;
        checksum(&path)
    }
}

/// A version's folder, whose manifest has been verified.
pub struct VersionFiles {
    pub entry: VersionEntry,
    pub folder: PathBuf,
    pub manifest: Manifest,
}

impl VersionFiles {
    pub fn open(folder: PathBuf, entry: &VersionEntry) -> Result<Self> {
        let mut files = Self {
            entry: entry.clone(),
            folder,
            manifest: Manifest::default(),
        };
        files.verify(MANIFEST, &entry.checksum)?;
        let bytes = files.read(MANIFEST, |path| fs::read(path))?;
        files.manifest = store::decode(MANIFEST, &bytes)?;
        Ok(files)
    }

    /// The hash of each row's text, and the rows' vectors. Only their files are verified.
    pub fn embeddings(&self) -> Result<(Vec<Digest>, Vectors)> {
        for (name, expected) in &self.manifest.files {
            if name == TEXT_HASHES || name.ends_with(VECTORS_SUFFIX) {
                self.verify(name, expected)?;
            }
        }
        Ok((self.decode(TEXT_HASHES)?, self.vectors()?))
    }

    /// The rows' vectors, whose file the caller must have verified.
    pub fn vectors(&self) -> Result<Vectors> {
        Ok(HybridIndex::stored_vectors(
            &self.folder,
            self.entry.summary.dimensions,
        )?)
    }

    pub(super) fn verify_all(&self) -> Result<()> {
        let files: Vec<_> = self.manifest.files.iter().collect();
        in_parallel(&files, |(name, expected)| self.verify(name, expected))?;
        Ok(())
    }

    fn verify(&self, name: &str, expected: &str) -> Result<()> {
        if self.read(name, checksum)? != expected {
            return Err(self.damaged(name, "its checksum is wrong"));
        }
        Ok(())
    }

    /// Only a missing file is damage. Running out of descriptors, say, must not cost a good version
    /// its place.
    pub(super) fn read<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T> {
        let path = self.folder.join(name);
        read(&path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => self.damaged(name, "it is missing"),
            _ => FileError::new(path, error).into(),
        })
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.read(name, |path| {
            postcard::from_bytes(&fs::read(path)?).map_err(io::Error::other)
        })
    }

    pub(super) fn damaged(&self, name: &str, cause: impl Display) -> Error {
        Error::Damaged {
            version: self.entry.id().to_owned(),
            cause: format!("{name}: {cause}"),
        }
    }
}

fn checksum(path: &Path) -> io::Result<String> {
    let file = BufReader::with_capacity(READ_BUFFER_BYTES, File::open(path)?);
    let hash = blake3::Hasher::new().update_reader(file)?.finalize();
    Ok(hash.to_hex()[..CHECKSUM_DIGITS].to_owned())
}
