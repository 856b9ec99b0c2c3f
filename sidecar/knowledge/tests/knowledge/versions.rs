//! How versions are built, checked, swapped in, kept and recovered.

use std::fs;
use std::sync::Arc;

use serde_json::{Value, json};
use signalbox_knowledge::{Error, KnowledgeBase, Query};

use crate::support::{HANDBOOK, Project, eventually, finds, key, options, search, serving};

#[test]
fn the_same_input_gives_the_same_version_and_results_by_any_path() {
    let direct = Project::new(&HANDBOOK).open();
    let [refunds, shipping, errors] = HANDBOOK;
    let project = Project::new(&[errors, refunds]);
    let first = serving(&project.open());
    project.write(shipping.0, shipping.1);
    let grown = project.open();
    assert_ne!(serving(&grown), first);
    assert_eq!(serving(&grown), serving(&direct));
    assert_eq!(
        search(&grown, "refund by courier"),
        search(&direct, "refund by courier")
    );
}

#[test]
fn only_changed_chunks_are_embedded_again() {
    let project = Project::new(&HANDBOOK);
    let library = project.library();
    assert_eq!(library.build().unwrap().embedded, 3);
    let (name, text) = HANDBOOK[0];
    project.write(name, format!("{text}\n## Vouchers\n\nThey never expire."));
    fs::rename(
        project.path("docs/errors.md"),
        project.path("docs/faults.md"),
    )
    .unwrap();
    assert_eq!(library.build().unwrap().embedded, 1);
    let diff = library.diff(None, None).unwrap();
    assert_eq!(diff.added, [key("docs/faults.md")]);
    assert_eq!(diff.removed, [key("docs/errors.md")]);
    assert_eq!(diff.changed, [key("docs/refunds.md")]);
}

#[test]
fn an_edit_is_swapped_in_while_a_request_keeps_its_version() {
    let project = Project::new(&HANDBOOK);
    let base = project.open();
    base.watch();
    let held = base.current();
    project.write("docs/new/vouchers.md", "Vouchers never expire.");
    eventually(|| finds(&base, "Vouchers"));
    let options = options(json!({"k": 9}));
    for snapshot in [held.clone(), base.at(held.version()).unwrap()] {
        let hits = snapshot.search(&Query::new("Vouchers", &options)).unwrap();
        assert_eq!(hits.len(), 3);
    }
}

#[test]
fn the_watching_threads_let_go_of_a_dropped_base() {
    let project = Project::new(&HANDBOOK);
    let base = project.open();
    base.watch();
    let snapshot = Arc::downgrade(&base.current());
    drop(base);
    eventually(|| snapshot.strong_count() == 0);
}

#[test]
fn the_metrics_show_only_the_version_of_the_config_that_serves() {
    fn open(project: &mut Project, chunk_tokens: u32) -> Arc<KnowledgeBase> {
        project.config["chunk_tokens"] = chunk_tokens.into();
        KnowledgeBase::open("measured", &project.parsed_config(), &project.site("state")).unwrap()
    }

    fn shown_versions() -> Vec<String> {
        let text = prometheus::TextEncoder
            .encode_to_string(&prometheus::gather())
            .unwrap();
        let prefix = r#"signalbox_knowledge_version_info{knowledge="measured",version=""#;
        let samples = text.lines().filter_map(|line| line.strip_prefix(prefix));
        samples.map(|rest| rest[..16].to_owned()).collect()
    }

    let mut project = Project::new(&HANDBOOK);
    let old = open(&mut project, 64);
    let new = open(&mut project, 128);
    old.watch();
    assert_eq!(shown_versions(), [serving(&old)]);
    new.watch();
    assert_eq!(shown_versions(), [serving(&new)]);
    drop(new);
    eventually(|| shown_versions().is_empty());
}

#[test]
fn versions_are_listed_and_compared_without_the_model() {
    let mut project = Project::new(&HANDBOOK);
    project.library().build().unwrap();
    project.write("docs/vouchers.md", "Vouchers never expire.");
    project.library().build().unwrap();
    project.config["embedder"] = "absent".into();
    let library = project.library();
    assert_eq!(library.head().unwrap().versions.len(), 2);
    assert_eq!(
        library.diff(None, None).unwrap().added,
        [key("docs/vouchers.md")]
    );
    assert!(library.report().unwrap().documents.is_empty());
    let error = library.build().unwrap_err().to_string();
    assert!(
        error.contains("neither a folder nor a Hugging Face name"),
        "{error}"
    );
}

