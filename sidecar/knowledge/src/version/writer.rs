//! Writes a version into a hidden folder, which takes its name only once it is whole and on the
//! disk.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;
use signalbox_inference::Embedder;
use signalbox_ingest::{Chunk, Digest, digest};
use signalbox_search::HybridWriter;
use tempfile::TempDir;

use super::facets::{DOC_ID_FIELD, Facet, Facets};
use super::files::{CHUNKS, DOCUMENTS, FACETS, Manifest, TEXT_HASHES};
use super::notes::Notes;
use super::records::RecordWriter;
use super::{StoredChunk, StoredDocument, TYPE_FIELD, version_id};
use crate::error::{AtPath, Result};
use crate::head::{Summary, VersionEntry};

/// How the name of an unfinished version's folder starts.
pub const DRAFT_PREFIX: &str = ".draft-";
/// With more types than this, `type` is just another field, and IDF is taken over all documents.
const MAX_TYPES: usize = 64;

pub struct VersionWriter<'a> {
    draft: TempDir,
    summary: Summary,
    embedder: &'a Embedder,
    index: HybridWriter,
    chunks: RecordWriter<StoredChunk>,
    documents: RecordWriter<StoredDocument>,
    facets: Facets,
    text_hashes: Vec<Digest>,
    document_hashes: Vec<Digest>,
    types: TypeGroups,
    notes: Notes,
}

impl<'a> VersionWriter<'a> {
    /// Starts a version in `parent`. The summary's id and counts are filled in at the end.
    pub fn create(parent: &Path, summary: Summary, embedder: &'a Embedder) -> Result<Self> {
        let draft = tempfile::Builder::new()
            .prefix(DRAFT_PREFIX)
            .tempdir_in(parent)
            .at(parent)?;
        Ok(Self {
            index: HybridWriter::create(draft.path(), summary.dimensions)?,
            chunks: RecordWriter::create(&draft.path().join(CHUNKS)).at(parent)?,
            documents: RecordWriter::create(&draft.path().join(DOCUMENTS)).at(parent)?,
            facets: Facets::default(),
            text_hashes: Vec::new(),
            document_hashes: Vec::new(),
            types: TypeGroups::default(),
            notes: Notes::default(),
            draft,
            summary,
            embedder,
        })
    }

    /// Adds a document, with its chunks' vectors laid end to end, and sets its rows. Documents of
    /// one type must come together.
    pub fn add(
        &mut self,
        mut document: StoredDocument,
        chunks: Vec<Chunk>,
        vectors: &[f32],
    ) -> Result<()> {
        let document_number = self.documents.count();
        let first_row = self.chunks.count();
        document.rows = first_row..first_row + chunks.len() as u32;
        self.types.add(document.metadata.get(TYPE_FIELD), first_row);
        self.add_facets(&document, document_number);
        self.notes.examine(
            &document.key,
            &document.source,
            &chunks,
            vectors,
            self.embedder,
        );
        let vectors = vectors.chunks_exact(self.summary.dimensions);
        for (chunk, vector) in chunks.into_iter().zip(vectors) {
            self.add_chunk(
                StoredChunk {
                    document_number,
                    chunk,
                },
                vector,
            )?;
        }
        self.document_hashes.push(document.hash);
        Ok(self.documents.push(&document).at(self.draft.path())?)
    }

    fn add_facets(&mut self, document: &StoredDocument, number: u32) {
        let StoredDocument { key, rows, .. } = document;
        self.facets.add(Facet::Document(key), only(number));
        self.facets
            .add(Facet::Owner(key.tenant.as_deref()), rows.clone());
        self.facets
            .add(Facet::field(DOC_ID_FIELD, &key.id), rows.clone());
        for (name, values) in &document.metadata {
            for value in values {
                self.facets.add(Facet::field(name, value), rows.clone());
            }
        }
    }

    fn add_chunk(&mut self, stored: StoredChunk, vector: &[f32]) -> Result<()> {
        let row = self.chunks.count();
        let text = stored.chunk.indexed_text();
        self.index.add(&text, vector)?;
        self.text_hashes.push(digest(&text));
        self.facets.add(Facet::Chunk(stored.chunk.id), only(row));
        Ok(self.chunks.push(&stored).at(self.draft.path())?)
    }

    pub fn finish(mut self) -> Result<VersionEntry> {
        let draft = self.draft.path();
        let summary = Summary {
            id: version_id(&self.summary.settings, &self.document_hashes),
            documents: self.document_hashes.len(),
            chunks: self.text_hashes.len(),
            ..self.summary
        };
        let manifest = Manifest {
            groups: self.types.finish(self.chunks.count()),
            notes: self.notes,
            ..Manifest::default()
        };
        self.facets.finish();
        self.chunks.finish().at(draft)?;
        self.documents.finish().at(draft)?;
        write_postcard(&draft.join(FACETS), &self.facets).at(draft)?;
        write_postcard(&draft.join(TEXT_HASHES), &self.text_hashes).at(draft)?;
        self.index.finish()?;

        let entry = VersionEntry {
            summary,
            checksum: manifest.write(draft).at(draft)?,
            built_at: Timestamp::now(),
            failures: Vec::new(),
        };
        let folder = draft.with_file_name(entry.folder_name());
        rename_durably(draft, &folder).at(&folder)?;
        Ok(entry)
    }
}

/// Finds the rows at which each type's documents end.
#[derive(Default)]
struct TypeGroups {
    current_type: Option<Vec<String>>,
    ends: Vec<u32>,
}

impl TypeGroups {
    fn add(&mut self, document_type: Option<&Vec<String>>, first_row: u32) {
        if document_type != self.current_type.as_ref() {
            self.current_type = document_type.cloned();
            if first_row > 0 {
                self.ends.push(first_row);
            }
        }
    }

    fn finish(mut self, row_count: u32) -> Vec<u32> {
        self.ends.push(row_count);
        // A type whose documents have no chunks makes no group.
        self.ends.dedup();
        if self.ends.len() > MAX_TYPES {
            self.ends.clear();
        }
        self.ends
    }
}

fn only(number: u32) -> Range<u32> {
    number..number + 1
}

fn write_postcard(path: &Path, value: &impl Serialize) -> io::Result<()> {
    fs::write(path, postcard::to_stdvec(value).map_err(io::Error::other)?)
}

/// A rename is on the disk only once the parent folder is.
fn rename_durably(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    File::open(to.with_file_name("."))?.sync_all()
}
