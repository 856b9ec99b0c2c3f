use serde_json::json;

use crate::{chunks, outline, read};

#[test]
fn a_row_with_a_text_is_a_document() {
    let row = json!({"_id": 7, "title": "T", "text": "Hello.", "metadata": {"Lang": "en"}});
    let file = format!("\n{row}\n");
    let documents = read("a.jsonl", &file).unwrap();
    assert_eq!(documents[0].id, "7");
    assert_eq!(documents[0].metadata["lang"], ["en"]);
    assert_eq!(
        outline(&chunks("a.jsonl", &file)),
        [("T", "Hello.", [2, 2])]
    );
}

#[test]
fn a_record_reads_as_columns_and_values() {
    let file = "Our FAQ\n\nQuestion;Answer\nOpen?;At nine\nClosed?;At five\n";
    assert_eq!(
        outline(&chunks("faq.csv", file)),
        [
            ("", "question: Open?\nanswer: At nine", [4, 4]),
            ("", "question: Closed?\nanswer: At five", [5, 5])
        ]
    );
}
