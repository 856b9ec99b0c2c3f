//! The `kb` commands' reports, for people.

use std::collections::BTreeMap;

use signalbox_knowledge::{Built, Diff, Head, Hit, Report};

/// Longer lists are in the JSON.
const SHOWN: usize = 20;
const EXCERPT_CHARACTERS: usize = 300;

pub fn builds(builds: &BTreeMap<String, Built>) -> String {
    let mut lines = Vec::new();
    for (
        name,
        Built {
            version,
            serving,
            embedded,
            ignored,
            hidden,
            notes,
        },
    ) in builds
    {
        let state = match (serving, version.failures.is_empty()) {
            (true, _) => "serves",
            (false, true) => "is kept, but another version was chosen by hand",
            (false, false) => "failed its checks",
        };
        let (id, documents, chunks) = (
            version.id(),
            version.summary.documents,
            version.summary.chunks,
        );
        lines.push(format!(
            "{name}: {id} {state} ({documents} documents, {chunks} chunks, {embedded} embedded)"
        ));
        let incoherent = notes
            .incoherent
            .iter()
            .map(|chunk| format!("{}:{}: {}", chunk.source, chunk.line, chunk.reason));
        for (what, count, items) in [
            ("not documents", ignored.len(), ignored.clone()),
            (
                "deleted over HTTP",
                hidden.len(),
                hidden.iter().map(ToString::to_string).collect(),
            ),
            ("without text", notes.empty.len(), notes.empty.clone()),
            (
                "incoherent chunks",
                notes.incoherent_chunks,
                incoherent.collect(),
            ),
        ] {
            lines.extend((count > 0).then(|| format!("  {what}: {count}")));
            lines.extend(items.iter().take(SHOWN).map(|item| format!("    {item}")));
        }
    }
    lines.join("\n")
}

pub fn heads(heads: &BTreeMap<String, Head>) -> String {
    heads
        .iter()
        .map(|(name, one)| format!("{name}\n{}\n", head(one)))
        .collect()
}

pub fn head(head: &Head) -> String {
    let mut lines = vec![format!(
        "  {:16}  {:20}  {:>9}  {:>9}",
        "version", "built", "documents", "chunks"
    )];
    for entry in head.versions.iter().rev() {
        let state = match (head.current.as_deref() == Some(entry.id()), head.held) {
            (true, true) => "serves, held by a rollback".to_owned(),
            (true, false) => "serves".to_owned(),
            (false, _) => entry
                .failures
                .iter()
                .map(|failure| format!("failed: {failure}"))
                .collect::<Vec<_>>()
                .join("; "),
        };
        let (id, built, documents, chunks) = (
            entry.id(),
            entry.built_at,
            entry.summary.documents,
            entry.summary.chunks,
        );
        lines.push(
            format!("  {id}  {built:.0}  {documents:9}  {chunks:9}  {state}")
                .trim_end()
                .to_owned(),
        );
    }
    lines.join("\n")
}

pub fn diff(
    Diff {
        from,
        to,
        added,
        removed,
        changed,
        settings_changed,
    }: &Diff,
) -> String {
    let settings = if *settings_changed {
        ", with other settings"
    } else {
        ""
    };
    let marked = [('+', added), ('-', removed), ('~', changed)];
    let lines = marked
        .into_iter()
        .flat_map(|(mark, keys)| keys.iter().map(move |key| format!("{mark} {key}\n")));
    [format!("{from} -> {to}{settings}\n")]
        .into_iter()
        .chain(lines)
        .collect()
}

pub fn hits(hits: &[Hit]) -> String {
    let describe = |(number, hit): (usize, &Hit)| {
        let Hit {
            doc_id,
            title,
            source,
            lines: [first, last],
            score,
            bm25,
            cosine,
            relevance,
            ..
        } = hit;
        let page = hit.page.map_or_default(|page| format!(" page {page}"));
        let excerpt: String = hit
            .text
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .chars()
            .take(EXCERPT_CHARACTERS)
            .collect();
        format!(
            "{number}. {doc_id}  {title}\n   {source}:{first}-{last}{page}  score {score:.3}  bm25 {bm25:.2}  \
             cosine {cosine:.3}  relevance {relevance:.2}\n   {excerpt}\n"
        )
    };
    if hits.is_empty() {
        "nothing found".to_owned()
    } else {
        (1..).zip(hits).map(describe).collect()
    }
}

/// Users' words are printed quoted, so that they cannot drive the terminal.
pub fn report(report: &Report) -> String {
    let of = |tenant: &Option<String>| {
        tenant
            .as_ref()
            .map_or_default(|tenant| format!(" (tenant {tenant})"))
    };
    let mut lines = vec![format!(
        "documents behind wrong answers: {}",
        report.documents.len()
    )];
    for record in report.documents.iter().take(SHOWN) {
        lines.push(format!(
            "  {:4} wrong {:4} helpful  {}{}",
            record.wrong,
            record.helpful,
            record.doc_id,
            of(&record.tenant)
        ));
        lines.extend(
            record
                .comments
                .iter()
                .rev()
                .take(3)
                .map(|comment| format!("         {comment:?}")),
        );
    }
    lines.push(format!("topics asked in vain: {}", report.unanswered.len()));
    for cluster in report.unanswered.iter().take(SHOWN) {
        let examples = &cluster.queries[..cluster.queries.len().min(3)];
        lines.push(format!(
            "  {:4} times  {examples:?}{}",
            cluster.count,
            of(&cluster.tenant)
        ));
    }
    lines.join("\n")
}
