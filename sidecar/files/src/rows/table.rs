//! Tables as spreadsheets save them: with any common separator, and with titles above the header.

use std::path::Path;

use serde_json::Value;

use super::row::{Fields, Row, column_name};
use crate::error::FileError;

/// In order of preference.
const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many records of titles and notes may stand above a table's header.
const MAX_PREAMBLE_RECORDS: usize = 20;
/// The one cell of a record that is appended to the text, to detect a quote that never closes.
const SENTINEL: &str = "end";

/// A row's cells, in the order of the columns.
type Record = Row<Vec<String>>;

struct Header {
    separator: u8,
    /// Its position among the records.
    position: usize,
    columns: Vec<String>,
}

pub(super) fn read(
    path: &Path,
    text: &str,
    required: &[&str],
) -> Result<Vec<Row<Fields>>, FileError> {
    let Some(header) = Header::find(text, required) else {
        if required.is_empty() {
            return Ok(Vec::new());
        }
        let columns = required.join(", ");
        let cause = format!("found no header row with the columns {columns}");
        return Err(FileError::new(path, cause));
    };
    if let Some(name) = header.duplicate_column() {
        return Err(FileError::new(
            path,
            format!("two columns are named `{name}`"),
        ));
    }
    let records = all_records(path, text, header.separator)?;
    let body = records.into_iter().skip(header.position + 1);
    body.map(|record| header.name_cells(path, record)).collect()
}

impl Header {
    /// The header under the separator that gives it the most columns.
    fn find(text: &str, required: &[&str]) -> Option<Self> {
        // Of several that are equally wide, `max_by_key` takes the last.
        SEPARATORS
            .into_iter()
            .rev()
            .filter_map(|separator| Self::find_with(separator, text, required))
            .max_by_key(|header| header.columns.len())
    }

    fn find_with(separator: u8, text: &str, required: &[&str]) -> Option<Self> {
        // The sample reaches past the longest preamble, so that it shows the table's usual width.
        let sample: Vec<Record> = records(text, separator)
            .take(2 * MAX_PREAMBLE_RECORDS)
            .collect();
        let usual_width = most_common_width(&sample)?;
        for (position, record) in sample.iter().take(MAX_PREAMBLE_RECORDS).enumerate() {
            let columns: Vec<String> = record.value.iter().map(|cell| column_name(cell)).collect();
            let is_header = if required.is_empty() {
                columns.len() >= usual_width
            } else {
                required
                    .iter()
                    .all(|name| columns.iter().any(|column| column == name))
            };
            if is_header {
                return Some(Self {
                    separator,
                    position,
                    columns,
                });
            }
        }
        None
    }

    fn duplicate_column(&self) -> Option<&str> {
        for (index, name) in self.columns.iter().enumerate() {
            if !name.is_empty() && self.columns[..index].contains(name) {
                return Some(name);
            }
        }
        None
    }

    /// Pairs the record's cells with the columns. Missing cells are empty.
    fn name_cells(&self, path: &Path, record: Record) -> Result<Row<Fields>, FileError> {
        let mut cells = record.value;
        if cells.len() > self.columns.len() {
            let cause = format!(
                "{} cells under {} columns; quote cells that hold {:?}",
                cells.len(),
                self.columns.len(),
                char::from(self.separator)
            );
            return Err(FileError::at(path, record.line, cause));
        }
        cells.resize(self.columns.len(), String::new());
        let values = cells.into_iter().map(Value::String);
        Ok(Row {
            line: record.line,
            value: self.columns.iter().cloned().zip(values).collect(),
        })
    }
}

/// A tie goes to the greater width.
fn most_common_width(records: &[Record]) -> Option<usize> {
    let widths = records.iter().map(|record| record.value.len());
    widths.clone().max_by_key(|&width| {
        let count = widths.clone().filter(|&other| other == width).count();
        (count, width)
    })
}

/// A quote that never closes would silently take in all later rows. It takes in the sentinel too,
/// which gives it away.
fn all_records(path: &Path, text: &str, separator: u8) -> Result<Vec<Record>, FileError> {
    let mut all: Vec<Record> = records(&format!("{text}\n{SENTINEL}"), separator).collect();
    if let Some(last) = all.pop()
        && last.value != [SENTINEL]
    {
        let cause = "a quote in this row never closes; quote its cell and double that quote";
        return Err(FileError::at(path, last.line, cause));
    }
    Ok(all)
}

/// The rows that hold anything, without their empty trailing cells.
fn records(text: &str, separator: u8) -> impl Iterator<Item = Record> {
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
        let last_filled = cells.iter().rposition(|cell| !cell.is_empty())?;
        cells.truncate(last_filled + 1);
        Some(Row {
            line: position.line() + blank_lines as u64,
            value: cells,
        })
    })
}
