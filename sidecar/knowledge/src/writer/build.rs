//! Makes the version that the inputs give, checks it and records it in the head.

use std::mem;

use serde::Serialize;
use signalbox_ingest::DocKey;
use signalbox_runtime::Progress;

use super::corpus::{Corpus, Inputs};
use super::indexer::Indexer;
use super::writes::Writes;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::head::{Head, VersionEntry};
use crate::snapshot::Snapshot;
use crate::version::Notes;
use crate::{checks, metrics};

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
        self.version.ensure_passed()
    }
}

pub fn build_version(
    catalog: &Catalog,
    writes: &Writes,
    inputs: &Inputs,
    head: &mut Head,
) -> Result<Built> {
    let spec = &catalog.spec;
    let template = &catalog.models.get()?.summary_template;
    let mut corpus = Corpus::read(spec, writes, inputs)?;
    let hidden = mem::take(&mut corpus.hidden);
    let source_documents = corpus.source_documents;

    let kept = load_if_intact(catalog, head, &corpus.version_id(&template.settings))?;
    let is_new = kept.is_none();
    let mut embedded = 0;
    let mut snapshot = match kept {
        Some(snapshot) => snapshot,
        None => {
            let indexed = Indexer::new(catalog)?.index(corpus, head)?;
            embedded = indexed.embedded_chunks;
            catalog.load(&indexed.entry)?
        }
    };
    // A kept version may have got the same documents from other sources.
    let summary = &mut snapshot.version.files.entry.summary;
    summary.sources = template.sources.clone();
    summary.source_documents = source_documents;

    let mut entry = snapshot.version.files.entry.clone();
    // What serves already has passed, or was promoted by hand.
    if !head.is_current(entry.id()) {
        let serving = head.serving_order().next().map(|serving| &serving.summary);
        let _progress = Progress::spinner(format!("knowledge {}: running its checks", spec.name));
        entry.failures = checks::run(&spec.config.checks, &snapshot, serving)?;
    }
    if is_new {
        let outcome = if entry.passed_checks() {
            "built"
        } else {
            "rejected"
        };
        metrics::count_build(&spec.name, outcome);
        tracing::debug!(
            embedded,
            "knowledge {}: {outcome} {}",
            spec.name,
            entry.id()
        );
    }
    head.record(entry.clone(), spec.config.keep);
    Ok(Built {
        serving: head.is_current(entry.id()),
        version: entry,
        embedded,
        ignored: inputs.listing.ignored.clone(),
        hidden,
        notes: snapshot.notes().clone(),
    })
}

/// Loads version `id`, unless it is not kept or is damaged.
fn load_if_intact(catalog: &Catalog, head: &Head, id: &str) -> Result<Option<Snapshot>> {
    let Some(entry) = head.entry(id) else {
        return Ok(None);
    };
    match catalog.load(entry) {
        Ok(snapshot) => Ok(Some(snapshot)),
        Err(Error::Damaged { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}
