//! The text layer of a PDF, a page at a time.

use std::path::Path;

use pdf_extract::{Dictionary, Document, PlainTextOutput, Stream, output_doc_page};

use crate::document::Block;

pub fn read(path: &Path) -> Result<Vec<Block>, String> {
    // The extractor panics on fonts and streams that it does not expect.
    let blocks = std::panic::catch_unwind(|| pages(path)).map_err(|panic| {
        let cause = panic
            .downcast_ref::<String>()
            .map_or("it is damaged", String::as_str);
        format!("this PDF cannot be read ({cause}); print it to a new PDF")
    })??;
    if blocks.is_empty() {
        return Err("this PDF has no text; if it is a scan, run OCR on it first".to_owned());
    }
    Ok(blocks)
}

/// The crate's own loop over pages would stop in silence at the first bad one.
fn pages(path: &Path) -> Result<Vec<Block>, String> {
    let mut pdf =
        Document::load(path).map_err(|error| format!("this is not a readable PDF ({error})"))?;
    if pdf.is_encrypted() {
        pdf.decrypt("").map_err(|_| "this PDF has a password")?;
    }
    map_unicode_fonts(&mut pdf);
    let mut blocks = Vec::new();
    for page in pdf.get_pages().into_keys() {
        let mut text = String::new();
        output_doc_page(&pdf, &mut PlainTextOutput::new(&mut text), page)
            .map_err(|error| format!("page {page}: {error}"))?;
        blocks.extend(
            Block::paragraphs(text.trim(), 1)
                .into_iter()
                .map(|block| Block {
                    page: Some(page),
                    ..block
                }),
        );
    }
    Ok(blocks)
}

/// Chinese PDFs often name a standard encoding, such as `UniGB-UCS2-H`, whose codes are simply
/// UTF-16. The extractor knows none of them, so this spells the same thing out.
fn map_unicode_fonts(pdf: &mut Document) {
    let rows = (0..=0xFF).filter(|high| !(0xD8..=0xDF).contains(high));
    let ranges = rows.map(|high| {
        format!("1 beginbfrange <{high:02X}00> <{high:02X}FF> <{high:02X}00> endbfrange\n")
    });
    let identity = pdf.add_object(Stream::new(
        Dictionary::new(),
        ranges.collect::<String>().into(),
    ));
    for font in pdf
        .objects
        .values_mut()
        .filter_map(|object| object.as_dict_mut().ok())
    {
        let encoding = String::from_utf8_lossy(
            font.get(b"Encoding")
                .and_then(|name| name.as_name())
                .unwrap_or_default(),
        );
        if encoding.starts_with("Uni")
            && (encoding.contains("-UCS2-") || encoding.contains("-UTF16-"))
        {
            font.set("Encoding", "Identity-H");
            font.set("ToUnicode", identity);
        }
    }
}
