use serde_json::{Value, json};
use signalbox_knowledge::{Judgments, KnowledgeBase, Query, Result, RetrievalOptions};

use crate::support::{HANDBOOK, Project, search, serving};

fn rate(base: &KnowledgeBase, mut feedback: Value) -> Result<Vec<String>> {
    feedback["version"] = serving(base).into();
    base.record_feedback(serde_json::from_value(feedback).unwrap())
}

#[test]
fn wrong_answers_name_their_documents_and_become_judgments() {
    let project = Project::new(&HANDBOOK);
    let base = project.open();
    let refunds = search(&base, "refund").remove(0).chunk_id;
    let shipping = search(&base, "parcels").remove(0).chunk_id;

    let both = format!("{refunds}, {shipping}");
    let wrong = json!({"verdict": "wrong", "sources": both, "comment": "It took ten"});
    assert_eq!(
        rate(&base, wrong).unwrap(),
        ["docs/refunds.md", "docs/shipping.md"]
    );
    let helpful = json!({
        "verdict": "helpful", "sources": [refunds], "query": "money back?", "intent": "refund",
    });
    rate(&base, helpful).unwrap();
    let corrected =
        json!({"verdict": "wrong", "query": "ORA-01555", "expected_doc_id": "docs/errors.md"});
    rate(&base, corrected).unwrap();
    let unknown_chunk = json!({"verdict": "wrong", "sources": ["feed"]});
    assert!(rate(&base, unknown_chunk).is_err());

    let report = project.library().report().unwrap();
    let worst: Vec<_> = report
        .documents
        .iter()
        .map(|record| (record.doc_id.as_str(), record.wrong, record.helpful))
        .collect();
    assert_eq!(
        worst,
        [("docs/shipping.md", 1, 0), ("docs/refunds.md", 1, 1)]
    );

    let out = project.path("out");
    report.export(&out).unwrap();
    let judgments = Judgments::read(&out.join("queries.jsonl"), &out.join("qrels.tsv")).unwrap();
    let options = RetrievalOptions::default();
    let evaluation = base
        .current()
        .evaluate(&judgments, &options, false)
        .unwrap();
    assert_eq!(evaluation.queries, 2);
    assert_eq!(evaluation.quality.ndcg_at_10, 1.0);
    assert!(project.stores("out", r#"{"text":"money back?","label":"refund"}"#));
}

const PASSWORD: &str = "how do I reset my password";
const PIZZA: &str = "best pizza in town";

fn ask_questions(base: &KnowledgeBase) {
    let options = RetrievalOptions::default();
    for text in [PASSWORD, PIZZA, "forgot password", PASSWORD, "refund"] {
        base.current()
            .passages(&Query::new(text, &options))
            .unwrap();
    }
}

#[test]
fn unanswered_queries_are_not_stored_by_default() {
    let project = Project::new(&HANDBOOK);
    let base = project.open();
    ask_questions(&base);
    assert_eq!(base.library().report().unwrap().unanswered, []);
    assert!(!project.stores("state", "pizza"));
}

#[test]
fn recorded_unanswered_queries_are_clustered() {
    let mut project = Project::new(&HANDBOOK);
    project.config["record_unanswered"] = true.into();
    let base = project.open();
    ask_questions(&base);
    let clusters = base.library().report().unwrap().unanswered;
    let topics: Vec<_> = clusters
        .iter()
        .map(|cluster| (cluster.count, cluster.queries[0].as_str()))
        .collect();
    assert_eq!(topics, [(3, PASSWORD), (1, PIZZA)]);
    assert!(project.stores("state", "pizza"));
}
