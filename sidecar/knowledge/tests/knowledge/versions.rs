use std::assert_matches;
use std::sync::Arc;

use serde_json::json;
use signalbox_knowledge::{DocKey, Error, KnowledgeBase, Query, Source, Upsert};

use crate::{HANDBOOK, Project, eventually, holds, options, row, search};

fn key(id: &str) -> DocKey {
    DocKey {
        tenant: None,
        id: id.to_owned(),
    }
}

#[test]
fn the_same_input_gives_the_same_version_and_results_by_any_path() {
    let direct = Project::new(&HANDBOOK).open();
    let project = Project::new(&[HANDBOOK[2], HANDBOOK[0]]);
    let first = project.open().current().version().to_owned();
    project.write(HANDBOOK[1].0, HANDBOOK[1].1);
    let grown = project.open();
    assert_ne!(grown.current().version(), first);
    assert_eq!(grown.current().version(), direct.current().version());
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
    project.write(
        "docs/refunds.md",
        format!("{}\n## Vouchers\n\nThey never expire.", HANDBOOK[0].1),
    );
    std::fs::rename(
        project.path("docs/errors.md"),
        project.path("docs/faults.md"),
    )
    .unwrap();
    assert_eq!(library.build().unwrap().embedded, 1);
    let diff = library.diff(None, None).unwrap();
    assert_eq!(
        [diff.added, diff.removed, diff.changed],
        ["faults", "errors", "refunds"].map(|name| [key(&format!("docs/{name}.md"))])
    );
}

#[test]
fn an_edit_is_swapped_in_while_a_request_keeps_its_version() {
    let project = Project::new(&HANDBOOK);
    let base = project.open();
    base.watch();
    let held = base.current();
    project.write("docs/new/vouchers.md", "Vouchers never expire.");
    eventually(|| holds(&base, "Vouchers"));
    for snapshot in [held.clone(), base.at(held.version()).unwrap()] {
        assert_eq!(
            snapshot
                .search(&Query::new("Vouchers", &options(json!({"k": 9}))))
                .unwrap()
                .len(),
            3
        );
    }
    let watched = Arc::downgrade(&base);
    drop(base);
    eventually(|| watched.strong_count() == 0);
}

#[test]
fn the_metrics_show_only_the_version_of_the_config_that_serves() {
    let mut project = Project::new(&HANDBOOK);
    let mut open = |chunk_tokens: u32| {
        project.config["chunk_tokens"] = chunk_tokens.into();
        let (config, site) = project.setup("state");
        KnowledgeBase::open("measured", &config, &site).unwrap()
    };
    let shown = || {
        let text = prometheus::TextEncoder
            .encode_to_string(&prometheus::gather())
            .unwrap();
        let prefix = r#"signalbox_knowledge_version_info{knowledge="measured",version=""#;
        text.lines()
            .filter_map(|line| Some(line.strip_prefix(prefix)?[..16].to_owned()))
            .collect::<Vec<_>>()
    };
    let (old, new) = (open(64), open(128));
    old.watch();
    assert_eq!(shown(), [old.current().version()]);
    new.watch();
    assert_eq!(shown(), [new.current().version()]);
    drop(new);
    eventually(|| shown().is_empty());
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
    assert!(
        library
            .build()
            .unwrap_err()
            .to_string()
            .contains("neither a folder nor a Hugging Face name")
    );
}

#[test]
fn every_document_of_a_large_write_is_stored() {
    let project = Project::new(&[]);
    let rows = (0..50).map(|number| row(json!({"id": number, "text": "Vouchers never expire."})));
    project
        .library()
        .upsert(rows.collect(), &Source::default())
        .unwrap();
    assert_eq!(project.open().current().summary().documents, 50);
}

#[test]
fn a_version_that_fails_a_check_is_kept_but_does_not_serve() {
    let golden = json!({"golden": [{"query": "money back", "doc_id": "docs/refunds.md"}]});
    for (checks, removed, cause) in [
        (
            json!({"required_terms": ["ORA-01555"]}),
            &["errors"][..],
            "required term `ORA-01555`",
        ),
        (
            golden,
            &["refunds"],
            "`money back` does not find docs/refunds.md",
        ),
        (json!({}), &["refunds", "errors"], "from 3 documents to 1"),
    ] {
        let mut project = Project::new(&HANDBOOK);
        project.config["checks"] = checks;
        let base = project.open();
        let good = base.current().version().to_owned();
        removed.iter().for_each(|name| {
            std::fs::remove_file(project.path(&format!("docs/{name}.md"))).unwrap()
        });
        let Err(Error::Rejected { version, failures }) = base.refresh() else {
            panic!("{cause} passed")
        };
        assert!(failures.concat().contains(cause), "{failures:?}");
        let restarted = project.open();
        assert_eq!(
            [base.current().version(), restarted.current().version()],
            [&good; 2]
        );
        assert!(restarted.warnings()[0].contains(cause));

        base.library().promote(&version[..8]).unwrap();
        base.refresh().unwrap();
        assert_eq!(
            [base.current().version(), project.open().current().version()],
            [&version; 2]
        );
    }
}

#[test]
fn a_rollback_holds_through_edits_and_restarts_until_released() {
    let project = Project::new(&HANDBOOK);
    let first = project.open().current().version().to_owned();
    project.write("docs/new.md", "Second");
    project.open().library().roll_back(None).unwrap();
    project.write("docs/new.md", "Third");
    let base = project.open();
    assert_eq!(base.current().version(), first);
    base.library().release().unwrap();
    base.follow().unwrap();
    assert!(holds(&base, "Third"));
}

