//! The indexes, with the real tantivy and FAISS.

mod dense;
mod keyword;
mod weight;
