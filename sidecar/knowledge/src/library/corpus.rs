//! Gathers the documents that a version should hold.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use signalbox_files::FileError;
use signalbox_inference::in_parallel;
use signalbox_runtime::Progress;

use super::Library;
use crate::document::{Digest, Document, digest, hex};
use crate::ingest::{self, Listing, SourceFile};
use crate::store::Tag;
use crate::version::version_id;
use crate::writes::{WRITES, Write};
use crate::{DocKey, Error, Result};

/// Files' times advance in steps of up to this.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// What a build would read, found without reading it.
pub(super) struct Inputs {
    pub listing: Listing,
    writes: Vec<(String, Tag)>,
    /// Changes whenever the files, the writes or the config do.
    pub stamp: String,
}

pub(super) struct Corpus {
    /// The id of the version that it makes.
    pub id: String,
    /// Each document with its key and hash, by type and then by key.
    pub documents: Vec<(DocKey, Digest, Document)>,
    pub source_documents: usize,
    /// Documents that a source holds but that were deleted over HTTP.
    pub hidden: Vec<DocKey>,
}

impl Library {
    pub(crate) fn list_sources(&self) -> Result<Listing> {
        ingest::list(
            self.config.sources.iter().map(|source| &source.0),
            &self.site,
        )
    }

    pub(super) fn inputs(&self) -> Result<Inputs> {
        let (listing, writes) = (self.list_sources()?, self.store.list(WRITES)?);
        let recipe = &self.engine()?.recipe;
        let stamp = hex(&digest(&(
            &recipe.settings,
            &recipe.sources,
            &listing.files,
            &writes,
        )));
        Ok(Inputs {
            listing,
            writes,
            stamp,
        })
    }

    pub(super) fn corpus(&self, inputs: &Inputs) -> Result<Corpus> {
        // Any edit that the reading below misses then has a later time than the stamp holds.
        std::thread::sleep(CLOCK_TICK);
        let mut by_key = BTreeMap::new();
        let files = &inputs.listing.files;
        for (file, documents) in files.iter().zip(self.read_all(files)?) {
            for (key, document) in documents {
                match by_key.entry(key) {
                    Entry::Vacant(free) => drop(free.insert(document)),
                    Entry::Occupied(taken) => {
                        let other = taken.get();
                        let line = line_of(other).map_or_default(|line| format!(":{line}"));
                        let cause = format!(
                            "the id `{}` is already used by {}{line}",
                            document.id, other.source
                        );
                        return Err(fault(file, &document, cause).into());
                    }
                }
            }
        }
        let (source_documents, mut hidden) = (by_key.len(), Vec::new());
        for write in self.writes.lock().read(&*self.store, &inputs.writes)? {
            match &*write {
                Write::Put(document) => {
                    let key = document.key(self.site.multi_tenant);
                    let fix = "write it again with a label, or delete it";
                    by_key.insert(
                        key.map_err(|cause| Error::Invalid(format!("{cause}; {fix}")))?,
                        document.clone(),
                    );
                }
                Write::Delete(key) => hidden.extend(by_key.remove(key).map(|_| key.clone())),
            }
        }
        let mut documents: Vec<_> = by_key
            .into_iter()
            .map(|(key, document)| (key, digest(&document), document))
            .collect();
        documents.sort_by(|(.., a), (.., b)| a.metadata.get("type").cmp(&b.metadata.get("type")));
        let hashes: Vec<Digest> = documents.iter().map(|(_, hash, _)| *hash).collect();
        Ok(Corpus {
            id: version_id(&self.engine()?.recipe.settings, &hashes),
            documents,
            source_documents,
            hidden,
        })
    }

    fn read_all(&self, files: &[SourceFile]) -> Result<Vec<Vec<(DocKey, Document)>>, FileError> {
        let progress = Progress::items(
            format!("knowledge {}: reading files", self.name()),
            files.len(),
        );
        in_parallel(files, |file| {
            self.read(file).inspect(|_| progress.advance(1))
        })
    }

    fn read(&self, file: &SourceFile) -> Result<Vec<(DocKey, Document)>, FileError> {
        let keyed = |mut document: Document| match document
            .label(&self.config.sources[file.source].0)
            .and_then(|()| document.key(self.site.multi_tenant))
        {
            Ok(key) => Ok((key, document)),
            Err(cause) => Err(fault(file, &document, cause)),
        };
        ingest::read(&file.path, &file.name)?
            .into_iter()
            .map(keyed)
            .collect()
    }
}

/// The line of a document that is one row of its file.
fn line_of(document: &Document) -> Option<u64> {
    document
        .blocks
        .first()
        .filter(|_| document.id != document.source)
        .map(|block| block.lines[0].into())
}

fn fault(file: &SourceFile, document: &Document, cause: String) -> FileError {
    FileError {
        line: line_of(document),
        ..FileError::new(&file.path, cause)
    }
}
