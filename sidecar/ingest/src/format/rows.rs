//! CSV and JSON lines, where each row is a document.
//!
//! A row with a text field is that text. Any other is a record, such as a price list's row, and
//! reads `column: value`.

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Map, Value};
use signalbox_files::{FileError, Row, read_rows};

use crate::block::{Block, BlockKind};
use crate::digest::{Digest, digest, hex};
use crate::document::Document;

type Fields = Map<String, Value>;

const ID_FIELDS: [&str; 3] = ["_id", "id", "doc_id"];
const TEXT_FIELDS: [&str; 3] = ["text", "content", "body"];
/// Fields that label a record, and are not part of its text.
const LABEL_FIELDS: [&str; 4] = ["tenant", "shared", "title", "_id"];
const CONTENT_ID_DIGITS: usize = 12;

pub fn read(path: &Path, name: &str) -> Result<Vec<Document>, FileError> {
    let mut documents = Vec::new();
    let mut seen_content = HashSet::new();
    for Row {
        line,
        value: fields,
    } in read_rows(path, &[])?
    {
        // Every table counts its own records from 1, so such an id is unique only in its file.
        let id_is_local = !has_text(&fields) && !fields.contains_key("_id");
        let mut document =
            read_row(fields, line as u32).map_err(|cause| FileError::at(path, line, cause))?;
        if document.id.is_empty() {
            // The id derives from the content, so that inserting a row renames no other. A
            // repeated row adds nothing.
            let content = content_digest(&document);
            if !seen_content.insert(content) {
                continue;
            }
            document.id = format!("{name}#{}", &hex(&content)[..CONTENT_ID_DIGITS]);
        } else if id_is_local {
            document.id = format!("{name}#{}", document.id);
        }
        document.source = name.to_owned();
        documents.push(document);
    }
    Ok(documents)
}

/// Makes a document of the row on `line`. Its id is empty if the row has none.
pub fn read_row(mut fields: Map<String, Value>, line: u32) -> Result<Document, String> {
    let record = (!has_text(&fields)).then(|| render_record(&fields));
    let id = take_first(&mut fields, &ID_FIELDS)?;
    let text = take_first(&mut fields, &TEXT_FIELDS)?;
    let mut blocks = match record {
        Some(record) => Vec::from_iter(Block::new(BlockKind::Row, &record, line)),
        None => Block::paragraphs(&text, line),
    };
    for block in &mut blocks {
        block.lines = [line, line];
    }
    let mut document = Document {
        id: id.trim().to_owned(),
        blocks,
        ..Document::default()
    };
    document.add_fields(fields);
    Ok(document)
}

fn has_text(fields: &Fields) -> bool {
    TEXT_FIELDS.iter().any(|name| fields.contains_key(*name))
}

/// Removes the first of the named fields that the row has, and returns its text.
fn take_first(fields: &mut Fields, names: &[&str]) -> Result<String, String> {
    for name in names {
        match fields.shift_remove(*name) {
            None => {}
            Some(Value::String(text)) => return Ok(text),
            Some(Value::Number(number)) => return Ok(number.to_string()),
            Some(Value::Null) => break,
            Some(_) => return Err(format!("`{name}` must be a text")),
        }
    }
    Ok(String::new())
}

fn render_record(fields: &Fields) -> String {
    fields
        .iter()
        .filter(|(name, _)| !LABEL_FIELDS.contains(&name.as_str()))
        .filter_map(|(name, value)| match value {
            Value::Null => None,
            Value::String(text) if text.is_empty() => None,
            Value::String(text) => Some(format!("{name}: {text}\n")),
            other => Some(format!("{name}: {other}\n")),
        })
        .collect()
}

fn content_digest(document: &Document) -> Digest {
    let texts: Vec<_> = document.blocks.iter().map(|block| &block.text).collect();
    digest(&(&document.title, &document.metadata, texts))
}
