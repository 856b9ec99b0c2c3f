//! What an operator should know about the version that serves.

use signalbox_inference::MULTILINGUAL_MODEL;

use crate::checks;
use crate::reader::Reader;
use crate::snapshot::Snapshot;

/// A flaw is worth a warning when more than one chunk in this many has it.
const NOTABLE_ONE_IN: usize = 20;
const MAX_LISTED_NAMES: usize = 5;

pub fn collect(reader: &Reader) -> Vec<String> {
    let spec = &reader.catalog().spec;
    let current = reader.current();
    let summary = current.summary();
    let notes = current.notes();
    let mut warnings = Vec::new();
    if let Some(error) = reader.build_error() {
        warnings.push(format!("an older version serves: {error}"));
    }
    if reader.head().held {
        warnings.push(format!(
            "a rollback holds version {}; `kb release` ends it",
            summary.id
        ));
    }
    if summary.chunks == 0 && !spec.config.sources.is_empty() {
        warnings.push("the sources hold no text".to_owned());
    }
    if notes.incoherent_chunks * NOTABLE_ONE_IN > summary.chunks {
        let count = notes.incoherent_chunks;
        warnings.push(format!(
            "{count} chunks look incoherent; `kb build` lists them"
        ));
    }
    if !summary.multi_tenant && spec.sources().any(|source| source.tenant.is_some()) {
        warnings.push(
            "a source names a tenant, but the config has no `tenants`, so everyone sees it"
                .to_owned(),
        );
    }
    if let Ok(listing) = spec.list_sources() {
        warnings.extend(list_names(
            "files are not documents and were left out",
            &listing.ignored,
        ));
    }
    warnings.extend(list_names("documents hold no text", &notes.empty));
    match checks::run(&spec.config.checks, &current, None) {
        Ok(failures) => warnings.extend(failures),
        Err(error) => warnings.push(error.to_string()),
    }
    warnings
}

pub fn embedder_hint(snapshot: &Snapshot) -> Option<String> {
    let unreadable = snapshot.notes().unreadable_chunks;
    let total = snapshot.summary().chunks;
    if unreadable * NOTABLE_ONE_IN <= total {
        return None;
    }
    let embedder = snapshot.models.embedder.name();
    Some(format!(
        "{unreadable} of {total} chunks are in Chinese or another script that {embedder} does not \
         read, so only keywords find them; set `embedder: {MULTILINGUAL_MODEL}`"
    ))
}

fn list_names(problem: &str, names: &[String]) -> Option<String> {
    if names.is_empty() {
        return None;
    }
    let listed = names[..names.len().min(MAX_LISTED_NAMES)].join(", ");
    let more = if names.len() > MAX_LISTED_NAMES {
        ", …"
    } else {
        ""
    };
    Some(format!("{} {problem}: {listed}{more}", names.len()))
}
