use std::fs::File;
use std::io;
use std::path::Path;

use jiff::Timestamp;
use signalbox_inference::Embedder;
use signalbox_search::{HybridWriter, dot};
use tempfile::TempDir;

use super::records::RecordWriter;
use super::{
    CHUNKS, DOCUMENTS, DRAFT_PREFIX, FACETS, Facet, Facets, Incoherent, MANIFEST, Manifest,
    StoredDocument, TEXT_HASHES, checksum, version_id,
};
use crate::chunk::Chunk;
use crate::document::{Digest, digest};
use crate::error::AtPath;
use crate::{Result, Summary, VersionEntry, store};

const LISTED_NOTES: usize = 100;
/// With more types than this, `type` is just another field, and IDF is taken over all documents.
const MOST_TYPES: usize = 64;
/// Below this cosine to the rest of its document, a chunk is about something else.
const OFF_TOPIC: f32 = 0.1;

/// Writes a version into a hidden folder, which takes its name only once it is whole and on the
/// disk.
pub struct Writer<'a> {
    draft: TempDir,
    summary: Summary,
    embedder: &'a Embedder,
    index: HybridWriter,
    chunks: RecordWriter<(u32, Chunk)>,
    documents: RecordWriter<StoredDocument>,
    facets: Facets,
    text_hashes: Vec<Digest>,
    document_hashes: Vec<Digest>,
    manifest: Manifest,
    last_type: Option<Vec<String>>,
}

impl<'a> Writer<'a> {
    /// Starts a version in `shelf`. The summary's id and counts are filled in at the end.
    pub fn create(shelf: &Path, summary: Summary, embedder: &'a Embedder) -> Result<Self> {
        let draft = tempfile::Builder::new()
            .prefix(DRAFT_PREFIX)
            .tempdir_in(shelf)
            .at(shelf)?;
        Ok(Self {
            index: HybridWriter::create(draft.path(), summary.dimensions)?,
            chunks: RecordWriter::create(&draft.path().join(CHUNKS)).at(shelf)?,
            documents: RecordWriter::create(&draft.path().join(DOCUMENTS)).at(shelf)?,
            facets: Facets::default(),
            text_hashes: Vec::new(),
            document_hashes: Vec::new(),
            manifest: Manifest::default(),
            last_type: None,
            draft,
            summary,
            embedder,
        })
    }

    /// Adds a document, with its chunks' vectors laid end to end. Documents of one type must come
    /// together.
    pub fn add(
        &mut self,
        mut document: StoredDocument,
        chunks: Vec<Chunk>,
        vectors: &[f32],
    ) -> Result<()> {
        let (number, first) = (self.documents.count(), self.chunks.count());
        let rows = first..first + chunks.len() as u32;
        if document.metadata.get("type") != self.last_type.as_ref() {
            self.last_type = document.metadata.get("type").cloned();
            self.manifest.groups.extend((first > 0).then_some(first));
        }
        self.facets
            .add(Facet::Document(&document.key), number..number + 1);
        self.facets
            .add(Facet::Owner(document.key.tenant.as_deref()), rows.clone());
        self.facets
            .add(Facet::field("doc_id", &document.key.id), rows.clone());
        for (name, values) in &document.metadata {
            values
                .iter()
                .for_each(|value| self.facets.add(Facet::field(name, value), rows.clone()));
        }
        self.note(&document, &chunks, vectors);
        for ((row, chunk), vector) in rows
            .clone()
            .zip(chunks)
            .zip(vectors.chunks_exact(self.summary.dimensions))
        {
            let text = chunk.indexed_text();
            self.index.add(&text, vector)?;
            self.text_hashes.push(digest(&text));
            self.facets.add(Facet::Chunk(chunk.id), row..row + 1);
            self.chunks.push(&(number, chunk)).at(self.draft.path())?;
        }
        document.rows = rows;
        self.document_hashes.push(document.hash);
        Ok(self.documents.push(&document).at(self.draft.path())?)
    }

