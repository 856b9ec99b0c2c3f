//! Data files with one row a line: tables and JSON lines.

mod row;
mod table;

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::row::Row;
use self::row::{Fields, column_name};
use crate::error::FileError;
use crate::text::read_text;

/// Reads a table (`.csv`, `.tsv`) or JSON lines (any other name), leaving out empty rows.
///
/// Column names are lower-cased, and a table's cells are strings. Its header is the first row that
/// names all of the `required` columns, which also settles the separator; with none required, the
/// first row as wide as most rows.
pub fn read_rows<T: DeserializeOwned>(
    path: &Path,
    required: &[&str],
) -> Result<Vec<Row<T>>, FileError> {
    let text = read_text(path)?;
    let untyped = if is_table(path) {
        table::read(path, &text, required)?
    } else {
        read_json_lines(path, &text)?
    };
    let mut rows = Vec::with_capacity(untyped.len());
    for Row { line, value } in untyped {
        let value = serde_json::from_value(Value::Object(value))
            .map_err(|error| FileError::at(path, line, error))?;
        rows.push(Row { line, value });
    }
    Ok(rows)
}

fn is_table(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("csv") || extension.eq_ignore_ascii_case("tsv")
}

fn read_json_lines(path: &Path, text: &str) -> Result<Vec<Row<Fields>>, FileError> {
    let mut rows = Vec::new();
    for (line, json) in (1..).zip(text.lines()) {
        if json.trim().is_empty() {
            continue;
        }
        let fields: Fields = serde_json::from_str(json).map_err(|error| {
            let cause = format!("expected one JSON object a line: {error}");
            FileError::at(path, line, cause)
        })?;
        let value = fields
            .into_iter()
            .map(|(key, value)| (column_name(&key), value))
            .collect();
        rows.push(Row { line, value });
    }
    Ok(rows)
}
