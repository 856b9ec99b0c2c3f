//! Makes the version that the sources now give, checks it and publishes it.

use std::collections::HashMap;
use std::time::Duration;

use serde::Serialize;
use signalbox_inference::in_parallel;
use signalbox_runtime::Progress;
use signalbox_search::Vectors;

use super::Library;
use super::corpus::Corpus;
use super::erase::ERASURES;
use crate::chunk::{Chunk, Chunker};
use crate::document::{Digest, Document, digest};
use crate::engine::Engine;
use crate::store::{Folder, Store, decode, encode};
use crate::version::{Sealed, StoredDocument, Writer};
use crate::{DocKey, Error, Head, Notes, Result, Summary, VersionEntry, metrics};

/// What the inputs gave when they were last read, so that a restart need not read them again.
const LAST_READ: &str = "last-read.json";
const DOCUMENTS_PER_BATCH: usize = 1024;
/// How many chunks are embedded between two steps of the progress bar. It keeps sixteen cores busy.
const CHUNKS_PER_STEP: usize = 256;
/// How long a command waits for another build of the same knowledge base.
pub(crate) const PATIENCE: Duration = Duration::from_secs(3600);

/// What a build did.
#[derive(Debug, Clone, Serialize)]
pub struct Built {
    /// The version that the sources give.
    #[serde(flatten)]
    pub version: VersionEntry,
    /// Whether it serves. It does not if it failed a check or a rollback holds.
    pub serving: bool,
    /// How many chunks were embedded. The others' vectors were reused.
    pub embedded: usize,
    /// Files in the sources that are not documents.
    pub ignored: Vec<String>,
    /// Documents in the sources that were deleted over HTTP.
    pub hidden: Vec<DocKey>,
    /// What the build noticed in the documents.
    pub notes: Notes,
}

impl Built {
    /// An error if the version failed a check.
    pub fn accepted(&self) -> Result<()> {
        self.version.accepted()
    }
}

impl Library {
    /// Reads the sources, builds their version unless it is kept already, checks it, and promotes
    /// it if it passes.
    pub fn build(&self) -> Result<Built> {
        self.build_within(PATIENCE)
    }

    /// Builds only if an input has changed, which it tells without reading any. A rejected version
    /// is an error, and with `recheck` it is checked again first.
    pub(crate) fn sync(&self, recheck: bool, patience: Duration) -> Result<()> {
        let (stamp, head) = (self.inputs()?.stamp, self.head()?);
        let last_read = Folder(self.home.clone()).get(LAST_READ)?;
        let last_read =
            last_read.and_then(|(bytes, _)| decode::<(String, String)>(LAST_READ, &bytes).ok());
        let unchanged =
            last_read.filter(|(known, id)| *known == stamp && head.latest.as_ref() == Some(id));
        let entry = unchanged
            .and_then(|(_, id)| head.entry(&id))
            .filter(|entry| self.folder(entry).exists());
        match entry {
            Some(entry)
                if self.store.list(ERASURES)?.is_empty()
                    && (entry.failures.is_empty() || !recheck) =>
            {
                entry.accepted()
            }
            _ => self.build_within(patience)?.accepted(),
        }
    }

    fn build_within(&self, patience: Duration) -> Result<Built> {
        if self.config.only_follows() {
            return Err(Error::Invalid(format!(
                "`{}` has `follow: true` here, so it builds nothing",
                self.name()
            )));
        }
        let turn = self.turn(patience)?;
        self.purge(&turn)?;
        let (_, (built, stamp)) = self
            .publish(&turn, |head| self.build_on(head))
            .inspect_err(|_| self.count("failed"))?;
        Folder(self.home.clone())
            .put(LAST_READ.to_owned(), encode(&(stamp, built.version.id())))?;
        Ok(built)
    }

    fn count(&self, outcome: &str) {
        metrics::BUILDS
            .with_label_values(&[self.name(), outcome])
            .inc();
    }

    /// The inputs are read after the head, so a version that wins the swap holds every write that
    /// any other did.
    fn build_on(&self, head: &mut Head) -> Result<(Built, String)> {
        let inputs = self.inputs()?;
        let mut corpus = self.corpus(&inputs)?;
        let hidden = std::mem::take(&mut corpus.hidden);
        let kept = match head.entry(&corpus.id).map(|entry| self.load(entry)) {
            Some(Err(Error::Damaged { .. })) | None => None,
            Some(loaded) => Some(loaded?),
        };
        let (is_new, source_documents) = (kept.is_none(), corpus.source_documents);
        let (mut snapshot, embedded) = match kept {
            Some(snapshot) => (snapshot, 0),
            None => self
                .write(corpus, head)
                .and_then(|(entry, embedded)| Ok((self.load(&entry)?, embedded)))?,
        };
        let summary = &mut snapshot.version.sealed.entry.summary;
        (summary.sources, summary.source_documents) =
            (self.engine()?.recipe.sources.clone(), source_documents);
        let mut entry = snapshot.version.sealed.entry.clone();
        // What serves already has passed, or was promoted by hand.
        if head.current.as_deref() != Some(entry.id()) {
            let serving = head.serving_order().next().map(|serving| &serving.summary);
            let _progress =
                Progress::spinner(format!("knowledge {}: running its checks", self.name()));
            entry.failures = self.config.checks.failures(&snapshot, serving)?;
        }
        if is_new {
            self.count(if entry.failures.is_empty() {
                "built"
            } else {
                "rejected"
            });
        }
        head.record(entry.clone(), self.config.keep);
        let (serving, notes) = (
            head.current.as_deref() == Some(entry.id()),
            snapshot.notes().clone(),
        );
        Ok((
            Built {
                version: entry,
                serving,
                embedded,
                ignored: inputs.listing.ignored,
                hidden,
                notes,
            },
            inputs.stamp,
        ))
    }

