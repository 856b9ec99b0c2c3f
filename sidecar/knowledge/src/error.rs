//! The error type of this crate.

use std::path::Path;

use signalbox_files::FileError;
use signalbox_ingest::ListError;

/// Why an operation on a knowledge base failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A source, or a file of Signalbox's own, cannot be read or written.
    #[error(transparent)]
    File(#[from] FileError),
    /// A model failed.
    #[error(transparent)]
    Model(#[from] signalbox_inference::Error),
    /// An index failed.
    #[error(transparent)]
    Search(#[from] signalbox_search::Error),
    /// The config or the request cannot be right.
    #[error("{0}")]
    Invalid(String),
    /// The version, document or chunk does not exist.
    #[error("{0}")]
    NotFound(String),
    /// A new version failed its checks, so it is kept but does not serve.
    #[error(
        "version {version} was not promoted: {}; `kb promote {version}` overrides this",
        failures.join("; ")
    )]
    Rejected {
        /// The version's id.
        version: String,
        /// Each check that failed.
        failures: Vec<String>,
    },
    /// A version's files are missing or differ from their checksums.
    #[error("version {version} is damaged: {cause}")]
    Damaged {
        /// The version's id.
        version: String,
        /// Which file is wrong, and how.
        cause: String,
    },
    /// Shared storage is out of reach, or another builder holds it.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    /// Whether the same call may succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Model(error) => error.is_retryable(),
            Self::Unavailable(_) => true,
            _ => false,
        }
    }
}

impl From<ListError> for Error {
    fn from(error: ListError) -> Self {
        match error {
            ListError::File(error) => Self::File(error),
            ListError::Exclude { .. } => Self::Invalid(error.to_string()),
        }
    }
}

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Adds the path of the file at fault to an error.
pub(crate) trait AtPath<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T, FileError>;
}

impl<T, E: std::fmt::Display> AtPath<T> for Result<T, E> {
    fn at(self, path: impl AsRef<Path>) -> Result<T, FileError> {
        self.map_err(|cause| FileError::new(path, cause))
    }
}
