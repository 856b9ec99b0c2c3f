use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess};
use serde_saphyr::{Error, MessageFormatter, Spanned, UserMessageFormatter};

use crate::{FileError, read_text, unknown_name};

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
            // The defaults refuse a large glossary or OpenAPI file. Aliases, which can explode,
            // keep their own limits.
            (budget.max_nodes, budget.max_events) = (5_000_000, 10_000_000);
        }
        serde_saphyr::from_str_with_options(&self.text, options).map_err(|error| FileError {
            path: self.path.clone(),
            line: error.location().map(|location| location.line()),
            cause: cause(error.original_error()),
        })
    }

    /// A fault in the value at `pointer`, such as `routes/2/upstream`, or in the nearest enclosing
    /// value that exists.
    pub fn error_at(&self, pointer: &str, cause: impl Display) -> FileError {
        let outline = self.parse::<Outline>().unwrap_or_default();
        let lines = pointer.split('/').scan(&outline, |node, step| {
            let (_, line, child) = node.0.iter().find(|(name, ..)| name == step)?;
            *node = child;
            Some(*line)
        });
        FileError {
            line: lines.last(),
            ..FileError::new(&self.path, cause)
        }
    }
}

fn cause(error: &Error) -> String {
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

/// A document's structure without its values: each child's key or index, line and own children.
#[derive(Default)]
struct Outline(Vec<(String, u64, Outline)>);

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Outline::default())
    }
}

macro_rules! leaves {
    ($($visit:ident($($value:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $value)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> de::Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML value")
    }

    leaves!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Outline>>()? {
            self.0
                .push((self.0.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<Spanned<String>, Outline>()? {
            self.0.push((key.value, key.referenced.line(), value));
        }
        Ok(self)
    }
}
