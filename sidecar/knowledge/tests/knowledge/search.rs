use serde_json::{Value, json};
use signalbox_knowledge::{DocKey, Hit, Judgments, KnowledgeBase, Query, Source};

use crate::{HANDBOOK, Project, options, row, search};

fn ids(hits: &[Hit]) -> Vec<&str> {
    hits.iter().map(|hit| hit.doc_id.as_str()).collect()
}

fn passages(base: &KnowledgeBase, text: &str, with: Value) -> Vec<Hit> {
    base.current()
        .passages(&Query::new(text, &options(with)))
        .unwrap()
}

fn jsonl(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

#[test]
fn only_relevant_passages_are_injected_and_each_only_once() {
    let chinese = (
        "docs/zh.md",
        "# 发票\n\n电子发票会在订单完成后发送到您的邮箱。",
    );
    let base =
        Project::new(&[&HANDBOOK[..], &[("docs/z-copy.md", HANDBOOK[0].1), chinese]].concat())
            .open();
    assert_eq!(
        ids(&passages(&base, "When do I get my money back?", json!({}))),
        ["docs/refunds.md"]
    );
    assert_eq!(
        ids(&passages(&base, "I keep seeing ORA-01555", json!({}))),
        ["docs/errors.md"]
    );
    assert_eq!(
        ids(&passages(&base, "怎么开电子发票？", json!({}))),
        ["docs/zh.md"]
    );
    for unrelated in ["Write a poem about the moon", "今天天气怎么样", "hi", " "] {
        assert_eq!(passages(&base, unrelated, json!({})), [], "{unrelated}");
    }
    assert!(
        base.warnings()
            .concat()
            .contains("paraphrase-multilingual-MiniLM-L12-v2")
    );
}

#[test]
fn a_narrow_filter_still_returns_k_hits() {
    let guides =
        (0..150).map(|n| json!({"_id": format!("g{n}"), "text": format!("Refund guide {n}"), "year": 2020 + n % 2}));
    let rules = (0..4).map(
        |n| json!({"_id": format!("r{n}"), "text": "Zebras", "type": "rule", "year": 2020 + n}),
    );
    let project = Project::new(&[("docs/all.jsonl", &jsonl(guides.chain(rules)))]);
    let snapshot = project.open().current();
    let find = |filter| {
        snapshot
            .search(&Query::new(
                "refund guide",
                &options(json!({"k": 3, "filter": filter})),
            ))
            .unwrap()
    };
    assert_eq!(ids(&find(json!({"type": "rule"}))), ["r0", "r1", "r2"]);
    assert_eq!(
        ids(&find(json!({"Type": "Rule", "year": [2021, "2023"]}))),
        ["r1", "r3"]
    );
    assert_eq!(find(json!({"colour": "red"})), []);
}

fn tenants() -> Project {
    let rows = ["acme", "bolt"].map(
        |tenant| json!({"_id": "price", "tenant": tenant, "text": format!("{tenant} pays less")}),
    );
    let mut project = Project::new(&[
        ("docs/prices.jsonl", &jsonl(rows)),
        ("docs/all.md", "---\nshared: true\n---\nAll pay"),
    ]);
    project.multi_tenant = true;
    project
}

#[test]
fn a_tenant_sees_its_own_and_shared_documents_whatever_it_asks() {
    let project = tenants();
    let base = project.open();
    let seen = |tenant, with| {
        let hits = base
            .current()
            .search(&Query {
                tenant,
                ..Query::new("bolt pays", &options(with))
            })
            .unwrap();
        hits.into_iter()
            .map(|hit| hit.text)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect::<Vec<_>>()
    };
    assert_eq!(
        seen(Some("acme"), json!({"second_hop": true})),
        ["All pay", "acme pays less"]
    );
    assert_eq!(seen(None, json!({})), ["All pay"]);
    assert_eq!(
        seen(Some("acme"), json!({"filter": {"tenant": "bolt"}})),
        [""; 0]
    );

    let of_bolt = base
        .current()
        .search(&Query {
            tenant: Some("bolt"),
            ..Query::new("bolt", &options(json!({})))
        })
        .unwrap();
    assert_eq!(
        base.current()
            .chunk(&of_bolt[0].chunk_id, Some("acme"))
            .unwrap(),
        None
    );
    base.library()
        .delete(&DocKey {
            tenant: Some("acme".into()),
            id: "price".into(),
        })
        .unwrap();
    base.refresh().unwrap();
    assert_eq!(seen(Some("acme"), json!({})), ["All pay"]);
    assert_eq!(seen(Some("bolt"), json!({})), ["All pay", "bolt pays less"]);
}

#[test]
fn a_tenant_cannot_write_for_others() {
    let project = tenants();
    let (library, acme) = (
        project.library(),
        Source {
            tenant: Some("acme".into()),
            ..Source::default()
        },
    );
    for claim in [
        json!({"tenant": "bolt"}),
        json!({"shared": true}),
        json!({"metadata": {"Tenant": ["acme", "bolt"]}}),
    ] {
        let mut fields = claim.clone();
        (fields["id"], fields["text"]) = ("x".into(), "y".into());
        assert!(library.upsert(vec![row(fields)], &acme).is_err(), "{claim}");
    }
    assert!(
        library
            .upsert(
                vec![row(json!({"id": "x", "text": "y"}))],
                &Source::default()
            )
            .is_err()
    );
}

#[test]
fn with_tenants_an_unlabelled_document_fails_and_no_older_version_serves() {
    let mut project = Project::new(&HANDBOOK);
    project.open();
    project.multi_tenant = true;
    assert!(
        project
            .error()
            .contains("errors.md: `docs/errors.md` needs a `tenant`")
    );
    project.config = json!({"sources": [{"path": "docs", "shared": true}]});
    assert_eq!(search(&project.open(), "refund").len(), 3);
}

#[test]
fn the_second_hop_reaches_a_document_that_shares_nothing_with_the_question() {
    let noise =
        (0..12).map(|n| json!({"_id": n, "text": format!("The owner of service {n} is in the office on weekdays.")}));
    let chain = [
        json!({"_id": "service", "text": "The checkout service belongs to team Kestrel."}),
        json!({"_id": "team", "text": "Kestrel sits in Lisbon."}),
    ];
    let base = Project::new(&[("docs/all.jsonl", &jsonl(noise.chain(chain)))]).open();
    let question = "Where is the team behind checkout based?";
    assert_eq!(
        ids(&passages(&base, question, json!({"k": 2}))),
        ["service"]
    );
    assert_eq!(
        ids(&passages(
            &base,
            question,
            json!({"k": 2, "second_hop": true})
        )),
        ["service", "team"]
    );
}

#[test]
fn options_that_cannot_be_met_are_refused() {
    let base = Project::new(&HANDBOOK).open();
    for (with, cause) in [
        (json!({"k": 0}), "`k`"),
        (json!({"k": 1001}), "`k`"),
        (json!({"rerank": true}), "`reranker`"),
    ] {
        assert!(
            base.validate(&options(with))
                .unwrap_err()
                .to_string()
                .contains(cause)
        );
    }
    assert!(
        serde_json::from_value::<signalbox_knowledge::RetrievalOptions>(json!({"weight": 1.5}))
            .is_err()
    );
}

#[test]
fn evaluation_computes_the_standard_measures() {
    let queries = jsonl([
        json!({"_id": 1, "text": "ORA-01555"}),
        json!({"_id": 2, "text": "refund card"}),
    ]);
    let qrels = "query-id\tcorpus-id\tscore\n1\tdocs/errors.md\t1\n2\tdocs/refunds.md\t1\n2\tgone\t2\n2\tdocs/errors.md\t0\n";
    let project = Project::new(
        &[
            &HANDBOOK[..],
            &[("queries.jsonl", &queries), ("qrels.tsv", qrels)],
        ]
        .concat(),
    );
    let judgments =
        Judgments::read(&project.path("queries.jsonl"), &project.path("qrels.tsv")).unwrap();
    let quality = project
        .open()
        .current()
        .evaluate(&judgments, &options(json!({})), false)
        .unwrap()
        .quality;
    let second = 1.0 / (2.0 + 1.0 / 3f32.log2());
    assert!((quality.ndcg_at_10 - (1.0 + second) / 2.0).abs() < 1e-6);
    assert_eq!((quality.recall_at_5, quality.mrr_at_10), (0.75, 1.0));
}

#[test]
fn fitting_leaves_a_weight_that_does_not_suit_the_judgments() {
    let code = |n: u32| 48_213 + n * 7;
    let rows = (0..30).map(
        |n| json!({"_id": n, "text": format!("Ticket {} is about a printer in room {}", code(n), code(n + 1) * 10)}),
    );
    let queries = jsonl((0..30).map(|n| json!({"_id": n, "text": code(n).to_string()})));
    let qrels: String = (0..30).map(|n| format!("{n},{n}\n")).collect();
    let qrels = format!("query-id,corpus-id\n{qrels}");
    let mut project = Project::new(&[
        ("docs/a.jsonl", &jsonl(rows)),
        ("queries.jsonl", &queries),
        ("qrels.csv", &qrels),
    ]);
    project.config["weight"] = 0.into();
    let judgments =
        Judgments::read(&project.path("queries.jsonl"), &project.path("qrels.csv")).unwrap();
    let fit = project
        .open()
        .current()
        .evaluate(&judgments, &options(json!({})), true)
        .unwrap()
        .fit
        .unwrap();
    assert!(
        fit.present_ndcg_at_10 < 0.9 && fit.held_out_ndcg_at_10 > 0.97,
        "{fit:?}"
    );
}
