//! Runs models: embedders, rerankers and ONNX classifiers. It also downloads them, and caches what
//! they compute.

mod cache;
mod classifier;
mod embedder;
mod error;
mod hub;
mod model;
mod reranker;

pub use cache::DiskCache;
pub use classifier::Classifier;
pub use embedder::{
    DEFAULT_MODEL, Embedder, EmbedderConfig, EmbedderSettings, MULTILINGUAL_MODEL, Pooling,
    in_parallel,
};
pub use error::{Error, Result};
pub use hub::ModelSource;
pub use model::Runtime;
pub use reranker::{Reranker, RerankerConfig};

/// How many threads may run one model at once. Each holds its own copy of the weights.
fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
        std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(16)
    });
    *CORES
}
