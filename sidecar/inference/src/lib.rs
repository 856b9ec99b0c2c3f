//! Runs models: embedders, rerankers and ONNX classifiers. It also downloads them, and caches what
//! they compute.

mod cache;
mod classifier;
mod embedder;
mod error;
mod hub;
mod model;
mod parallel;
mod reranker;
mod runtime;

pub use cache::DiskCache;
pub use classifier::Classifier;
pub use embedder::{
    DEFAULT_MODEL, Embedder, EmbedderConfig, EmbedderSettings, MULTILINGUAL_MODEL, Pooling,
};
pub use error::{Error, Result};
pub use hub::ModelSource;
pub use parallel::in_parallel;
pub use reranker::{Reranker, RerankerConfig};
pub use runtime::Runtime;
