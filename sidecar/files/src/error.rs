use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

/// A fault in a user's file, shown as `path:line: cause`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct FileError {
    /// The file at fault.
    pub path: PathBuf,
    /// The line at fault, counted from 1.
    pub line: Option<u64>,
    /// What is wrong and, where it is known, what to do.
    pub cause: String,
}

impl FileError {
    /// A fault in the file as a whole.
    pub fn new(path: impl AsRef<Path>, cause: impl Display) -> Self {
        Self {
            path: path.as_ref().to_owned(),
            line: None,
            cause: cause.to_string(),
        }
    }

    /// A fault on one line.
    pub fn at(path: impl AsRef<Path>, line: u64, cause: impl Display) -> Self {
        Self {
            line: Some(line),
            ..Self::new(path, cause)
        }
    }
}

impl Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.path.display(), self.cause),
            None => write!(f, "{}: {}", self.path.display(), self.cause),
        }
    }
}
