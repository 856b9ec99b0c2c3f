use serde_json::{Value, json};
use signalbox_knowledge::{Hit, KnowledgeBase, Query, RetrievalOptions};

use crate::support::{HANDBOOK, Project, jsonl, options};

fn doc_ids(hits: Vec<Hit>) -> Vec<String> {
    hits.into_iter().map(|hit| hit.doc_id).collect()
}

/// The documents whose passages a route with these options would inject.
fn injected(base: &KnowledgeBase, text: &str, with: Value) -> Vec<String> {
    doc_ids(
        base.current()
            .passages(&Query::new(text, &options(with)))
            .unwrap(),
    )
}

#[test]
fn only_relevant_passages_are_injected_and_each_only_once() {
    let project = Project::new(&HANDBOOK);
    project.write("docs/z-copy.md", HANDBOOK[0].1);
    project.write(
        "docs/zh.md",
        "# 发票\n\n电子发票会在订单完成后发送到您的邮箱。",
    );
    let base = project.open();
    for (question, document) in [
        ("When do I get my money back?", "docs/refunds.md"),
        ("I keep seeing ORA-01555", "docs/errors.md"),
        ("怎么开电子发票？", "docs/zh.md"),
    ] {
        assert_eq!(injected(&base, question, json!({})), [document]);
    }
    for unrelated in ["Write a poem about the moon", "今天天气怎么样", "hi", " "] {
        assert!(
            injected(&base, unrelated, json!({})).is_empty(),
            "{unrelated}"
        );
    }
    let hint = base.hint().unwrap();
    assert!(hint.contains("paraphrase-multilingual-MiniLM-L12-v2"));
}

#[test]
fn a_narrow_filter_still_returns_k_hits() {
    fn filtered(base: &KnowledgeBase, filter: Value) -> Vec<String> {
        let options = options(json!({"k": 3, "filter": filter}));
        doc_ids(
            base.current()
                .search(&Query::new("refund guide", &options))
                .unwrap(),
        )
    }

    let mut rows = Vec::new();
    for n in 0..150 {
        let text = format!("Refund guide {n}");
        rows.push(json!({"_id": format!("g{n}"), "text": text, "year": 2020 + n % 2}));
    }
    for n in 0..4 {
        let id = format!("r{n}");
        rows.push(json!({"_id": id, "text": "Zebras", "type": "rule", "year": 2020 + n}));
    }
    let base = Project::new(&[("docs/all.jsonl", &jsonl(rows))]).open();
    assert_eq!(filtered(&base, json!({"type": "rule"})), ["r0", "r1", "r2"]);
    assert_eq!(
        filtered(&base, json!({"Type": "Rule", "year": [2021, "2023"]})),
        ["r1", "r3"]
    );
    assert!(filtered(&base, json!({"colour": "red"})).is_empty());
}

#[test]
fn the_second_hop_reaches_a_document_that_shares_nothing_with_the_question() {
    let mut rows = Vec::new();
    for n in 0..12 {
        let text = format!("The owner of service {n} is in the office on weekdays.");
        rows.push(json!({"_id": n, "text": text}));
    }
    rows.push(json!({"_id": "service", "text": "The checkout service belongs to team Kestrel."}));
    rows.push(json!({"_id": "team", "text": "Kestrel sits in Lisbon."}));
    let base = Project::new(&[("docs/all.jsonl", &jsonl(rows))]).open();
    let question = "Where is the team behind checkout based?";
    assert_eq!(injected(&base, question, json!({"k": 2})), ["service"]);
    assert_eq!(
        injected(&base, question, json!({"k": 2, "second_hop": true})),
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
        let error = base.validate(&options(with)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(serde_json::from_value::<RetrievalOptions>(json!({"weight": 1.5})).is_err());
}
