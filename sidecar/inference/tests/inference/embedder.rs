use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use signalbox_inference::{Embedder, EmbedderConfig};
use signalbox_search::dot;

use crate::{default_embedder, open};

const QUESTION: &str = "How do I get my money back?";
/// The length of the default model's vectors.
const DIMENSIONS: usize = 384;

fn cosine(a: &[f32], b: &[f32]) -> f32 {
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
}

fn embed(embedder: &Embedder, text: &str) -> Vec<f32> {
    embedder.embed_query(text).unwrap()
}

#[test]
fn equal_configs_share_one_instance() {
    let embedder = default_embedder();
    let by_name = open(json!("Xenova/all-MiniLM-L6-v2"));
    assert!(Arc::ptr_eq(&embedder, &by_name));
    assert_eq!(embedder.dimensions(), DIMENSIONS);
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
    let tract = open(json!({"runtime": "tract"}));
    let int8 = open(json!({"runtime": "onnxruntime"}));
    assert!(dot(&embed(&tract, QUESTION), &embed(&int8, QUESTION)) > 0.98);
    assert_ne!(tract.fingerprint(), int8.fingerprint());
}

#[test]
fn both_runtimes_read_the_same_middle_layer() {
    let [tract, int8] = ["tract", "onnxruntime"].map(|runtime| {
        let config = serde_json::from_value(json!({"runtime": runtime})).unwrap();
        let embedder = Embedder::open_with_middle_layer(&config, Path::new(".")).unwrap();
        assert_eq!(embedder.layers(), 2);
        assert_eq!(embedder.dimensions(), 2 * DIMENSIONS);
        assert_ne!(embedder.fingerprint(), default_embedder().fingerprint());
        embed(&embedder, QUESTION)
    });
    let (last, middle) = int8.split_at(DIMENSIONS);
    assert!(cosine(last, &embed(&default_embedder(), QUESTION)) > 0.999);
    assert!(cosine(middle, &tract[DIMENSIONS..]) > 0.98);
    assert!(cosine(middle, last) < 0.9);
}

#[test]
fn pooling_changes_the_vector() {
    let mean = embed(&default_embedder(), "refund");
    let first_token = embed(&open(json!({"pooling": "cls"})), "refund");
    assert!(dot(&mean, &first_token) < 0.9);
}

#[test]
fn a_prefix_goes_before_the_query_and_changes_the_fingerprint() {
    let plain = default_embedder();
    let prefixed = open(json!({"query_prefix": "q: "}));
    assert_eq!(embed(&prefixed, "refund"), embed(&plain, "q: refund"));
    assert_ne!(plain.fingerprint(), prefixed.fingerprint());
}

#[test]
fn the_default_model_knows_that_it_cannot_read_chinese() {
    let embedder = default_embedder();
    assert_eq!(embedder.understands("reset my password"), 1.0);
    assert_eq!(embedder.understands("重置密码"), 0.0);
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