    fn note(&mut self, document: &StoredDocument, chunks: &[Chunk], vectors: &[f32]) {
        let notes = &mut self.manifest.notes;
        if chunks.is_empty() && notes.empty.len() < LISTED_NOTES {
            notes.empty.push(document.key.to_string());
        }
        let vectors = vectors.chunks_exact(self.summary.dimensions);
        let mut sum = vec![0.0; self.summary.dimensions];
        vectors.clone().for_each(|vector| {
            sum.iter_mut()
                .zip(vector)
                .for_each(|(sum, value)| *sum += value)
        });
        let (sum_squared, limit) = (dot(&sum, &sum), self.embedder.max_document_tokens());
        for (chunk, vector) in chunks.iter().zip(vectors) {
            let readable = self.embedder.understands(&chunk.text) >= 0.5;
            notes.unreadable_chunks += usize::from(!readable);
            let with_all = dot(vector, &sum);
            let to_the_rest = (with_all - 1.0)
                / (sum_squared - 2.0 * with_all + 1.0)
                    .max(f32::EPSILON)
                    .sqrt();
            let reason = match () {
                _ if is_garbled(&chunk.text) => "it is mostly symbols or broken characters",
                _ if chunk.tokens as usize > limit => {
                    "it cannot be cut to fit the embedder, which misses its end"
                }
                _ if readable && chunks.len() > 2 && to_the_rest < OFF_TOPIC => {
                    "it is unlike the rest of its document"
                }
                _ => continue,
            };
            notes.incoherent_chunks += 1;
            if notes.incoherent.len() < LISTED_NOTES {
                let (chunk_id, source) = (format!("{:016x}", chunk.id), document.source.clone());
                notes.incoherent.push(Incoherent {
                    chunk_id,
                    source,
                    line: chunk.lines[0],
                    reason: reason.to_owned(),
                });
            }
        }
    }

    pub fn finish(mut self) -> Result<VersionEntry> {
        let draft = self.draft.path();
        let summary = Summary {
            id: version_id(&self.summary.settings, &self.document_hashes),
            documents: self.document_hashes.len(),
            chunks: self.text_hashes.len(),
            ..self.summary
        };
        self.manifest.groups.push(self.chunks.count());
        self.manifest.groups.dedup();
        if self.manifest.groups.len() > MOST_TYPES {
            self.manifest.groups.clear();
        }
        self.facets.seal();
        self.chunks
            .finish()
            .and(self.documents.finish())
            .at(draft)?;
        std::fs::write(
            draft.join(FACETS),
            postcard::to_stdvec(&self.facets).at(draft)?,
        )
        .at(draft)?;
        std::fs::write(
            draft.join(TEXT_HASHES),
            postcard::to_stdvec(&self.text_hashes).at(draft)?,
        )
        .at(draft)?;
        self.index.finish()?;

        let seal = seal(draft, self.manifest).at(draft)?;
        let entry = VersionEntry {
            summary,
            seal,
            built_at: Timestamp::now(),
            failures: Vec::new(),
        };
        let folder = draft.with_file_name(entry.folder());
        std::fs::rename(draft, &folder)
            .and_then(|()| File::open(draft.with_file_name("."))?.sync_all())
            .at(folder)?;
        Ok(entry)
    }
}

/// Lists and flushes every file, and returns the manifest's checksum.
fn seal(draft: &Path, mut manifest: Manifest) -> io::Result<String> {
    for file in draft.read_dir()? {
        let file = file?;
        let name = file.file_name().to_string_lossy().into_owned();
        // Tantivy's hidden files serve only its writer.
        if name.starts_with('.') {
            std::fs::remove_file(file.path())?;
        } else {
            File::open(file.path())?.sync_all()?;
            manifest.files.insert(name, checksum(&file.path())?);
        }
    }
    signalbox_files::write_atomically(&draft.join(MANIFEST), store::encode(&manifest).as_slice())?;
    checksum(&draft.join(MANIFEST))
}

fn is_garbled(text: &str) -> bool {
    let (mut visible, mut letters, mut broken) = (0, 0, 0);
    for c in text.chars().filter(|c| !c.is_whitespace()) {
        visible += 1;
        letters += usize::from(c.is_alphanumeric());
        broken += usize::from(c.is_control() || matches!(c, '\u{FFFD}' | '\u{E000}'..='\u{F8FF}'));
    }
    letters * 4 < visible || broken * 20 > visible
}
