use serde_json::{Value, json};
use signalbox_knowledge::{DocKey, Hit, KnowledgeBase, Query, Source};

use crate::support::{HANDBOOK, Project, jsonl, options, row, search};

/// Two tenants have a document with the same id, and share another.
fn project_with_tenants() -> Project {
    let prices = ["acme", "bolt"].map(
        |tenant| json!({"_id": "price", "tenant": tenant, "text": format!("{tenant} pays less")}),
    );
    let mut project = Project::new(&[
        ("docs/prices.jsonl", &jsonl(prices)),
        ("docs/all.md", "---\nshared: true\n---\nAll pay"),
    ]);
    project.multi_tenant = true;
    project
}

fn search_as(base: &KnowledgeBase, tenant: Option<&str>, text: &str, with: Value) -> Vec<Hit> {
    let options = options(with);
    let query = Query {
        tenant,
        ..Query::new(text, &options)
    };
    base.current().search(&query).unwrap()
}

fn visible_texts(base: &KnowledgeBase, tenant: Option<&str>, with: Value) -> Vec<String> {
    let hits = search_as(base, tenant, "bolt pays", with);
    let mut texts: Vec<_> = hits.into_iter().map(|hit| hit.text).collect();
    texts.sort();
    texts
}

#[test]
fn a_tenant_sees_its_own_and_shared_documents_whatever_it_asks() {
    let project = project_with_tenants();
    let base = project.open();
    let acme = Some("acme");
    assert_eq!(
        visible_texts(&base, acme, json!({"second_hop": true})),
        ["All pay", "acme pays less"]
    );
    assert_eq!(visible_texts(&base, None, json!({})), ["All pay"]);
    assert!(visible_texts(&base, acme, json!({"filter": {"tenant": "bolt"}})).is_empty());

    let of_bolt = search_as(&base, Some("bolt"), "bolt", json!({})).remove(0);
    assert_eq!(base.current().chunk(&of_bolt.chunk_id, acme).unwrap(), None);
}

#[test]
fn deleting_a_tenants_document_leaves_anothers_of_the_same_id() {
    let project = project_with_tenants();
    let base = project.open();
    let key = DocKey {
        tenant: Some("acme".into()),
        id: "price".into(),
    };
    base.library().delete(&key).unwrap();
    base.refresh().unwrap();
    assert_eq!(visible_texts(&base, Some("acme"), json!({})), ["All pay"]);
    assert_eq!(
        visible_texts(&base, Some("bolt"), json!({})),
        ["All pay", "bolt pays less"]
    );
}

#[test]
fn a_tenant_cannot_write_for_others() {
    let project = project_with_tenants();
    let library = project.library();
    let acme = Source {
        tenant: Some("acme".into()),
        ..Source::default()
    };
    for claim in [
        json!({"id": "x", "text": "y", "tenant": "bolt"}),
        json!({"id": "x", "text": "y", "shared": true}),
        json!({"id": "x", "text": "y", "metadata": {"Tenant": ["acme", "bolt"]}}),
    ] {
        assert!(
            library.upsert(vec![row(claim.clone())], &acme).is_err(),
            "{claim}"
        );
    }
    let unlabelled = row(json!({"id": "x", "text": "y"}));
    assert!(
        library
            .upsert(vec![unlabelled], &Source::default())
            .is_err()
    );
}

#[test]
fn with_tenants_an_unlabelled_document_fails_and_no_older_version_serves() {
    let mut project = Project::new(&HANDBOOK);
    project.open();
    project.multi_tenant = true;
    project.assert_open_fails("errors.md: `docs/errors.md` needs a `tenant`");
    project.config = json!({"sources": [{"path": "docs", "shared": true}]});
    assert_eq!(search(&project.open(), "refund").len(), 3);
}
