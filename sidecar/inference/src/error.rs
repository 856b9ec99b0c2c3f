use std::fmt::Display;

use signalbox_files::FileError;

/// Why a model could not be loaded or run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A model's file is missing or unreadable.
    #[error(transparent)]
    File(#[from] FileError),
    /// A model cannot be loaded or run as configured.
    #[error("model {name}: {cause}")]
    Model {
        /// The model, as the config names it.
        name: String,
        /// What is wrong.
        cause: String,
    },
    /// A model is overloaded or out of reach for now.
    #[error("model {name} is unavailable: {cause}")]
    Unavailable {
        /// The model, as the config names it.
        name: String,
        /// What happened.
        cause: String,
    },
    /// A model's file cannot be read.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// Whether the same call may succeed later.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Unavailable { .. })
    }

    pub(crate) fn model(name: &str, cause: impl Display) -> Self {
        Self::Model {
            name: name.to_owned(),
            cause: format!("{cause:#}"),
        }
    }

    pub(crate) fn unavailable(name: &str, cause: impl Display) -> Self {
        Self::Unavailable {
            name: name.to_owned(),
            cause: cause.to_string(),
        }
    }
}

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;
