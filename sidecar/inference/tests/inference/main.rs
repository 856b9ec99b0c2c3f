//! The crate's behaviour, with the real default model, tantivy and FAISS.

mod embedder;
mod hybrid_search;

use std::path::Path;
use std::sync::Arc;

use signalbox_inference::{Embedder, EmbedderConfig};

fn default_embedder() -> Arc<Embedder> {
    Embedder::open(&EmbedderConfig::default(), Path::new(".")).unwrap()
}
