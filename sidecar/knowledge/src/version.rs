//! One version's folder. It is written once, and nothing in it is trusted until it has passed its
//! checksum.
//!
//! Chunks are numbered by row, and a document's chunks have consecutive rows. The keyword and
//! vector indexes, which are in the same folder, use the same rows.

mod facets;
mod files;
mod notes;
mod records;
mod writer;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use signalbox_ingest::{Chunk, Digest, DocKey, Metadata, digest, hex};

pub(crate) use self::facets::{Facet, Facets};
use self::files::{CHUNKS, DOCUMENTS, FACETS};
pub(crate) use self::files::{MANIFEST, VersionFiles};
pub use self::notes::{Incoherent, Notes};
use self::records::RecordReader;
pub(crate) use self::writer::{DRAFT_PREFIX, VersionWriter};
use crate::error::Result;
use crate::head::Summary;

/// Raise it when the files, the analysis of terms or the cutting of chunks change. It is part of
/// every version's id.
pub(crate) const FORMAT: u32 = 2;
/// The metadata field by which documents are grouped for IDF.
pub(crate) const TYPE_FIELD: &str = "type";
const ID_DIGITS: usize = 16;

/// The id of the version that holds these documents, in this order.
pub(crate) fn version_id(settings: &str, documents: &[Digest]) -> String {
    hex(&digest(&(settings, documents)))[..ID_DIGITS].to_owned()
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct StoredDocument {
    pub key: DocKey,
    pub source: String,
    pub hash: Digest,
    pub metadata: Metadata,
    pub rows: Range<u32>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredChunk {
    pub document_number: u32,
    pub chunk: Chunk,
}

/// A verified version's documents and chunks. It stays readable after its folder is deleted.
pub(crate) struct Version {
    pub files: VersionFiles,
    pub facets: Facets,
    chunks: RecordReader<StoredChunk>,
    documents: RecordReader<StoredDocument>,
}

impl Version {
    /// Verifies every file first, which also brings it into the page cache.
    pub fn open(files: VersionFiles) -> Result<Self> {
        files.verify_all()?;
        Ok(Self {
            chunks: files.read(CHUNKS, RecordReader::open)?,
            documents: files.read(DOCUMENTS, RecordReader::open)?,
            facets: files.decode(FACETS)?,
            files,
        })
    }

    pub fn summary(&self) -> &Summary {
        &self.files.entry.summary
    }

    pub fn chunk(&self, row: u32) -> Result<StoredChunk> {
        self.chunks
            .get(row)
            .map_err(|error| self.files.damaged(CHUNKS, error))
    }

    pub fn document(&self, number: u32) -> Result<StoredDocument> {
        self.documents
            .get(number)
            .map_err(|error| self.files.damaged(DOCUMENTS, error))
    }

    pub fn documents(&self) -> impl Iterator<Item = Result<StoredDocument>> {
        (0..self.summary().documents as u32).map(|number| self.document(number))
    }

    pub fn contains(&self, key: &DocKey) -> bool {
        self.facets.rows(Facet::Document(key)).next().is_some()
    }
}
