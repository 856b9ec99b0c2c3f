/// Why indexing or searching failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The keyword index failed.
    #[error("keyword index: {0}")]
    Keyword(#[from] tantivy::TantivyError),
    /// The vector index failed.
    #[error("vector index: {0}")]
    Vector(String),
    /// An index's file cannot be read or written.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;
