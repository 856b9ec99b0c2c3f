//! Gathers the documents that a version should hold: the sources', overridden by the writes.

use std::collections::BTreeMap;
use std::time::Duration;

use signalbox_files::FileError;
use signalbox_inference::in_parallel;
use signalbox_ingest::{Digest, DocKey, Document, Listing, SourceFile, digest, hex, read_file};
use signalbox_runtime::Progress;

use super::writes::{Write, Writes};
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::spec::Spec;
use crate::store::ObjectInfo;
use crate::version::{TYPE_FIELD, version_id};

/// Files' times advance in steps of up to this.
const FILE_CLOCK_TICK: Duration = Duration::from_millis(10);

/// What a build would read, found without reading it.
pub struct Inputs {
    pub listing: Listing,
    writes: Vec<ObjectInfo>,
    /// Changes whenever the files, the writes or the config do.
    pub fingerprint: String,
}

impl Inputs {
    pub fn list(catalog: &Catalog, writes: &Writes) -> Result<Self> {
        let listing = catalog.spec.list_sources()?;
        let writes = writes.list()?;
        let template = &catalog.models.get()?.summary_template;
        let state = (
            &template.settings,
            &template.sources,
            &listing.files,
            &writes,
        );
        Ok(Self {
            fingerprint: hex(&digest(&state)),
            listing,
            writes,
        })
    }
}

pub struct HashedDocument {
    pub key: DocKey,
    pub hash: Digest,
    pub document: Document,
}

pub struct Corpus {
    /// The documents, by type and then by key.
    pub documents: Vec<HashedDocument>,
    /// How many documents the sources hold, before any write applies.
    pub source_documents: usize,
    /// Documents that a source holds but that were deleted over HTTP.
    pub hidden: Vec<DocKey>,
}

impl Corpus {
    pub fn read(spec: &Spec, writes: &Writes, inputs: &Inputs) -> Result<Self> {
        // Any edit that the reading below misses then has a later time than the inputs hold.
        std::thread::sleep(FILE_CLOCK_TICK);
        let mut by_key = read_sources(spec, &inputs.listing.files)?;
        let source_documents = by_key.len();
        let mut hidden = Vec::new();
        for write in writes.read(&inputs.writes)? {
            match write.as_ref() {
                Write::Put(document) => {
                    let key = document.key(spec.site.multi_tenant).map_err(|cause| {
                        Error::Invalid(format!(
                            "{cause}; write it again with a label, or delete it"
                        ))
                    })?;
                    by_key.insert(key, document.clone());
                }
                Write::Delete(key) => {
                    if by_key.remove(key).is_some() {
                        hidden.push(key.clone());
                    }
                }
            }
        }
        let mut documents: Vec<_> = by_key
            .into_iter()
            .map(|(key, document)| HashedDocument {
                key,
                hash: digest(&document),
                document,
            })
            .collect();
        documents.sort_by(|a, b| type_of(&a.document).cmp(&type_of(&b.document)));
        Ok(Self {
            documents,
            source_documents,
            hidden,
        })
    }

    /// The id of the version that it makes under these settings.
    pub fn version_id(&self, settings: &str) -> String {
        let hashes: Vec<Digest> = self
            .documents
            .iter()
            .map(|document| document.hash)
            .collect();
        version_id(settings, &hashes)
    }
}

fn type_of(document: &Document) -> Option<&Vec<String>> {
    document.metadata.get(TYPE_FIELD)
}

fn read_sources(spec: &Spec, files: &[SourceFile]) -> Result<BTreeMap<DocKey, Document>> {
    let progress = Progress::items(
        format!("knowledge {}: reading files", spec.name),
        files.len(),
    );
    let documents_by_file = in_parallel(files, |file| {
        read_labelled(spec, file).inspect(|_| progress.advance(1))
    })?;
    let mut by_key = BTreeMap::new();
    for (file, documents) in files.iter().zip(documents_by_file) {
        for (key, document) in documents {
            if let Some(first) = by_key.get(&key) {
                return Err(duplicate_id(file, &document, first).into());
            }
            by_key.insert(key, document);
        }
    }
    Ok(by_key)
}

/// Reads a file's documents, and gives each the labels of its source.
fn read_labelled(spec: &Spec, file: &SourceFile) -> Result<Vec<(DocKey, Document)>, FileError> {
    let source = &spec.config.sources[file.source_index].0;
    let mut documents = Vec::new();
    for mut document in read_file(&file.path, &file.name)? {
        let key = document
            .apply_labels(source)
            .and_then(|()| document.key(spec.site.multi_tenant))
            .map_err(|cause| error_at(file, &document, cause))?;
        documents.push((key, document));
    }
    Ok(documents)
}

fn duplicate_id(file: &SourceFile, document: &Document, first: &Document) -> FileError {
    let line = row_line(first).map_or_default(|line| format!(":{line}"));
    let cause = format!(
        "the id `{}` is already used by {}{line}",
        document.id, first.source
    );
    error_at(file, document, cause)
}

fn error_at(file: &SourceFile, document: &Document, cause: String) -> FileError {
    match row_line(document) {
        Some(line) => FileError::at(&file.path, line, cause),
        None => FileError::new(&file.path, cause),
    }
}

/// The line of a document that is one row of its file.
fn row_line(document: &Document) -> Option<u64> {
    let first_block = document.blocks.first()?;
    document.is_row().then_some(first_block.lines[0].into())
}
