//! CSV and JSON lines, where each row is a document.

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Map, Value};
use signalbox_files::{FileError, Row, read_rows};

use crate::document::{Block, Document, Kind, digest, hex};

const ID_FIELDS: [&str; 3] = ["_id", "id", "doc_id"];
const TEXT_FIELDS: [&str; 3] = ["text", "content", "body"];

pub fn read(path: &Path, name: &str) -> Result<Vec<Document>, FileError> {
    let mut documents = Vec::new();
    let mut unnamed = HashSet::new();
    for Row { line, value } in read_rows(path, &[])? {
        let is_record = !TEXT_FIELDS
            .iter()
            .chain(&["_id"])
            .any(|field| Map::contains_key(&value, *field));
        let mut document =
            document(value, line as u32).map_err(|cause| FileError::at(path, line, cause))?;
        if document.id.is_empty() {
            // By content, so that inserting a row renames no other. A repeated row adds nothing.
            let texts: Vec<_> = document.blocks.iter().map(|block| &block.text).collect();
            let content = digest(&(&document.title, &document.metadata, texts));
            if !unnamed.insert(content) {
                continue;
            }
            document.id = format!("{name}#{}", &hex(&content)[..12]);
        } else if is_record {
            // Every table counts its own records from 1.
            document.id = format!("{name}#{}", document.id);
        }
        document.source = name.to_owned();
        documents.push(document);
    }
    Ok(documents)
}

/// A row with a text is that text. Any other is a record, such as a price list's row, and reads
/// `column: value`.
pub fn document(mut fields: Map<String, Value>, line: u32) -> Result<Document, String> {
    let record = fields
        .iter()
        .filter(|(name, _)| !["tenant", "shared", "title", "_id"].contains(&name.as_str()));
    let record =
        (!TEXT_FIELDS.iter().any(|field| fields.contains_key(*field))).then(|| describe(record));
    let mut take = |names: [&str; 3]| match names
        .iter()
        .find_map(|name| Some((name, fields.shift_remove(*name)?)))
    {
        Some((_, Value::String(text))) => Ok(text),
        Some((_, Value::Number(number))) => Ok(number.to_string()),
        Some((_, Value::Null)) | None => Ok(String::new()),
        Some((name, _)) => Err(format!("`{name}` must be a text")),
    };
    let (id, text) = (take(ID_FIELDS)?.trim().to_owned(), take(TEXT_FIELDS)?);
    let mut blocks = match record {
        Some(record) => Block::at(Kind::Row, &record, line).into_iter().collect(),
        None => Block::paragraphs(&text, line),
    };
    blocks
        .iter_mut()
        .for_each(|block| block.lines = [line, line]);
    let mut document = Document {
        id,
        blocks,
        ..Document::default()
    };
    document.absorb(fields);
    Ok(document)
}

fn describe<'a>(fields: impl Iterator<Item = (&'a String, &'a Value)>) -> String {
    let lines = fields.filter_map(|(name, value)| match value {
        Value::Null => None,
        Value::String(text) => (!text.is_empty()).then(|| format!("{name}: {text}\n")),
        other => Some(format!("{name}: {other}\n")),
    });
    lines.collect()
}
