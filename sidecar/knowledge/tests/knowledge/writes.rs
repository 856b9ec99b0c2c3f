//! Documents that are written, deleted and erased through the API.

use std::assert_matches;

use serde_json::json;
use signalbox_knowledge::{Error, Source, Upsert};

use crate::support::{HANDBOOK, Project, finds, key, row, serving, write_document};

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
fn writes_outlive_the_process_and_override_the_sources() {
    let project = Project::new(&HANDBOOK);
    let library = project.library();
    library.build().unwrap();
    assert_matches!(
        library.delete(&key("docs/typo.md")),
        Err(Error::NotFound(_))
    );
    let faq = row(json!({"id": "faq", "text": "Vouchers"}));
    let file = Upsert::File {
        id: "docs/refunds.md",
        content: b"# Refunds\n\nNow instant.",
    };
    library.upsert(vec![faq, file], &Source::default()).unwrap();
    library.delete(&key("docs/errors.md")).unwrap();
    let half_bad = vec![
        row(json!({"id": "lost", "text": "Partial"})),
        row(json!({"text": "no id"})),
    ];
    assert!(library.upsert(half_bad, &Source::default()).is_err());
    drop(library);

    let base = project.open();
    for written in ["Vouchers", "instant"] {
        assert!(finds(&base, written), "{written}");
    }
    for absent in ["five working", "ORA-01555", "Partial"] {
        assert!(!finds(&base, absent), "{absent}");
    }
    assert_eq!(
        base.library().build().unwrap().hidden,
        [key("docs/errors.md")]
    );
}

#[test]
fn an_erased_document_is_gone_from_every_version_despite_a_hold_and_a_broken_source() {
    let project = Project::new(&HANDBOOK);
    let base = project.open();
    write_document(&base, "person", "Quillfeather owes 40");
    base.refresh().unwrap();
    let with_person = serving(&base);
    project.write("docs/new.md", "Second");
    base.refresh().unwrap();
    assert!(base.at(&with_person).is_some());
    base.library().roll_back(None).unwrap();
    project.write("docs/broken.pdf", "");
    assert!(project.stores("state", "Quillfeather"));

    base.library().erase(&key("person")).unwrap();
    base.follow().unwrap();
    // The index holds the word in lower case.
    assert!(!project.stores("state", "uillfeather"));
    assert!(!finds(&base, "Quillfeather"));
    assert!(base.at(&with_person).is_none());
    assert!(finds(&base, "ORA-01555"));
    assert!(!finds(&base, "Second"));

    project.remove("docs/broken.pdf");
    let kept = base.library().head().unwrap().versions;
    assert_eq!(kept.len(), 2);
    assert_eq!(
        base.library().build().unwrap().version.checksum,
        kept[1].checksum
    );
}
