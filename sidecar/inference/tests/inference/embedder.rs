use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, mpsc};

use serde_json::{Value, json};
use signalbox_inference::Result;
use signalbox_inference::{Embedder, EmbedderConfig};
use signalbox_search::dot;

use crate::default_embedder;

fn open(config: Value) -> Result<Arc<Embedder>> {
    Embedder::open(&serde_json::from_value(config).unwrap(), Path::new("."))
}

#[test]
fn equal_configs_share_one_instance() {
    let embedder = default_embedder();
    assert!(Arc::ptr_eq(
        &embedder,
        &open(json!("Xenova/all-MiniLM-L6-v2")).unwrap()
    ));
    assert_eq!(embedder.dimensions(), 384);
}

#[test]
fn a_vector_does_not_depend_on_its_batch_mates() {
    let embedder = default_embedder();
    let others: Vec<String> = (0..40).map(|n| "filler text ".repeat(n)).collect();
    let mut batch: Vec<&str> = others.iter().map(String::as_str).collect();
    batch.push("Refunds take five days.");
    assert_eq!(
        embedder.embed_documents(&batch).unwrap()[40],
        embedder.embed_documents(&batch[40..]).unwrap()[0]
    );
}

#[test]
fn tract_agrees_with_onnx_runtime() {
    let (tract, int8) = (
        open(json!({"runtime": "tract"})).unwrap(),
        open(json!({"runtime": "onnxruntime"})).unwrap(),
    );
    let text = "How do I get my money back?";
    assert!(
        dot(
            &tract.embed_query(text).unwrap(),
            &int8.embed_query(text).unwrap()
        ) > 0.98
    );
    assert_ne!(tract.fingerprint(), int8.fingerprint());
}

#[test]
fn both_runtimes_read_the_same_middle_layer() {
    let text = "How do I get my money back?";
    let [tract, int8] = ["tract", "onnxruntime"].map(|runtime| {
        let config = serde_json::from_value(json!({"runtime": runtime})).unwrap();
        let embedder = Embedder::open_with_middle_layer(&config, Path::new(".")).unwrap();
        assert_eq!((embedder.layers(), embedder.dimensions()), (2, 768));
        assert_ne!(embedder.fingerprint(), default_embedder().fingerprint());
        embedder.embed_query(text).unwrap()
    });
    let cosine = |a: &[f32], b: &[f32]| dot(a, b) / (dot(a, a) * dot(b, b)).sqrt();
    assert!(cosine(&int8[..384], &default_embedder().embed_query(text).unwrap()) > 0.999);
    assert!(cosine(&int8[384..], &tract[384..]) > 0.98);
    assert!(cosine(&int8[384..], &int8[..384]) < 0.9);
}

#[test]
fn pooling_and_prefixes_change_the_vector_and_the_fingerprint() {
    let plain = default_embedder();
    let (first_token, prefixed) = (
        open(json!({"pooling": "cls"})).unwrap(),
        open(json!({"query_prefix": "q: "})).unwrap(),
    );
    assert!(
        dot(
            &plain.embed_query("refund").unwrap(),
            &first_token.embed_query("refund").unwrap()
        ) < 0.9
    );
    assert_eq!(
        prefixed.embed_query("refund").unwrap(),
        plain.embed_query("q: refund").unwrap()
    );
    assert_ne!(plain.fingerprint(), prefixed.fingerprint());
}

#[test]
fn the_default_model_knows_that_it_cannot_read_chinese() {
    let embedder = default_embedder();
    assert_eq!(
        (
            embedder.understands("reset my password"),
            embedder.understands("重置密码")
        ),
        (1.0, 0.0)
    );
}

#[test]
fn empty_and_huge_texts_are_embedded() {
    let embedder = default_embedder();
    for text in [String::new(), "长".repeat(1 << 20)] {
        let vector = embedder.embed_query(&text).unwrap();
        assert!((dot(&vector, &vector) - 1.0).abs() < 1e-4);
    }
}

#[test]
fn a_mistyped_setting_is_named() {
    let error = serde_json::from_value::<EmbedderConfig>(json!({"poling": "cls"})).unwrap_err();
    assert!(error.to_string().contains("poling"));
}

/// Answers each request with the next of `replies`, and passes on its first line and body.
fn scripted_server(replies: Vec<(u16, Value)>) -> (String, mpsc::Receiver<(String, Value)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (requests, seen)) = (
        format!("http://{}", listener.local_addr().unwrap()),
        mpsc::channel(),
    );
    std::thread::spawn(move || {
        for (status, reply) in replies {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            let head: Vec<String> = stream
                .by_ref()
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect();
            let length = head
                .iter()
                .find_map(|line| line.strip_prefix("content-length: "))
                .unwrap();
            let body =
                serde_json::from_reader(stream.by_ref().take(length.parse().unwrap())).unwrap();
            requests.send((head[0].clone(), body)).unwrap();
            write!(
                stream.get_mut(),
                "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{reply}"
            )
            .unwrap();
        }
    });
    (url, seen)
}

#[test]
fn a_server_gets_its_familys_prefix_and_is_retried_during_a_build() {
    let reversed =
        json!({"data": [{"index": 1, "embedding": [0, 2]}, {"index": 0, "embedding": [3, 0]}]});
    let (url, seen) = scripted_server(vec![(429, json!({})), (200, reversed)]);
    let embedder =
        open(json!({"url": url, "model": "intfloat/e5-small-v2", "dimensions": 2})).unwrap();
    assert_eq!(
        embedder.embed_documents(&["a", "b"]).unwrap(),
        [[1.0, 0.0], [0.0, 1.0]]
    );
    let (line, body) = seen.recv().unwrap();
    assert_eq!(
        (line.as_str(), &body["input"]),
        (
            "POST /v1/embeddings HTTP/1.1",
            &json!(["passage: a", "passage: b"])
        )
    );
}

#[test]
fn a_servers_bad_replies_are_errors_that_say_whether_to_retry() {
    let one = |embedding: Value| json!({"data": [{"embedding": embedding}]});
    let replies = vec![
        (503, json!({})),
        (200, json!({"data": []})),
        (200, one(json!([0, 0]))),
        (200, one(json!([1]))),
    ];
    let (url, _seen) = scripted_server(replies);
    let embedder = open(json!({"url": url, "model": "m", "dimensions": 2})).unwrap();
    let retryable: Vec<bool> = (0..4)
        .map(|_| embedder.embed_query("a").unwrap_err().is_retryable())
        .collect();
    assert_eq!(retryable, [true, false, false, false]);
}
