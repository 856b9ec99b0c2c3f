//! Chunks and embeds a corpus, and writes it as a version.

use signalbox_inference::in_parallel;
use signalbox_ingest::{Chunk, Chunker};
use signalbox_runtime::Progress;

use super::corpus::{Corpus, HashedDocument};
use super::vector_cache::VectorCache;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::head::{Head, Summary, VersionEntry};
use crate::metrics;
use crate::models::Models;
use crate::version::{StoredDocument, VersionWriter};

const DOCUMENTS_PER_BATCH: usize = 1024;
/// How many chunks are embedded between two steps of the progress bar. It keeps sixteen cores busy.
const CHUNKS_PER_STEP: usize = 256;

/// A version that is on the disk, but not yet in the head.
pub struct Indexed {
    pub entry: VersionEntry,
    /// How many chunks had no vector to reuse.
    pub embedded_chunks: usize,
}

struct ChunkedDocument {
    stored: StoredDocument,
    chunks: Vec<Chunk>,
}

pub struct Indexer<'a> {
    catalog: &'a Catalog,
    models: &'a Models,
    embedded_chunks: usize,
}

impl<'a> Indexer<'a> {
    pub fn new(catalog: &'a Catalog) -> Result<Self> {
        Ok(Self {
            catalog,
            models: catalog.models.get()?,
            embedded_chunks: 0,
        })
    }

    /// Writes the corpus's version, reusing vectors from the versions in `head`.
    pub fn index(mut self, corpus: Corpus, head: &Head) -> Result<Indexed> {
        let versions_dir = &self.catalog.versions_dir;
        let summary = Summary {
            source_documents: corpus.source_documents,
            ..self.models.summary_template.clone()
        };
        let mut writer =
            VersionWriter::create(versions_dir.create()?, summary, &self.models.embedder)?;
        let cache = VectorCache::load(versions_dir, head, self.models.embedder.fingerprint());
        let documents = self.chunk(corpus.documents)?;

        let chunk_count = documents.iter().map(|document| document.chunks.len()).sum();
        let progress = Progress::items(self.label("embedding chunks"), chunk_count);
        for batch in into_batches(documents) {
            let mut vectors = self.vectors(&batch, &cache, &progress)?.into_iter();
            for ChunkedDocument { stored, chunks } in batch {
                let own_vectors: Vec<_> = vectors.by_ref().take(chunks.len()).collect();
                writer.add(stored, chunks, &own_vectors.concat())?;
            }
        }
        drop(progress);

        let _progress = Progress::spinner(self.label("building the indexes"));
        Ok(Indexed {
            entry: writer.finish()?,
            embedded_chunks: self.embedded_chunks,
        })
    }

    fn label(&self, step: &str) -> String {
        format!("knowledge {}: {step}", self.catalog.spec.name)
    }

    /// Works in batches, so that a document's text is never held both whole and in chunks for long.
    fn chunk(&self, documents: Vec<HashedDocument>) -> Result<Vec<ChunkedDocument>> {
        let embedder = &self.models.embedder;
        let chunker = Chunker {
            max_tokens: self.models.chunk_tokens,
            count_tokens: &|text| embedder.count_tokens(text),
        };
        let progress = Progress::items(self.label("splitting documents"), documents.len());
        let mut chunked = Vec::with_capacity(documents.len());
        for batch in into_batches(documents) {
            let chunks = in_parallel(&batch, |hashed| {
                let chunks = chunker.chunk(&hashed.key, &hashed.document);
                progress.advance(1);
                Ok::<_, Error>(chunks)
            })?;
            for (hashed, chunks) in batch.into_iter().zip(chunks) {
                let stored = StoredDocument {
                    key: hashed.key,
                    source: hashed.document.source,
                    hash: hashed.hash,
                    metadata: hashed.document.metadata,
                    rows: 0..0,
                };
                chunked.push(ChunkedDocument { stored, chunks });
            }
        }
        Ok(chunked)
    }

    /// The vector of each chunk in the batch, in order. It embeds only what the cache lacks.
    fn vectors(
        &mut self,
        batch: &[ChunkedDocument],
        cache: &VectorCache,
        progress: &Progress,
    ) -> Result<Vec<Vec<f32>>> {
        let mut cached = Vec::new();
        let mut missing = Vec::new();
        for chunk in batch.iter().flat_map(|document| &document.chunks) {
            let text = chunk.indexed_text();
            let vector = cache.get(&text);
            if vector.is_none() {
                missing.push(text);
            }
            cached.push(vector);
        }
        progress.advance(cached.len() - missing.len());
        let mut embedded = self.embed(&missing, progress)?.into_iter();
        let vectors = cached
            .into_iter()
            .filter_map(|vector| vector.or_else(|| embedded.next()));
        Ok(vectors.collect())
    }

    fn embed(&mut self, texts: &[String], progress: &Progress) -> Result<Vec<Vec<f32>>> {
        let mut vectors = Vec::with_capacity(texts.len());
        for step in texts.chunks(CHUNKS_PER_STEP) {
            let step: Vec<&str> = step.iter().map(String::as_str).collect();
            vectors.extend(self.models.embedder.embed_documents(&step)?);
            progress.advance(step.len());
        }
        self.embedded_chunks += texts.len();
        metrics::EMBEDDED_CHUNKS
            .with_label_values(&[&self.catalog.spec.name])
            .inc_by(texts.len() as u64);
        Ok(vectors)
    }
}

fn into_batches<T>(documents: Vec<T>) -> impl Iterator<Item = Vec<T>> {
    let mut documents = documents.into_iter();
    std::iter::from_fn(move || {
        let batch: Vec<T> = documents.by_ref().take(DOCUMENTS_PER_BATCH).collect();
        (!batch.is_empty()).then_some(batch)
    })
}
