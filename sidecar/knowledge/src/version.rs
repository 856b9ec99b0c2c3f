//! One version's folder. It is written once, and nothing in it is trusted until it has passed its
//! checksum.

mod facets;
mod records;
mod writer;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use signalbox_inference::in_parallel;
use signalbox_search::{HybridIndex, Vectors};

pub(crate) use self::facets::{Facet, Facets};
use self::records::Records;
pub(crate) use self::writer::Writer;
use crate::chunk::Chunk;
use crate::document::{Digest, digest, hex};
use crate::{DocKey, Error, Metadata, Result, VersionEntry, store};

/// Raise it when the files, the analysis of terms or the cutting of chunks change. It is part of
/// every version's id.
pub(crate) const FORMAT: u32 = 2;
pub(crate) const MANIFEST: &str = "manifest.json";
pub(crate) const DRAFT_PREFIX: &str = ".draft-";
const CHUNKS: &str = "chunks.bin";
const DOCUMENTS: &str = "documents.bin";
const FACETS: &str = "facets.bin";
/// The hash of the text behind each row's vector.
const TEXT_HASHES: &str = "texts.bin";

/// The id of the version that holds these documents, in this order.
pub(crate) fn version_id(settings: &str, documents: &[Digest]) -> String {
    hex(&digest(&(settings, documents)))[..16].to_owned()
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct StoredDocument {
    pub key: DocKey,
    pub source: String,
    pub hash: Digest,
    pub metadata: Metadata,
    pub rows: Range<u32>,
}

/// A chunk that is unlikely to help anyone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Incoherent {
    /// The chunk.
    pub chunk_id: String,
    /// Its file.
    pub source: String,
    /// Its first line there.
    pub line: u32,
    /// What is wrong with it.
    pub reason: String,
}

/// What a build noticed. None of it stops a version from serving. Each list keeps its first hundred
/// entries.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Notes {
    /// How many chunks look incoherent.
    pub incoherent_chunks: usize,
    /// The first of them.
    pub incoherent: Vec<Incoherent>,
    /// Documents that hold no text.
    pub empty: Vec<String>,
    /// How many chunks are in a script that the embedder does not read.
    pub unreadable_chunks: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Where each type's rows end.
    pub groups: Vec<u32>,
    pub notes: Notes,
    /// Each other file's checksum.
    pub files: BTreeMap<String, String>,
}

fn checksum(path: &Path) -> io::Result<String> {
    let file = BufReader::with_capacity(1 << 20, File::open(path)?);
    Ok(blake3::Hasher::new()
        .update_reader(file)?
        .finalize()
        .to_hex()[..32]
        .to_owned())
}

/// A version's folder, whose manifest matches the head's seal.
pub(crate) struct Sealed {
    pub entry: VersionEntry,
    pub folder: PathBuf,
    pub manifest: Manifest,
}

impl Sealed {
    pub fn open(folder: PathBuf, entry: &VersionEntry) -> Result<Self> {
        let mut sealed = Self {
            entry: entry.clone(),
            folder,
            manifest: Manifest::default(),
        };
        sealed.verify(MANIFEST, &entry.seal)?;
        sealed.manifest = store::decode(
            MANIFEST,
            &sealed.read(MANIFEST, |path| std::fs::read(path))?,
        )?;
        Ok(sealed)
    }

    fn damaged(&self, name: &str, cause: impl std::fmt::Display) -> Error {
        Error::Damaged {
            version: self.entry.id().to_owned(),
            cause: format!("{name}: {cause}"),
        }
    }

    /// Only a missing file is damage. Running out of descriptors, say, must not cost a good version
    /// its place.
    fn read<T>(&self, name: &str, read: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        let path = self.folder.join(name);
        read(&path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => self.damaged(name, "it is missing"),
            _ => signalbox_files::FileError::new(path, error).into(),
        })
    }

    fn verify(&self, name: &str, expected: &str) -> Result<()> {
        let matches = self.read(name, checksum)? == expected;
        matches.ok_or_else(|| self.damaged(name, "its checksum is wrong"))
    }

    fn decode<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.read(name, |path| {
            postcard::from_bytes(&std::fs::read(path)?).map_err(io::Error::other)
        })
    }

    /// Checks every file, which also brings it into the page cache.
    pub fn verified(self) -> Result<Version> {
        let files: Vec<_> = self.manifest.files.iter().collect();
        in_parallel(&files, |(name, expected)| self.verify(name, expected))?;
        Ok(Version {
            chunks: self.read(CHUNKS, Records::open)?,
            documents: self.read(DOCUMENTS, Records::open)?,
            facets: self.decode(FACETS)?,
            sealed: self,
        })
    }

    /// The vectors, with the hash of each one's text, for another build to reuse.
    pub fn embeddings(&self) -> Result<(Vec<Digest>, Vectors)> {
        let needed = self
            .manifest
            .files
            .iter()
            .filter(|(name, _)| *name == TEXT_HASHES || name.ends_with(".i16"));
        needed
            .into_iter()
            .try_for_each(|(name, expected)| self.verify(name, expected))?;
        Ok((
            self.decode(TEXT_HASHES)?,
            HybridIndex::stored_vectors(&self.folder, self.entry.summary.dimensions)?,
        ))
    }
}

/// A verified version's documents and chunks. It stays readable after its folder is deleted.
pub(crate) struct Version {
    pub sealed: Sealed,
    pub facets: Facets,
    /// Each chunk with its document's number.
    chunks: Records<(u32, Chunk)>,
    documents: Records<StoredDocument>,
}

impl Version {
    pub fn chunk(&self, row: u32) -> Result<(u32, Chunk)> {
        self.chunks
            .get(row)
            .map_err(|error| self.sealed.damaged(CHUNKS, error))
    }

    pub fn document(&self, number: u32) -> Result<StoredDocument> {
        self.documents
            .get(number)
            .map_err(|error| self.sealed.damaged(DOCUMENTS, error))
    }

    pub fn documents(&self) -> impl Iterator<Item = Result<StoredDocument>> {
        (0..self.sealed.entry.summary.documents as u32).map(|number| self.document(number))
    }

    pub fn holds(&self, key: &DocKey) -> bool {
        self.facets.rows(Facet::Document(key)).next().is_some()
    }
}
