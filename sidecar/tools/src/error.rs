//! Errors of setup and of operators' commands.

/// Why the executor could not be set up. A call never fails with this: it has an [`Outcome`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file cannot be read or written.
    #[error(transparent)]
    File(#[from] signalbox_files::FileError),
    /// A secret is not set.
    #[error(transparent)]
    Secret(#[from] signalbox_files::MissingSecret),
    /// The embedder failed.
    #[error(transparent)]
    Model(#[from] signalbox_inference::Error),
    /// The index of the tools failed.
    #[error(transparent)]
    Search(#[from] signalbox_search::Error),
    /// The HTTP client cannot be built, as when the system has no root certificates.
    #[error("cannot make an HTTP client: {0}")]
    Client(#[from] reqwest::Error),
    /// Anything else, in words.
    #[error("{0}")]
    Other(String),
}
