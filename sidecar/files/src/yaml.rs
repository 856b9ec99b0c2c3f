mod outline;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

use self::outline::Outline;
use crate::error::FileError;
use crate::names::unknown_name;
use crate::text::read_text;

/// The parser's defaults refuse a large glossary or OpenAPI file. Aliases, which can explode, keep
/// their own limits.
const MAX_NODES: usize = 5_000_000;
const MAX_EVENTS: usize = 10_000_000;

/// A YAML (or JSON) file, kept so that faults found after parsing can still name their line.
#[derive(Debug, Clone)]
pub struct YamlFile {
    path: PathBuf,
    text: String,
}

impl YamlFile {
    /// Reads the file at `path`.
    pub fn read(path: &Path) -> Result<Self, FileError> {
        Ok(Self::new(path, read_text(path)?))
    }

    /// Treats `text` as the content of `path`.
    pub fn new(path: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            text: text.into(),
        }
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the file on disk still says what was read.
    pub fn is_current(&self) -> bool {
        read_text(&self.path).is_ok_and(|text| text == self.text)
    }

    /// Parses the file. Duplicate keys are errors, and only `true` and `false` are booleans.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        let mut options = serde_saphyr::Options::default();
        options.strict_booleans = true;
        options.with_snippet = false;
        if let Some(budget) = &mut options.budget {
            budget.max_nodes = MAX_NODES;
            budget.max_events = MAX_EVENTS;
        }
        serde_saphyr::from_str_with_options(&self.text, options).map_err(|error| FileError {
            path: self.path.clone(),
            line: error.location().map(|location| location.line()),
            cause: describe(error.original_error()),
        })
    }

    /// A fault in the value at `pointer`, such as `routes/2/upstream`, or in the nearest enclosing
    /// value that exists.
    pub fn error_at(&self, pointer: &str, cause: impl Display) -> FileError {
        let outline = self.parse::<Outline>().unwrap_or_default();
        FileError {
            line: outline.line_of(pointer),
            ..FileError::new(&self.path, cause)
        }
    }
}

/// The parser's error, in words that need no knowledge of Rust or of YAML's grammar.
fn describe(error: &Error) -> String {
    match error {
        Error::SerdeUnknownField {
            field, expected, ..
        } => unknown_name("key", field, expected),
        Error::SerdeUnknownVariant {
            variant, expected, ..
        } => unknown_name("value", variant, expected),
        Error::Unexpected {
            expected: "mapping start",
            ..
        } => "expected keys with values, as in `{key: value}`".to_owned(),
        Error::Unexpected {
            expected: "sequence start",
            ..
        } => "expected a list, as in `[a, b]`".to_owned(),
        Error::InvalidScalar {
            ty: "u8" | "u16" | "u32" | "u64" | "usize",
            ..
        } => "expected a whole number that is not negative or too large, with no quotes or unit"
            .to_owned(),
        _ => UserMessageFormatter.format_message(error).into_owned(),
    }
}
