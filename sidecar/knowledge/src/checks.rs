//! What a version must pass before it serves.

use crate::config::{Checks, GoldenQuery};
use crate::error::Result;
use crate::head::Summary;
use crate::query::{Query, RetrievalOptions};
use crate::snapshot::Snapshot;

/// Describes each way in which `candidate` fails, given the version that it would replace.
pub(crate) fn run(
    checks: &Checks,
    candidate: &Snapshot,
    serving: Option<&Summary>,
) -> Result<Vec<String>> {
    let mut failures = Vec::new();
    if let Some(serving) = serving {
        failures.extend(check_shrinkage(
            checks.min_document_ratio,
            serving,
            candidate.summary(),
        ));
    }
    for term in &checks.required_terms {
        if !candidate.contains_term(term)? {
            failures.push(format!("no chunk holds the required term `{term}`"));
        }
    }
    for golden in &checks.golden {
        failures.extend(check_golden_query(golden, candidate)?);
    }
    Ok(failures)
}

fn check_shrinkage(min_ratio: f32, old: &Summary, new: &Summary) -> Option<String> {
    // Someone who edits `sources` means to change what is in them.
    if old.sources != new.sources {
        return None;
    }
    let before = old.source_documents;
    let after = new.source_documents;
    let shrank = (after as f32) < min_ratio * before as f32;
    shrank.then(|| format!("the sources fell from {before} documents to {after}"))
}

fn check_golden_query(golden: &GoldenQuery, candidate: &Snapshot) -> Result<Option<String>> {
    let mut options = RetrievalOptions::default();
    options.k = golden.k.unwrap_or(options.k);
    let hits = candidate.search(&Query {
        tenant: golden.tenant.as_deref(),
        ..Query::new(&golden.query, &options)
    })?;
    if hits.iter().any(|hit| hit.doc_id == golden.doc_id) {
        return Ok(None);
    }
    let first = hits.first().map_or("nothing", |hit| &hit.doc_id);
    Ok(Some(format!(
        "`{}` does not find {} in {} hits (the first is {first})",
        golden.query, golden.doc_id, options.k
    )))
}
