//! The crate's behaviour, with the real default model, tantivy and FAISS.

mod embedder;
mod hybrid_search;
mod remote_embedder;

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use signalbox_inference::{Embedder, EmbedderConfig};

fn default_embedder() -> Arc<Embedder> {
    Embedder::open(&EmbedderConfig::default(), Path::new(".")).unwrap()
}

fn open(config: Value) -> Arc<Embedder> {
    let config = serde_json::from_value(config).unwrap();
    Embedder::open(&config, Path::new(".")).unwrap()
}
