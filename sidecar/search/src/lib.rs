//! BM25, FAISS and fusion, for passages, tools and memory alike.
//!
//! A [`HybridIndex`] holds numbered rows. A search asks the keyword index and the vector index for
//! their best rows, scores every such candidate both ways, and fuses the scores with a [`Weight`].
//! [`SmallIndex`] is the same thing in memory, with the caller's own ids.

mod analysis;
mod dense;
mod error;
mod fusion;
mod hybrid;
mod keyword;
mod rows;
mod small;

pub use analysis::{TermList, latin_share, terms};
pub use dense::{DenseIndex, Vectors, dot};
pub use error::{Error, Result};
pub use fusion::{Adaptive, Candidates, Method, Scored, Signals, Weight};
pub use hybrid::{HybridIndex, HybridWriter, Probe};
pub use rows::RowSet;
pub use small::SmallIndex;
