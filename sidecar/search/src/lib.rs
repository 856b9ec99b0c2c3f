//! Embedders, BM25, FAISS, fusion and reranking, for passages, tools and memory alike.
//!
//! A [`HybridIndex`] holds numbered rows. A search asks the keyword index and the vector index for their best rows,
//! scores every such candidate both ways, and fuses the scores with a [`Weight`]. [`SmallIndex`] is the same thing in
//! memory, with the caller's own ids.

mod analysis;
mod cache;
mod classifier;
mod dense;
mod embedder;
mod error;
mod fusion;
mod hybrid;
mod keyword;
mod model;
mod name_or;
mod reranker;
mod rows;
mod small;

pub use analysis::{TermList, terms};
pub use cache::DiskCache;
pub use classifier::Classifier;
pub use dense::{DenseIndex, Vectors, dot};
pub use embedder::{
    DEFAULT_MODEL, Embedder, EmbedderConfig, EmbedderSettings, MULTILINGUAL_MODEL, Pooling, in_parallel,
};
pub use error::{Error, Result};
pub use fusion::{Adaptive, Candidates, Method, Scored, Signals, Weight};
pub use hybrid::{HybridIndex, HybridWriter, Probe};
pub use model::Runtime;
pub use name_or::NameOr;
pub use reranker::{Reranker, RerankerConfig};
pub use rows::RowSet;
pub use small::SmallIndex;

/// How many threads may run one model at once. Each holds its own copy of the weights.
fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(16));
    *CORES
}