    /// Writes a version, and says how many chunks it had to embed.
    fn write(&self, corpus: Corpus, head: &Head) -> Result<(VersionEntry, usize)> {
        let Engine {
            embedder, recipe, ..
        } = &**self.engine()?;
        let summary = Summary {
            source_documents: corpus.source_documents,
            ..recipe.clone()
        };
        let mut writer = Writer::create(&self.shelf()?, summary, embedder)?;
        let reusable = self.reusable(head, recipe);
        let documents = self.chunk_all(corpus.documents)?;

        let chunk_count = documents.iter().map(|document| document.chunks.len()).sum();
        let progress = Progress::items(
            format!("knowledge {}: embedding chunks", self.name()),
            chunk_count,
        );
        let mut embedded = 0;
        for batch in batches(documents) {
            let chunks = batch.iter().flat_map(|document| &document.chunks);
            let texts: Vec<String> = chunks.map(Chunk::indexed_text).collect();
            let known: Vec<_> = texts.iter().map(|text| reusable.vector(text)).collect();
            let new: Vec<&str> = texts
                .iter()
                .zip(&known)
                .filter(|(_, known)| known.is_none())
                .map(|(text, _)| &**text)
                .collect();
            progress.advance(texts.len() - new.len());
            let mut fresh = self.embed(&new, &progress)?.into_iter();
            embedded += new.len();
            let mut vectors = known
                .into_iter()
                .filter_map(|known| known.or_else(|| fresh.next()));
            for ChunkedDocument { stored, chunks } in batch {
                let vectors = vectors
                    .by_ref()
                    .take(chunks.len())
                    .collect::<Vec<_>>()
                    .concat();
                writer.add(stored, chunks, &vectors)?;
            }
        }
        drop(progress);

        let _progress =
            Progress::spinner(format!("knowledge {}: building the indexes", self.name()));
        Ok((writer.finish()?, embedded))
    }

    /// Works in batches, so that a document's text is never held both whole and in chunks for long.
    fn chunk_all(
        &self,
        documents: Vec<(DocKey, Digest, Document)>,
    ) -> Result<Vec<ChunkedDocument>> {
        let Engine {
            embedder,
            chunk_tokens,
            ..
        } = &**self.engine()?;
        let chunker = Chunker {
            max_tokens: *chunk_tokens,
            count: &|text| embedder.count_tokens(text),
        };
        let progress = Progress::items(
            format!("knowledge {}: splitting documents", self.name()),
            documents.len(),
        );
        let mut chunked = Vec::with_capacity(documents.len());
        for batch in batches(documents) {
            let chunks = in_parallel(&batch, |(key, _, document)| {
                let chunks = chunker.chunk(key, document);
                progress.advance(1);
                Ok::<_, Error>(chunks)
            })?;
            for ((key, hash, document), chunks) in batch.into_iter().zip(chunks) {
                let stored = StoredDocument {
                    key,
                    source: document.source,
                    hash,
                    metadata: document.metadata,
                    rows: 0..0,
                };
                chunked.push(ChunkedDocument { stored, chunks });
            }
        }
        Ok(chunked)
    }

    fn embed(&self, texts: &[&str], progress: &Progress) -> Result<Vec<Vec<f32>>> {
        let embedder = &self.engine()?.embedder;
        let mut vectors = Vec::with_capacity(texts.len());
        for step in texts.chunks(CHUNKS_PER_STEP) {
            vectors.extend(embedder.embed_documents(step)?);
            progress.advance(step.len());
        }
        metrics::EMBEDDED
            .with_label_values(&[self.name()])
            .inc_by(texts.len() as u64);
        Ok(vectors)
    }

    /// The vectors of this machine's versions. The newest is downloaded, so that a new replica
    /// embeds only what changed.
    fn reusable(&self, head: &Head, recipe: &Summary) -> Reusable {
        let mut reusable = Reusable::default();
        let same_embedder = head
            .versions
            .iter()
            .rev()
            .filter(|entry| entry.summary.embedder == recipe.embedder);
        for (age, entry) in same_embedder.enumerate() {
            let sealed = match self.folder(entry) {
                folder if age == 0 && !folder.exists() => {
                    self.fetch(entry).map(|version| version.sealed)
                }
                folder => Sealed::open(folder, entry),
            };
            // A version that cannot be read costs only the time to embed again.
            let Ok((hashes, vectors)) = sealed.and_then(|sealed| sealed.embeddings()) else {
                continue;
            };
            for (row, hash) in (0..).zip(hashes) {
                reusable
                    .rows
                    .entry(hash)
                    .or_insert((reusable.vectors.len(), row));
            }
            reusable.vectors.push(vectors);
        }
        reusable
    }
}

struct ChunkedDocument {
    stored: StoredDocument,
    chunks: Vec<Chunk>,
}

fn batches<T>(documents: Vec<T>) -> impl Iterator<Item = Vec<T>> {
    let mut documents = documents.into_iter();
    std::iter::from_fn(move || {
        let batch: Vec<T> = documents.by_ref().take(DOCUMENTS_PER_BATCH).collect();
        (!batch.is_empty()).then_some(batch)
    })
}

#[derive(Default)]
struct Reusable {
    vectors: Vec<Vectors>,
    rows: HashMap<Digest, (usize, u32)>,
}

impl Reusable {
    fn vector(&self, text: &str) -> Option<Vec<f32>> {
        self.rows
            .get(&digest(&text))
            .map(|&(version, row)| self.vectors[version].gather([row]))
    }
}