#[test]
fn retention_keeps_the_newest_versions_and_the_one_that_serves() {
    let mut project = Project::new(&HANDBOOK);
    project.config["keep"] = 3.into();
    let library = project.library();
    let build = |n| {
        project.write("docs/new.md", format!("Edition {n}"));
        library.build().unwrap().version.summary.id
    };
    let held = build(0);
    library.roll_back(Some(&held)).unwrap();
    let later: Vec<_> = (1..6).map(build).collect();
    let kept: Vec<_> = library
        .head()
        .unwrap()
        .versions
        .into_iter()
        .map(|entry| entry.summary.id)
        .collect();
    assert_eq!(kept, [&*held, &later[3], &later[4]]);
    assert_eq!(
        project
            .path("state/knowledge/handbook/versions")
            .read_dir()
            .unwrap()
            .count(),
        3
    );
}

#[test]
fn damage_to_any_file_makes_the_previous_version_serve_until_it_is_rebuilt() {
    let project = Project::new(&HANDBOOK);
    let first = project.open().current().version().to_owned();
    project.write("docs/new.md", "Second");
    let second = project.open().current().version().to_owned();
    for suffix in [
        "manifest.json",
        "chunks.bin",
        "facets.bin",
        ".i16",
        ".idx",
        ".term",
    ] {
        let is_target = |path: &String| path.contains(&second) && path.ends_with(suffix);
        let path = project
            .files("state")
            .iter()
            .map(|path| path.display().to_string())
            .find(is_target)
            .unwrap();
        let mut bytes = std::fs::read(&path).unwrap();
        bytes[20] ^= 1;
        std::fs::write(&path, bytes).unwrap();
        let base = project.open();
        assert_eq!(base.current().version(), first, "{suffix}");
        base.refresh().unwrap();
        assert_eq!(base.current().version(), second, "{suffix}");
    }
}

#[test]
fn a_damaged_only_version_is_built_again() {
    let project = Project::new(&HANDBOOK);
    project.open();
    std::fs::remove_file(
        project
            .files("state")
            .iter()
            .find(|path| path.ends_with("chunks.bin"))
            .unwrap(),
    )
    .unwrap();
    assert!(holds(&project.open(), "ORA-01555"));
}

#[test]
fn a_head_in_a_later_format_is_refused() {
    let project = Project::new(&[(
        "state/knowledge/handbook/head.json",
        r#"{"format": 2, "content": []}"#,
    )]);
    assert!(
        project
            .error()
            .contains("it has format 2, and this release reads 1")
    );
}

#[test]
fn writes_outlive_the_process_and_override_the_sources() {
    let project = Project::new(&HANDBOOK);
    let library = project.library();
    library.build().unwrap();
    assert_matches!(
        library.delete(&key("docs/typo.md")),
        Err(Error::NotFound(_))
    );
    let file = Upsert::File {
        id: "docs/refunds.md",
        content: b"# Refunds\n\nNow instant.",
    };
    library
        .upsert(
            vec![row(json!({"id": "faq", "text": "Vouchers"})), file],
            &Source::default(),
        )
        .unwrap();
    library.delete(&key("docs/errors.md")).unwrap();
    let half_bad = vec![
        row(json!({"id": "lost", "text": "Partial"})),
        row(json!({"text": "no id"})),
    ];
    assert!(library.upsert(half_bad, &Source::default()).is_err());
    drop(library);
    let base = project.open();
    let held = [
        "Vouchers",
        "instant",
        "five working",
        "ORA-01555",
        "Partial",
    ]
    .map(|text| holds(&base, text));
    assert_eq!(held, [true, true, false, false, false]);
    assert_eq!(
        base.library().build().unwrap().hidden,
        [key("docs/errors.md")]
    );
}

#[test]
fn an_erased_document_is_gone_from_every_version_despite_a_hold_and_a_broken_source() {
    let project = Project::new(&HANDBOOK);
    let base = project.open();
    base.library()
        .upsert(
            vec![row(json!({"id": "person", "text": "Quillfeather owes 40"}))],
            &Source::default(),
        )
        .unwrap();
    base.refresh().unwrap();
    let tainted = base.current().version().to_owned();
    project.write("docs/new.md", "Second");
    base.refresh().unwrap();
    assert!(base.at(&tainted).is_some());
    base.library().roll_back(None).unwrap();
    project.write("docs/broken.pdf", "");
    assert!(project.stores("state", "Quillfeather"));

    base.library().erase(&key("person")).unwrap();
    base.follow().unwrap();
    assert!(
        !project.stores("state", "uillfeather")
            && !holds(&base, "Quillfeather")
            && base.at(&tainted).is_none()
    );
    assert!(holds(&base, "ORA-01555") && !holds(&base, "Second"));
    std::fs::remove_file(project.path("docs/broken.pdf")).unwrap();
    let kept = base.library().head().unwrap().versions;
    assert_eq!(
        (kept.len(), &base.library().build().unwrap().version.seal),
        (2, &kept[1].seal)
    );
}

#[test]
fn several_openers_at_once_share_one_build() {
    let project = Project::new(&HANDBOOK);
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| project.open()))));
    assert_eq!(project.library().head().unwrap().revision, 1);
}

#[test]
fn two_configs_with_one_name_and_folder_never_serve_each_others_documents() {
    let mut project = Project::new(&[HANDBOOK[0], ("internal/pay.md", "Salaries")]);
    let public = project.open();
    project.config = json!({"sources": ["internal"]});
    let internal = project.open();
    public.follow().unwrap();
    assert!(holds(&internal, "Salaries") && !holds(&public, "Salaries"));
    public.refresh().unwrap();
    internal.follow().unwrap();
    assert!(holds(&internal, "Salaries") && !holds(&public, "Salaries"));
}
