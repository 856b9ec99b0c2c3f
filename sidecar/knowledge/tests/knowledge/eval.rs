use serde_json::json;
use signalbox_knowledge::{Evaluation, Judgments, RetrievalOptions};

use crate::support::{HANDBOOK, Project, jsonl};

fn evaluate(project: &Project, qrels: &str, fit: bool) -> Evaluation {
    let judgments = Judgments::read(&project.path("queries.jsonl"), &project.path(qrels)).unwrap();
    let snapshot = project.open().current();
    snapshot
        .evaluate(&judgments, &RetrievalOptions::default(), fit)
        .unwrap()
}

#[test]
fn evaluation_computes_the_standard_measures() {
    let project = Project::new(&HANDBOOK);
    let queries = [
        json!({"_id": 1, "text": "ORA-01555"}),
        json!({"_id": 2, "text": "refund card"}),
    ];
    project.write("queries.jsonl", jsonl(queries));
    let qrels = "query-id\tcorpus-id\tscore\n\
        1\tdocs/errors.md\t1\n\
        2\tdocs/refunds.md\t1\n\
        2\tgone\t2\n\
        2\tdocs/errors.md\t0\n";
    project.write("qrels.tsv", qrels);

    let quality = evaluate(&project, "qrels.tsv", false).quality;
    let second_ndcg = 1.0 / (2.0 + 1.0 / 3f32.log2());
    assert!((quality.ndcg_at_10 - (1.0 + second_ndcg) / 2.0).abs() < 1e-6);
    assert_eq!(quality.recall_at_5, 0.75);
    assert_eq!(quality.mrr_at_10, 1.0);
}

#[test]
fn fitting_leaves_a_weight_that_does_not_suit_the_judgments() {
    let mut documents = Vec::new();
    let mut queries = Vec::new();
    let mut qrels = String::from("query-id,corpus-id\n");
    for n in 0..30 {
        let ticket = 48_213 + n * 7;
        let room = (ticket + 7) * 10;
        let text = format!("Ticket {ticket} is about a printer in room {room}");
        documents.push(json!({"_id": n, "text": text}));
        queries.push(json!({"_id": n, "text": ticket.to_string()}));
        qrels += &format!("{n},{n}\n");
    }
    let mut project = Project::new(&[
        ("docs/a.jsonl", &jsonl(documents)),
        ("queries.jsonl", &jsonl(queries)),
        ("qrels.csv", &qrels),
    ]);
    project.config["weight"] = 0.into();

    let fit = evaluate(&project, "qrels.csv", true).fit.unwrap();
    assert!(fit.present_ndcg_at_10 < 0.9, "{fit:?}");
    assert!(fit.held_out_ndcg_at_10 > 0.97, "{fit:?}");
}
