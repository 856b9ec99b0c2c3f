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

/// Says that `name` is no known `kind`, and offers the nearest of the `known` names.
pub fn unknown_name(
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
) -> String {
    let name = start_of_name(name);
    let wanted = name.to_lowercase();
    let likeness =
        |candidate: &str| strsim::jaro_winkler(&wanted, &start_of_name(candidate).to_lowercase());
    let scored = known
        .into_iter()
        .map(|candidate| (likeness(candidate.as_ref()), candidate));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((_, nearest)) => {
            format!(
                "unknown {kind} `{name}`; the nearest valid name is `{}`",
                start_of_name(nearest.as_ref())
            )
        }
        None => format!("unknown {kind} `{name}`; none is defined"),
    }
}

/// As much of a name as an error quotes. One that a client or a model wrote may be of any length.
pub fn start_of_name(name: &str) -> &str {
    &name[..name.floor_char_boundary(128)]
}
