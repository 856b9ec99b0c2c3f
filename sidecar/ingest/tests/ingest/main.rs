//! Each format, from a real file to its chunks.

mod docx;
mod markup;
mod pdf;
mod rows;

use signalbox_files::FileError;
use signalbox_ingest::{Chunk, Chunker, Document, read_file};

/// Reads `content` as the file `docs/{name}`.
fn read(name: &str, content: impl AsRef<[u8]>) -> Result<Vec<Document>, FileError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, content).unwrap();
    read_file(&path, &format!("docs/{name}"))
}

/// The chunks of one file, in order.
fn chunks(name: &str, content: impl AsRef<[u8]>) -> Vec<Chunk> {
    let chunker = Chunker {
        max_tokens: 256,
        count_tokens: &|text| text.split_whitespace().count(),
    };
    let documents = read(name, content).unwrap();
    documents
        .iter()
        .flat_map(|document| chunker.chunk(&document.key(false).unwrap(), document))
        .collect()
}

/// Each chunk's heading, text and lines.
fn outline(chunks: &[Chunk]) -> Vec<(&str, &str, [u32; 2])> {
    chunks
        .iter()
        .map(|chunk| (chunk.heading.as_str(), chunk.text.as_str(), chunk.lines))
        .collect()
}

#[track_caller]
fn assert_unreadable(name: &str, content: impl AsRef<[u8]>, cause: &str) {
    let error = read(name, content).unwrap_err().to_string();
    assert!(error.contains(name), "{error}");
    assert!(error.contains(cause), "{error}");
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_the_cause() {
    assert_unreadable("latin.txt", b"caf\xE9", "UTF-8");
    assert_unreadable("broken.pdf", "%PDF-1.4 nothing", "PDF");
    assert_unreadable("broken.docx", "plain", "not a DOCX");
    assert_unreadable("old.doc", "", "convert");
    assert_unreadable(
        "front.md",
        "---\ntitle: a\ntags: [b\n---\nText",
        "front.md:",
    );
    assert_unreadable("rows.jsonl", "{\"text\": \"a\"}\n{oops", "rows.jsonl:2");
}
