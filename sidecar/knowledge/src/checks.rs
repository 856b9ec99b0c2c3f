//! What a version must pass before it serves.

use crate::{Checks, Query, Result, RetrievalOptions, Snapshot, Summary};

impl Checks {
    /// Each way in which `candidate` fails, given the version that it would replace.
    pub(crate) fn failures(
        &self,
        candidate: &Snapshot,
        serving: Option<&Summary>,
    ) -> Result<Vec<String>> {
        let mut failures = Vec::new();
        let new = candidate.summary();
        // Someone who edits `sources` means to change what is in them.
        if let Some(old) = serving.filter(|old| old.sources == new.sources)
            && (new.source_documents as f32) < self.min_document_ratio * old.source_documents as f32
        {
            failures.push(format!(
                "the sources fell from {} documents to {}",
                old.source_documents, new.source_documents
            ));
        }
        for term in &self.required_terms {
            if !candidate.index.covers(term)? {
                failures.push(format!("no chunk holds the required term `{term}`"));
            }
        }
        for golden in &self.golden {
            let mut options = RetrievalOptions::default();
            options.k = golden.k.unwrap_or(options.k);
            let hits = candidate.search(&Query {
                tenant: golden.tenant.as_deref(),
                ..Query::new(&golden.query, &options)
            })?;
            if !hits.iter().any(|hit| hit.doc_id == golden.doc_id) {
                let (query, expected, k) = (&golden.query, &golden.doc_id, options.k);
                let first = hits.first().map_or("nothing", |hit| &hit.doc_id);
                failures.push(format!(
                    "`{query}` does not find {expected} in {k} hits (the first is {first})"
                ));
            }
        }
        Ok(failures)
    }
}
