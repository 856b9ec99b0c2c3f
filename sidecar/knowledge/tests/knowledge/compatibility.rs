//! State that an earlier release stored. `fixtures/README.md` says what it holds.

use std::fs::{self, File};

use flate2::read::GzDecoder;
use serde_json::json;
use signalbox_knowledge::Query;

use crate::support::{Project, finds, key, options, search, serving};

const FORMAT_2: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/format-2.tar.gz"
);

fn stored_project() -> Project {
    let mut project = Project::new(&[]);
    let archive = File::open(FORMAT_2).unwrap();
    tar::Archive::new(GzDecoder::new(archive))
        .unpack(project.path(""))
        .unwrap();
    fs::rename(project.path(".signalbox"), project.path("state")).unwrap();
    project.config = json!({
        "sources": ["docs/"],
        "embedder": {"model": "Xenova/all-MiniLM-L6-v2", "file": "onnx/model_quantized.onnx"},
    });
    project
}

#[test]
fn every_stored_version_opens_and_is_found_by_keyword_and_vector() {
    let project = stored_project();
    let library = project.library();
    let head = library.head().unwrap();
    let sizes: Vec<_> = head
        .versions
        .iter()
        .map(|entry| entry.summary.documents)
        .collect();
    assert_eq!(sizes, [4, 5, 4, 5]);
    let options = options(json!({}));
    for entry in &head.versions {
        let snapshot = library.snapshot(Some(entry.id())).unwrap();
        let hits = snapshot.search(&Query::new("renewing", &options)).unwrap();
        assert_eq!(hits[0].title, "Loans > Renewals");
        assert!(hits[0].bm25 > 0.0, "{:?}", hits[0]);
        assert!(hits[0].cosine > 0.3, "{:?}", hits[0]);
    }
}

#[test]
fn the_stored_inputs_give_the_stored_version_without_a_rebuild() {
    let project = stored_project();
    let library = project.library();
    let stored = library.head().unwrap();
    let built = library.build().unwrap();
    assert_eq!(built.version, stored.versions[3]);
    assert_eq!(built.embedded, 0);
    assert_eq!(built.hidden, [key("docs/fines.md")]);
    assert_eq!(library.head().unwrap(), stored);
}

#[test]
fn a_fresh_build_gives_the_stored_chunks() {
    let project = stored_project();
    let library = project.library();
    let first = library.head().unwrap().versions.remove(0);
    let stored = library.snapshot(Some(first.id())).unwrap();
    let fresh = project.open_on("fresh").unwrap();
    assert_eq!(serving(&fresh), first.id());
    let hits = search(&fresh, "book");
    assert_eq!(hits.len(), first.summary.chunks);
    for hit in hits {
        let chunk = stored.chunk(&hit.chunk_id, None).unwrap().unwrap();
        assert_eq!(chunk.text, hit.text);
        assert_eq!(chunk.lines, hit.lines);
    }
}

#[test]
fn stored_writes_deletions_and_holds_still_apply() {
    let project = stored_project();
    let stored = project.library().head().unwrap();
    let base = project.open();
    assert_eq!(base.build_error(), None);
    assert_eq!(serving(&base), stored.versions[2].id());
    let on_second_floor = options(json!({"filter": {"floor": 2}}));
    let hits = base
        .current()
        .search(&Query::new("room", &on_second_floor))
        .unwrap();
    assert_eq!(hits.len(), 1);
    assert_eq!(hits[0].doc_id, "rooms");
    assert_eq!(hits[0].metadata["floor"], ["2"]);
    assert!(!finds(&base, "twenty cents"));
    assert!(!finds(&base, "Lockers"));

    base.library().release().unwrap();
    base.follow().unwrap();
    assert!(finds(&base, "Lockers"));
}

#[test]
fn stored_feedback_is_reported_and_exported() {
    let project = stored_project();
    let report = project.library().report().unwrap();
    assert_eq!(report.documents.len(), 1);
    assert_eq!(report.documents[0].doc_id, "docs/loans.md");
    assert_eq!(report.documents[0].comments, ["It is four weeks."]);
    report.export(&project.path("out")).unwrap();
    assert!(project.stores("out", "How long may I keep a book?"));
}
