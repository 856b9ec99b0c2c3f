//! Embedders, BM25, FAISS, fusion and reranking.
