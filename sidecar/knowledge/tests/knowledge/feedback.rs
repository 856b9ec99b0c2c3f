use serde_json::{Value, json};
use signalbox_knowledge::{Judgments, KnowledgeBase, Query, Result};

use crate::{HANDBOOK, Project, options, search};

fn tell(base: &KnowledgeBase, mut feedback: Value) -> Result<Vec<String>> {
    feedback["version"] = base.current().version().into();
    base.record_feedback(serde_json::from_value(feedback).unwrap())
}

#[test]
fn wrong_answers_name_their_documents_and_become_judgments() {
    let project = Project::new(&HANDBOOK);
    let base = project.open();
    let [refunds, shipping] =
        ["refund", "parcels"].map(|text| search(&base, text).remove(0).chunk_id);
    let both = json!({"verdict": "wrong", "sources": format!("{refunds}, {shipping}"), "comment": "It took ten"});
    assert_eq!(
        tell(&base, both).unwrap(),
        ["docs/refunds.md", "docs/shipping.md"]
    );
    tell(&base, json!({"verdict": "helpful", "sources": [refunds], "query": "money back?", "intent": "refund"}))
        .unwrap();
    tell(
        &base,
        json!({"verdict": "wrong", "query": "ORA-01555", "expected_doc_id": "docs/errors.md"}),
    )
    .unwrap();
    assert!(tell(&base, json!({"verdict": "wrong", "sources": ["feed"]})).is_err());

    let report = project.library().report().unwrap();
    let worst: Vec<_> = report
        .documents
        .iter()
        .map(|record| (&*record.doc_id, record.wrong, record.helpful))
        .collect();
    assert_eq!(
        worst,
        [("docs/shipping.md", 1, 0), ("docs/refunds.md", 1, 1)]
    );
    report.export(&project.path("out")).unwrap();
    let judgments = Judgments::read(
        &project.path("out/queries.jsonl"),
        &project.path("out/qrels.tsv"),
    )
    .unwrap();
    let evaluation = base
        .current()
        .evaluate(&judgments, &options(json!({})), false)
        .unwrap();
    assert_eq!(
        (evaluation.queries, evaluation.quality.ndcg_at_10),
        (2, 1.0)
    );
    assert!(project.stores("out", r#"{"text":"money back?","label":"refund"}"#));
}

#[test]
fn unanswered_queries_are_clustered_and_stored_only_on_request() {
    let mut project = Project::new(&HANDBOOK);
    for (recorded, expected) in [
        (false, vec![]),
        (
            true,
            vec![(3, "how do I reset my password"), (1, "best pizza in town")],
        ),
    ] {
        project.config["record_unanswered"] = recorded.into();
        let base = project.open();
        for text in [
            "how do I reset my password",
            "best pizza in town",
            "forgot password",
            "how do I reset my password",
            "refund",
        ] {
            base.current()
                .passages(&Query::new(text, &options(json!({}))))
                .unwrap();
        }
        let clusters = base.library().report().unwrap().unanswered;
        assert_eq!(
            clusters
                .iter()
                .map(|cluster| (cluster.count, &*cluster.queries[0]))
                .collect::<Vec<_>>(),
            expected
        );
        assert_eq!(project.stores("state", "pizza"), recorded);
    }
}
