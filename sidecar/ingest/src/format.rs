//! Parses a file into documents, by the format that its extension names.

mod builder;
mod docx;
mod html;
mod markdown;
mod pdf;
mod rows;

use std::path::Path;

use signalbox_files::{FileError, read_text};

pub use self::rows::read_row;
use crate::block::{Block, BlockKind};
use crate::document::Document;

/// The limit for one document. Files of rows have none.
const MAX_DOCUMENT_MIB: u64 = 256;
const MAX_DOCUMENT_BYTES: u64 = MAX_DOCUMENT_MIB << 20;
const SUPPORTED_FORMATS: &str = "Markdown, MDX, HTML, text, PDF, DOCX, CSV, TSV and JSONL";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Markdown,
    Html,
    Text,
    Pdf,
    Docx,
    Rows,
    /// Surely a document, in a format that is not read.
    Unsupported,
}

impl Format {
    /// A file that is not a document, such as an image, has no format.
    pub fn of(path: &Path) -> Option<Self> {
        let extension = path.extension()?.to_str()?.to_lowercase();
        match extension.as_str() {
            "md" | "mdx" | "markdown" => Some(Self::Markdown),
            "html" | "htm" | "xhtml" => Some(Self::Html),
            "txt" | "text" | "rst" | "adoc" => Some(Self::Text),
            "pdf" => Some(Self::Pdf),
            "docx" => Some(Self::Docx),
            "csv" | "tsv" | "jsonl" | "ndjson" => Some(Self::Rows),
            "doc" | "odt" | "rtf" | "xls" | "xlsx" | "ods" | "ppt" | "pptx" | "epub" => {
                Some(Self::Unsupported)
            }
            _ => None,
        }
    }
}

/// Reads the file at `path`. `name` becomes the document's id or, in a file of rows, the source of
/// each row.
pub fn read_file(path: &Path, name: &str) -> Result<Vec<Document>, FileError> {
    let format = Format::of(path).unwrap_or(Format::Unsupported);
    if format != Format::Rows {
        check_size(path)?;
    }
    let mut document = Document {
        id: name.to_owned(),
        source: name.to_owned(),
        ..Document::default()
    };
    match format {
        Format::Rows => return rows::read(path, name),
        Format::Markdown => markdown::read(path, &read_plain_text(path)?, &mut document)?,
        Format::Html => html::read(&read_plain_text(path)?, 1, &mut document),
        Format::Text => document.blocks = Block::paragraphs(&read_plain_text(path)?, 1),
        Format::Pdf => {
            document.blocks = pdf::read(path).map_err(|cause| FileError::new(path, cause))?;
        }
        Format::Docx => {
            document.blocks = docx::read(path).map_err(|cause| FileError::new(path, cause))?;
        }
        Format::Unsupported => {
            let cause =
                format!("only {SUPPORTED_FORMATS} are read; convert this file, or `exclude` it");
            return Err(FileError::new(path, cause));
        }
    }
    if document.title.is_empty() {
        document.title = default_title(&document);
    }
    Ok(vec![document])
}

fn check_size(path: &Path) -> Result<(), FileError> {
    let metadata = path
        .metadata()
        .map_err(|error| FileError::new(path, error))?;
    if metadata.len() > MAX_DOCUMENT_BYTES {
        let cause = format!("a document may have {MAX_DOCUMENT_MIB} MiB; split it");
        return Err(FileError::new(path, cause));
    }
    Ok(())
}

fn read_plain_text(path: &Path) -> Result<String, FileError> {
    let text = read_text(path)?;
    if text.contains('\0') {
        let cause = "this is not UTF-8 text, since it holds NUL bytes; save it as UTF-8";
        return Err(FileError::new(path, cause));
    }
    Ok(text)
}

/// The top-level heading that opens the document, or else the file's name.
fn default_title(document: &Document) -> String {
    if let Some(first) = document.blocks.first()
        && matches!(first.kind, BlockKind::Heading(..=1))
    {
        return first.text.clone();
    }
    let stem = Path::new(&document.source).file_stem().unwrap_or_default();
    stem.to_string_lossy().into_owned()
}
