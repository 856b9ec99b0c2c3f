//! BM25, FAISS and fusion, for passages, tools and memory alike.
//!
//! A [`HybridIndex`] holds numbered rows. A search asks the keyword index and the vector index for
//! their best rows, scores every such candidate both ways, and fuses the scores with a [`Weight`].
//! [`SmallIndex`] is the same thing in memory, with the caller's own ids.

mod analysis;
mod dense;
mod error;
mod fusion;
mod hit;
mod hybrid;
mod keyword;
mod row_set;
mod signals;
mod small;
mod weight;

pub use analysis::{TermList, latin_share, terms};
pub use dense::{DenseIndex, Vectors, dot};
pub use error::{Error, Result};
pub use fusion::{Candidates, Scored};
pub use hit::Hit;
pub use hybrid::{HybridIndex, HybridWriter, Probe};
pub use row_set::RowSet;
pub use signals::Signals;
pub use small::SmallIndex;
pub use weight::{Adaptive, Method, Weight};