/// Asserts that removing files gives a version that is kept, but serves only once it is promoted.
#[track_caller]
fn assert_rejected(checks: Value, removed: &[&str], cause: &str) {
    let mut project = Project::new(&HANDBOOK);
    project.config["checks"] = checks;
    let base = project.open();
    let good = serving(&base);
    for name in removed {
        project.remove(name);
    }
    let Err(Error::Rejected { version, failures }) = base.refresh() else {
        panic!("the version passed its checks")
    };
    assert!(failures.concat().contains(cause), "{failures:?}");
    let restarted = project.open();
    assert_eq!(serving(&base), good);
    assert_eq!(serving(&restarted), good);
    assert!(restarted.warnings()[0].contains(cause));

    base.library().promote(&version[..8]).unwrap();
    base.refresh().unwrap();
    assert_eq!(serving(&base), version);
    assert_eq!(serving(&project.open()), version);
}

#[test]
fn a_version_without_a_required_term_is_rejected() {
    let checks = json!({"required_terms": ["ORA-01555"]});
    assert_rejected(checks, &["docs/errors.md"], "required term `ORA-01555`");
}

#[test]
fn a_version_that_misses_a_golden_query_is_rejected() {
    let checks = json!({"golden": [{"query": "money back", "doc_id": "docs/refunds.md"}]});
    assert_rejected(
        checks,
        &["docs/refunds.md"],
        "`money back` does not find docs/refunds.md",
    );
}

#[test]
fn a_version_that_lost_most_documents_is_rejected() {
    assert_rejected(
        json!({}),
        &["docs/refunds.md", "docs/errors.md"],
        "from 3 documents to 1",
    );
}

#[test]
fn a_rollback_holds_through_edits_and_restarts_until_released() {
    let project = Project::new(&HANDBOOK);
    let first = serving(&project.open());
    project.write("docs/new.md", "Second");
    project.open().library().roll_back(None).unwrap();
    project.write("docs/new.md", "Third");
    let base = project.open();
    assert_eq!(serving(&base), first);
    base.library().release().unwrap();
    base.follow().unwrap();
    assert!(finds(&base, "Third"));
}

#[test]
fn retention_keeps_the_newest_versions_and_the_one_that_serves() {
    let mut project = Project::new(&HANDBOOK);
    project.config["keep"] = 3.into();
    let library = project.library();
    let held = library.build().unwrap().version.summary.id;
    library.roll_back(Some(&held)).unwrap();
    let mut later = Vec::new();
    for edition in 1..6 {
        project.write("docs/new.md", format!("Edition {edition}"));
        later.push(library.build().unwrap().version.summary.id);
    }
    let head = library.head().unwrap();
    let kept: Vec<_> = head.versions.iter().map(|entry| entry.id()).collect();
    assert_eq!(kept, [&held, &later[3], &later[4]]);
    let folders = project
        .path("state/knowledge/handbook/versions")
        .read_dir()
        .unwrap();
    assert_eq!(folders.count(), 3);
}

#[test]
fn damage_to_any_file_makes_the_previous_version_serve_until_it_is_rebuilt() {
    let project = Project::new(&HANDBOOK);
    let first = serving(&project.open());
    project.write("docs/new.md", "Second");
    let second = serving(&project.open());
    for suffix in [
        "manifest.json",
        "chunks.bin",
        "facets.bin",
        ".i16",
        ".idx",
        ".term",
    ] {
        let path = project.version_file("state", &second, suffix);
        let mut bytes = fs::read(&path).unwrap();
        bytes[20] ^= 1;
        fs::write(&path, bytes).unwrap();
        let base = project.open();
        assert_eq!(serving(&base), first, "{suffix}");
        base.refresh().unwrap();
        assert_eq!(serving(&base), second, "{suffix}");
    }
}

#[test]
fn a_damaged_only_version_is_built_again() {
    let project = Project::new(&HANDBOOK);
    let version = serving(&project.open());
    fs::remove_file(project.version_file("state", &version, "chunks.bin")).unwrap();
    assert!(finds(&project.open(), "ORA-01555"));
}

#[test]
fn a_head_in_a_later_format_is_refused() {
    let project = Project::new(&[]);
    project.write(
        "state/knowledge/handbook/head.json",
        r#"{"format": 2, "content": []}"#,
    );
    project.assert_open_fails("it has format 2, and this release reads 1");
}

#[test]
fn several_openers_at_once_share_one_build() {
    let project = Project::new(&HANDBOOK);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| project.open());
        }
    });
    assert_eq!(project.library().head().unwrap().revision, 1);
}

#[test]
fn two_configs_with_one_name_and_folder_never_serve_each_others_documents() {
    let mut project = Project::new(&[HANDBOOK[0], ("internal/pay.md", "Salaries")]);
    let public = project.open();
    project.config = json!({"sources": ["internal"]});
    let internal = project.open();
    public.follow().unwrap();
    assert!(finds(&internal, "Salaries"));
    assert!(!finds(&public, "Salaries"));

    public.refresh().unwrap();
    internal.follow().unwrap();
    assert!(finds(&internal, "Salaries"));
    assert!(!finds(&public, "Salaries"));
}
