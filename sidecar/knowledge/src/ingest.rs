//! Finds the sources' files and reads each into documents.

mod docx;
mod flow;
mod html;
mod markdown;
mod pdf;
mod rows;

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use glob::Pattern;
use serde::Serialize;
use signalbox_files::{FileError, read_text};
use walkdir::WalkDir;

pub(crate) use self::rows::document as row_document;
use crate::document::{Block, Document, Kind};
use crate::error::AtPath;
use crate::{Error, Result, Site, Source};

/// The limit for one document. Files of rows have none.
const LARGEST_DOCUMENT: u64 = 256 << 20;
const FORMATS: &str = "Markdown, MDX, HTML, text, PDF, DOCX, CSV, TSV and JSONL";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Format {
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
    fn of(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()?.to_lowercase().as_str() {
            "md" | "mdx" | "markdown" => Self::Markdown,
            "html" | "htm" | "xhtml" => Self::Html,
            "txt" | "text" | "rst" | "adoc" => Self::Text,
            "pdf" => Self::Pdf,
            "docx" => Self::Docx,
            "csv" | "tsv" | "jsonl" | "ndjson" => Self::Rows,
            "doc" | "odt" | "rtf" | "xls" | "xlsx" | "ods" | "ppt" | "pptx" | "epub" => {
                Self::Unsupported
            }
            _ => return None,
        })
    }
}

/// A file to read, with what tells that it has changed.
#[derive(Debug, Serialize)]
pub(crate) struct SourceFile {
    #[serde(skip)]
    pub path: PathBuf,
    /// The path as ids and reports show it, which is the same on every machine.
    pub name: String,
    /// Its source's position in the config.
    pub source: usize,
    /// Seconds and nanoseconds of the last change, which unlike the time of modification cannot be
    /// set back.
    pub changed: (i64, i64),
    size: u64,
    inode: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub files: Vec<SourceFile>,
    /// Files that are not documents, such as images.
    pub ignored: Vec<String>,
}

/// Walks the sources in a fixed order, through symbolic links, leaving out hidden files and Word's
/// lock files.
pub(crate) fn list<'a>(sources: impl Iterator<Item = &'a Source>, site: &Site) -> Result<Listing> {
    let mut listing = Listing::default();
    let state = site
        .state_dir
        .metadata()
        .map(|state| (state.dev(), state.ino()))
        .ok();
    for (position, source) in sources.enumerate() {
        let root = site.base_dir.join(&source.path);
        let pattern = |text: &String| {
            Pattern::new(text.trim_end_matches('/'))
                .map_err(|error| Error::Invalid(format!("`exclude: {text}`: {error}")))
        };
        let excluded = source
            .exclude
            .iter()
            .map(pattern)
            .collect::<Result<Vec<_>>>()?;
        let mut walk = WalkDir::new(&root)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter();
        let left_out = |path: &Path| {
            let relative = path.strip_prefix(&root).unwrap_or(path);
            let name = relative.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with('.')
                || name.starts_with("~$")
                || excluded.iter().any(|glob| glob.matches_path(relative))
        };
        while let Some(entry) = walk.next() {
            let entry = match entry {
                // An editor's lock file is a link to nowhere.
                Err(error) if error.path().is_some_and(left_out) => continue,
                Err(error) => {
                    let cause = error
                        .io_error()
                        .map_or_else(|| error.to_string(), ToString::to_string);
                    return Err(FileError::new(error.path().unwrap_or(&root), cause).into());
                }
                Ok(entry) => entry,
            };
            if left_out(entry.path()) {
                if entry.file_type().is_dir() {
                    walk.skip_current_dir();
                }
                continue;
            }
            let facts = entry.path().metadata().at(entry.path())?;
            let name = display_name(
                &source.path,
                entry.path().strip_prefix(&root).unwrap_or(entry.path()),
            );
            if facts.is_dir() {
                if state == Some((facts.dev(), facts.ino())) {
                    walk.skip_current_dir();
                }
            } else if facts.is_file() && (entry.depth() == 0 || Format::of(entry.path()).is_some())
            {
                let (changed, size, inode) = (
                    (facts.ctime(), facts.ctime_nsec()),
                    facts.len(),
                    facts.ino(),
                );
                listing.files.push(SourceFile {
                    path: entry.into_path(),
                    name,
                    source: position,
                    changed,
                    size,
                    inode,
                });
            } else {
                listing.ignored.push(name);
            }
        }
    }
    Ok(listing)
}

/// The path from the config's folder or, for a source outside it, from the source's own name.
fn display_name(source: &Path, relative: &Path) -> String {
    let inside = source
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let start = if inside {
        source
    } else {
        Path::new(source.file_name().unwrap_or_default())
    };
    let parts = start
        .components()
        .chain(relative.components())
        .filter(|part| *part != Component::CurDir);
    parts
        .map(|part| part.as_os_str().to_string_lossy())
        .collect::<Vec<_>>()
        .join("/")
}

/// Reads the file at `path`. `name` is the id of the document that it is, or the source of the rows
/// that it holds.
pub(crate) fn read(path: &Path, name: &str) -> Result<Vec<Document>, FileError> {
    let mut document = Document {
        id: name.to_owned(),
        source: name.to_owned(),
        ..Document::default()
    };
    match Format::of(path) {
        Some(Format::Rows) => return rows::read(path, name),
        _ if path.metadata().at(path)?.len() > LARGEST_DOCUMENT => {
            return Err(FileError::new(
                path,
                format!(
                    "a document may have {} MiB; split it",
                    LARGEST_DOCUMENT >> 20
                ),
            ));
        }
        Some(Format::Markdown) => markdown::read(path, &text_of(path)?, &mut document)?,
        Some(Format::Html) => html::read(&text_of(path)?, 1, &mut document),
        Some(Format::Text) => document.blocks = Block::paragraphs(&text_of(path)?, 1),
        Some(Format::Pdf) => document.blocks = pdf::read(path).at(path)?,
        Some(Format::Docx) => document.blocks = docx::read(path).at(path)?,
        Some(Format::Unsupported) | None => {
            return Err(FileError::new(
                path,
                format!("only {FORMATS} are read; convert this file, or `exclude` it"),
            ));
        }
    }
    if document.title.is_empty() {
        let heading = document
            .blocks
            .first()
            .filter(|block| matches!(block.kind, Kind::Heading(..=1)));
        let stem = || {
            Path::new(name)
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        document.title = heading.map_or_else(stem, |heading| heading.text.clone());
    }
    Ok(vec![document])
}

fn text_of(path: &Path) -> Result<String, FileError> {
    let text = read_text(path)?;
    if text.contains('\0') {
        return Err(FileError::new(
            path,
            "this is not UTF-8 text, since it holds NUL bytes; save it as UTF-8",
        ));
    }
    Ok(text)
}
