//! The `kb` commands' reports, as text for people.

use std::collections::BTreeMap;
use std::fmt::Display;

use signalbox_knowledge::{Built, Diff, Head, Hit, Report, VersionEntry};

use crate::output::excerpt;

/// Longer lists are in the JSON.
const MAX_LISTED: usize = 20;
/// How many comments or queries stand for the rest.
const MAX_QUOTED: usize = 3;
const EXCERPT_CHARACTERS: usize = 300;

pub fn builds(builds: &BTreeMap<String, Built>) -> String {
    let mut text = String::new();
    for (name, built) in builds {
        text += &format!("{name}: {}\n", build_summary(built));
        let notes = &built.notes;
        let mut incoherent = Vec::new();
        for chunk in &notes.incoherent {
            incoherent.push(format!("{}:{}: {}", chunk.source, chunk.line, chunk.reason));
        }
        text += &list("not documents", built.ignored.len(), &built.ignored);
        text += &list("deleted over HTTP", built.hidden.len(), &built.hidden);
        text += &list("without text", notes.empty.len(), &notes.empty);
        text += &list("incoherent chunks", notes.incoherent_chunks, &incoherent);
    }
    text
}

fn build_summary(built: &Built) -> String {
    let version = &built.version;
    let state = if built.serving {
        "serves"
    } else if version.failures.is_empty() {
        "is kept, but another version was chosen by hand"
    } else {
        "failed its checks"
    };
    format!(
        "{} {state} ({} documents, {} chunks, {} embedded)",
        version.id(),
        version.summary.documents,
        version.summary.chunks,
        built.embedded
    )
}

/// A title with its count, and the first items. An empty list gives nothing.
fn list(title: &str, count: usize, items: &[impl Display]) -> String {
    if count == 0 {
        return String::new();
    }
    let mut text = format!("  {title}: {count}\n");
    for item in items.iter().take(MAX_LISTED) {
        text += &format!("    {item}\n");
    }
    text
}

pub fn heads(heads: &BTreeMap<String, Head>) -> String {
    let mut text = String::new();
    for (name, versions) in heads {
        text += &format!("{name}\n{}\n", head(versions));
    }
    text
}

pub fn head(head: &Head) -> String {
    let header = format!(
        "  {:16}  {:20}  {:>9}  {:>9}",
        "version", "built", "documents", "chunks"
    );
    let mut lines = vec![header];
    for version in head.versions.iter().rev() {
        let line = format!(
            "  {}  {:.0}  {:9}  {:9}  {}",
            version.id(),
            version.built_at,
            version.summary.documents,
            version.summary.chunks,
            version_state(head, version)
        );
        lines.push(line.trim_end().to_owned());
    }
    lines.join("\n")
}

fn version_state(head: &Head, version: &VersionEntry) -> String {
    if head.current.as_deref() == Some(version.id()) {
        let state = if head.held {
            "serves, held by a rollback"
        } else {
            "serves"
        };
        return state.to_owned();
    }
    let mut failures = Vec::new();
    for failure in &version.failures {
        failures.push(format!("failed: {failure}"));
    }
    failures.join("; ")
}

pub fn diff(diff: &Diff) -> String {
    let mut text = format!("{} -> {}", diff.from, diff.to);
    if diff.settings_changed {
        text += ", with other settings";
    }
    for (mark, documents) in [
        ('+', &diff.added),
        ('-', &diff.removed),
        ('~', &diff.changed),
    ] {
        for document in documents {
            text += &format!("\n{mark} {document}");
        }
    }
    text
}

pub fn hits(hits: &[Hit]) -> String {
    if hits.is_empty() {
        return "nothing found".to_owned();
    }
    let mut lines = Vec::new();
    for (rank, hit) in (1..).zip(hits) {
        let [first, last] = hit.lines;
        let page = hit.page.map_or_default(|page| format!(" page {page}"));
        let scores = format!(
            "score {:.3}  bm25 {:.2}  cosine {:.3}  relevance {:.2}",
            hit.score, hit.bm25, hit.cosine, hit.relevance
        );
        lines.push(format!("{rank}. {}  {}", hit.doc_id, hit.title));
        lines.push(format!("   {}:{first}-{last}{page}  {scores}", hit.source));
        lines.push(format!("   {}", excerpt(&hit.text, EXCERPT_CHARACTERS)));
    }
    lines.join("\n")
}

/// Users' words are printed quoted, so that they cannot drive the terminal.
pub fn feedback(report: &Report) -> String {
    let documents = &report.documents;
    let mut lines = vec![format!(
        "documents behind wrong answers: {}",
        documents.len()
    )];
    for document in documents.iter().take(MAX_LISTED) {
        let tenant = tenant_suffix(document.tenant.as_deref());
        lines.push(format!(
            "  {:4} wrong {:4} helpful  {}{tenant}",
            document.wrong, document.helpful, document.doc_id
        ));
        for comment in document.comments.iter().rev().take(MAX_QUOTED) {
            lines.push(format!("         {comment:?}"));
        }
    }

    lines.push(format!("topics asked in vain: {}", report.unanswered.len()));
    for topic in report.unanswered.iter().take(MAX_LISTED) {
        let tenant = tenant_suffix(topic.tenant.as_deref());
        let examples: Vec<_> = topic.queries.iter().take(MAX_QUOTED).collect();
        lines.push(format!("  {:4} times  {examples:?}{tenant}", topic.count));
    }
    lines.join("\n")
}

fn tenant_suffix(tenant: Option<&str>) -> String {
    tenant.map_or_default(|tenant| format!(" (tenant {tenant})"))
}
