use signalbox_search::{Scored, SmallIndex};

use crate::default_embedder;

type Index = SmallIndex<&'static str>;

fn index_of(entries: &[(&'static str, &str)]) -> Index {
    let embedder = default_embedder();
    let texts: Vec<&str> = entries.iter().map(|(_, text)| *text).collect();
    let vectors = embedder.embed_documents(&texts).unwrap();
    let mut rows = Vec::new();
    for (&(id, text), vector) in entries.iter().zip(vectors) {
        rows.push((id, text.to_owned(), vector));
    }
    SmallIndex::new(embedder.dimensions(), rows).unwrap()
}

fn search(
    index: &Index,
    query: &str,
    k: usize,
    allow: fn(&&str) -> bool,
) -> Vec<(&'static str, Scored)> {
    let embedder = default_embedder();
    let vector = embedder.embed_query(query).unwrap();
    let probe = embedder.probe(query, &vector, k).unwrap();
    let hits = index.search(probe, allow).unwrap();
    hits.into_iter().map(|(id, scored)| (*id, scored)).collect()
}

fn handbook() -> Index {
    let entries = [
        (
            "refund",
            "Refunds reach your card within five working days.",
        ),
        ("snapshot", "ORA-01555 means that a snapshot is too old."),
        ("deadlock", "ORA-00060 means that a deadlock was detected."),
        ("orders", "Call createOrder to place a purchase."),
        ("limits", "限流插件使用漏桶算法限制单个客户端的请求速率"),
        ("tracing", "链路追踪插件把每个请求的耗时上报给收集器"),
    ];
    index_of(&entries)
}

#[test]
fn meaning_identifiers_and_chinese_each_find_their_text() {
    let index = handbook();
    for (query, expected) in [
        ("when do I get my money back", "refund"),
        ("ora-01555", "snapshot"),
        ("00060", "deadlock"),
        ("create_order", "orders"),
        ("漏桶算法", "limits"),
        ("桶", "limits"),
        (r#"snapshot: {0} -x "open"#, "snapshot"),
    ] {
        let (best, _) = search(&index, query, 1, |_| true)[0];
        assert_eq!(best, expected, "{query}");
    }
}

#[test]
fn only_allowed_ids_come_back() {
    let index = handbook();
    let hits = search(&index, "ORA-01555", 3, |id| *id == "refund");
    let ids: Vec<&str> = hits.iter().map(|(id, _)| *id).collect();
    assert_eq!(ids, ["refund"]);
    assert!(search(&index, "ORA-01555", 3, |_| false).is_empty());
}

#[test]
fn an_empty_index_and_an_empty_query_are_not_errors() {
    assert!(search(&index_of(&[]), "a b", 3, |_| true).is_empty());
    let hits = search(&handbook(), "", 3, |_| true);
    assert!(hits.iter().all(|(_, scored)| scored.score.is_finite()));
}
