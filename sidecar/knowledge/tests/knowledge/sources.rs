//! What a build makes of the files in the sources.

use serde_json::json;

use crate::support::{EMBEDDER, HANDBOOK, Project, jsonl, search};

#[test]
fn a_hit_says_where_it_came_from() {
    let file = "---\ntitle: Rate limits\ntags: [traffic, 429]\n---\n## Burst\n\nTen a second.";
    let base = Project::new(&[("docs/limits.md", file)]).open();
    let hit = search(&base, "burst").remove(0);
    assert_eq!(hit.source, "docs/limits.md");
    assert_eq!(hit.title, "Rate limits > Burst");
    assert_eq!(hit.lines, [7, 7]);
    assert_eq!(hit.metadata["tags"], ["traffic", "429"]);
}

#[test]
fn a_file_that_cannot_be_read_fails_the_build_by_name() {
    for name in ["broken.pdf", "old.doc"] {
        let project = Project::new(&HANDBOOK);
        project.write(&format!("docs/{name}"), "nothing");
        project.assert_open_fails(name);
    }
}

#[test]
fn a_repeated_id_fails_the_build_with_both_places() {
    let project = Project::new(&HANDBOOK);
    let rows = ["a", "b"].map(|text| json!({"_id": "x", "text": text}));
    project.write("docs/twice.jsonl", jsonl(rows));
    project.assert_open_fails("twice.jsonl:2: the id `x` is already used by docs/twice.jsonl:1");
}

#[test]
fn files_that_are_not_documents_are_named_unless_hidden_or_excluded() {
    let mut project = Project::new(&HANDBOOK);
    project.write("docs/logo.png", "");
    project.write("docs/.git/a.md", "secret");
    project.write("docs/drafts/b.doc", "");
    project.write("docs/~$c.docx", "");
    project.config = json!({"sources": [{"path": "docs/", "exclude": ["drafts/"]}]});
    let base = project.open();
    assert_eq!(base.current().summary().documents, 3);
    assert_eq!(
        base.warnings(),
        ["1 files are not documents and were left out: docs/logo.png"]
    );
}

#[test]
fn chunks_are_sized_in_the_embedders_tokens() {
    let text = "Internationalisation is unbelievably complicated. ".repeat(60);
    let mut project = Project::new(&[("docs/long.txt", &text)]);
    project.config["chunk_tokens"] = 40.into();
    let hits = search(&project.open(), "x");
    assert!(hits.len() > 10);
    for hit in hits {
        assert!(
            (10..=40).contains(&EMBEDDER.count_tokens(&hit.text)),
            "{}",
            hit.text
        );
    }
    project.config["chunk_tokens"] = 4000.into();
    project.assert_open_fails("`chunk_tokens` must be between 32 and the embedder's 256");
}

#[test]
fn garbled_chunks_are_reported() {
    let project = Project::new(&[HANDBOOK[0]]);
    project.write("docs/ocr.txt", "\n\u{FFFD}\u{FFFD}a ~~ ^^ \u{FFFD}%% ;;");
    let incoherent = project.library().build().unwrap().notes.incoherent;
    assert_eq!(incoherent.len(), 1);
    assert_eq!(incoherent[0].source, "docs/ocr.txt");
    assert_eq!(incoherent[0].line, 2);
}
