use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{FileError, read_text};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many records of titles and notes may stand above a table's header.
const PREAMBLE_RECORDS: usize = 20;
const LAST_ROW: &str = "end";

/// One row of a data file.
#[derive(Debug, Clone, PartialEq)]
pub struct Row<T> {
    /// The line on which the row starts, counted from 1.
    pub line: u64,
    /// The row's content.
    pub value: T,
}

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
    let is_table = path
        .extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("csv") || end.eq_ignore_ascii_case("tsv"));
    let rows = if is_table {
        table_rows(path, &text, required)?
    } else {
        json_rows(path, &text)?
    };
    rows.into_iter()
        .map(
            |Row { line, value }| match serde_json::from_value(Value::Object(value)) {
                Ok(value) => Ok(Row { line, value }),
                Err(error) => Err(FileError::at(path, line, error)),
            },
        )
        .collect()
}

type Fields = Map<String, Value>;

fn column_name(name: &str) -> String {
    name.trim().to_lowercase()
}

fn json_rows(path: &Path, text: &str) -> Result<Vec<Row<Fields>>, FileError> {
    let lines = (1..)
        .zip(text.lines())
        .filter(|(_, json)| !json.trim().is_empty());
    lines
        .map(|(line, json)| match serde_json::from_str::<Fields>(json) {
            Ok(fields) => Ok(Row {
                line,
                value: fields
                    .into_iter()
                    .map(|(k, v)| (column_name(&k), v))
                    .collect(),
            }),
            Err(error) => Err(FileError::at(
                path,
                line,
                format!("expected one JSON object a line: {error}"),
            )),
        })
        .collect()
}

/// The rows that hold anything, without their empty trailing cells.
fn records(text: &str, separator: u8) -> impl Iterator<Item = Row<Vec<String>>> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // A flexible reader over valid UTF-8 in memory has no way to fail.
    reader.into_records().flatten().filter_map(move |record| {
        let position = record.position()?;
        // A record's position is where the previous one ended, before any blank lines.
        let blank_lines = text
            .bytes()
            .skip(position.byte() as usize)
            .take_while(|&byte| byte == b'\n')
            .count();
        let mut cells: Vec<String> = record.iter().map(|cell| cell.trim().to_owned()).collect();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
        Some(Row {
            line: position.line() + blank_lines as u64,
            value: cells,
        })
    })
}

/// The header's position among the records, and its column names, if `separator` yields one.
fn find_header(text: &str, separator: u8, required: &[&str]) -> Option<(usize, Vec<String>)> {
    let first: Vec<Vec<String>> = records(text, separator)
        .take(2 * PREAMBLE_RECORDS)
        .map(|row| row.value.iter().map(|cell| column_name(cell)).collect())
        .collect();
    let rows_as_wide = |width: usize| first.iter().filter(|cells| cells.len() == width).count();
    let usual_width = first
        .iter()
        .map(Vec::len)
        .max_by_key(|&width| (rows_as_wide(width), width))?;
    first
        .into_iter()
        .take(PREAMBLE_RECORDS)
        .enumerate()
        .find(|(_, names)| match required {
            [] => names.len() >= usual_width,
            _ => required
                .iter()
                .all(|wanted| names.iter().any(|name| name == wanted)),
        })
}

fn table_rows(path: &Path, text: &str, required: &[&str]) -> Result<Vec<Row<Fields>>, FileError> {
    let headers = SEPARATORS
        .iter()
        .rev()
        .filter_map(|&s| Some((s, find_header(text, s, required)?)));
    let Some((separator, (position, names))) = headers.max_by_key(|(_, (_, names))| names.len())
    else {
        let missing = || {
            FileError::new(
                path,
                format!(
                    "found no header row with the columns {}",
                    required.join(", ")
                ),
            )
        };
        return required.is_empty().then(Vec::new).ok_or_else(missing);
    };
    if let Some((_, name)) = names
        .iter()
        .enumerate()
        .find(|(i, name)| !name.is_empty() && names[..*i].contains(name))
    {
        return Err(FileError::new(
            path,
            format!("two columns are named `{name}`"),
        ));
    }
    // A quote that never closes would silently take in all later rows, and so takes in this one
    // too.
    let mut rows: Vec<_> = records(&format!("{text}\n{LAST_ROW}"), separator).collect();
    if let Some(Row { line, .. }) = rows.pop().filter(|last| last.value != [LAST_ROW]) {
        return Err(FileError::at(
            path,
            line,
            "a quote in this row never closes; quote its cell and double that quote",
        ));
    }
    (rows.into_iter().skip(position + 1))
        .map(
            |Row {
                 line,
                 value: mut cells,
             }| {
                if cells.len() > names.len() {
                    let (cells, columns, separator) =
                        (cells.len(), names.len(), char::from(separator));
                    let cause = format!(
                        "{cells} cells under {columns} columns; quote cells that hold {separator:?}"
                    );
                    return Err(FileError::at(path, line, cause));
                }
                cells.resize(names.len(), String::new());
                Ok(Row {
                    line,
                    value: names
                        .iter()
                        .cloned()
                        .zip(cells.into_iter().map(Value::String))
                        .collect(),
                })
            },
        )
        .collect()
}
