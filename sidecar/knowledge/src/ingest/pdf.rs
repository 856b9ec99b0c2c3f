//! The text layer of a PDF, a page at a time.

use std::path::Path;

use pdf_extract::{Document, PlainTextOutput, output_doc_page};

use crate::document::Block;

pub fn read(path: &Path) -> Result<Vec<Block>, String> {
    // The extractor panics on fonts and streams that it does not expect.
    let blocks = std::panic::catch_unwind(|| pages(path)).map_err(|_| "this PDF is damaged or not supported")??;
    if blocks.is_empty() {
        return Err("this PDF has no text; if it is a scan, run OCR on it first".to_owned());
    }
    Ok(blocks)
}

/// The crate's own loop over pages would stop in silence at the first bad one.
fn pages(path: &Path) -> Result<Vec<Block>, String> {
    let mut pdf = Document::load(path).map_err(|error| format!("this is not a readable PDF ({error})"))?;
    if pdf.is_encrypted() {
        pdf.decrypt("").map_err(|_| "this PDF has a password")?;
    }
    let mut blocks = Vec::new();
    for page in pdf.get_pages().into_keys() {
        let mut text = String::new();
        output_doc_page(&pdf, &mut PlainTextOutput::new(&mut text), page)
            .map_err(|error| format!("page {page}: {error}"))?;
        blocks.extend(Block::paragraphs(text.trim(), 1).into_iter().map(|block| Block { page: Some(page), ..block }));
    }
    Ok(blocks)
}
