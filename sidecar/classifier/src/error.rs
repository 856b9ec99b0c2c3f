//! The errors of this crate.

use signalbox_files::FileError;
use signalbox_intent::LoadError;

/// Why the two sections could not be compiled.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A value in the config is wrong.
    #[error("{}: {cause}", pointer.replace('/', "."))]
    Config {
        /// Where the value is, such as `intents/rules/refund`.
        pointer: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A file that the config names is wrong.
    #[error(transparent)]
    File(#[from] FileError),
    /// The encoder or the classifier failed.
    #[error(transparent)]
    Model(#[from] signalbox_inference::Error),
    /// A part that was just built does not load.
    #[error(transparent)]
    Part(#[from] LoadError),
}

impl Error {
    pub(crate) fn config(pointer: impl Into<String>, cause: impl ToString) -> Self {
        Self::Config {
            pointer: pointer.into(),
            cause: cause.to_string(),
        }
    }
}

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;
