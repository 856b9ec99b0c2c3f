//! A mistake in the config, and where it is.

use signalbox_files::{FileError, YamlFile, unknown_name};

/// What is wrong, and where in the file.
#[derive(Debug)]
pub(crate) struct ConfigError {
    /// The keys and positions that lead to the value, such as `routes/0/upstream`.
    pointer: String,
    cause: String,
}

impl ConfigError {
    pub fn new(pointer: impl Into<String>, cause: impl ToString) -> Self {
        Self {
            pointer: pointer.into(),
            cause: cause.to_string(),
        }
    }

    /// The same error, with its line in `file`.
    pub fn in_file(self, file: &YamlFile) -> FileError {
        file.error_at(&self.pointer, self.cause)
    }
}

/// The position of `name` among the `known` names of its `kind`, or an error at `pointer`.
pub(crate) fn resolve<'n, N: AsRef<str> + ?Sized + 'n>(
    pointer: &str,
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = &'n N>,
) -> Result<usize, ConfigError> {
    let known: Vec<&str> = known.into_iter().map(N::as_ref).collect();
    match known.iter().position(|known| *known == name) {
        Some(position) => Ok(position),
        None => Err(ConfigError::new(pointer, unknown_name(kind, name, known))),
    }
}
