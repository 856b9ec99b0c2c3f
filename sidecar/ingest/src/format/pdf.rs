//! The text layer of a PDF, a page at a time.

use std::ops::RangeInclusive;
use std::path::Path;

use pdf_extract::{Dictionary, Document, PlainTextOutput, Stream, output_doc_page};

use crate::block::Block;

/// The high bytes of UTF-16's surrogates, which are not characters.
const SURROGATES: RangeInclusive<u8> = 0xD8..=0xDF;

pub fn read(path: &Path) -> Result<Vec<Block>, String> {
    // The extractor panics on fonts and streams that it does not expect.
    let blocks = match std::panic::catch_unwind(|| read_pages(path)) {
        Ok(blocks) => blocks?,
        Err(panic) => {
            let cause = panic
                .downcast_ref::<String>()
                .map_or("it is damaged", String::as_str);
            return Err(format!(
                "this PDF cannot be read ({cause}); print it to a new PDF"
            ));
        }
    };
    if blocks.is_empty() {
        return Err("this PDF has no text; if it is a scan, run OCR on it first".to_owned());
    }
    Ok(blocks)
}

/// The extractor's own loop over pages would stop in silence at the first bad one.
fn read_pages(path: &Path) -> Result<Vec<Block>, String> {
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
        for mut block in Block::paragraphs(text.trim(), 1) {
            block.page = Some(page);
            blocks.push(block);
        }
    }
    Ok(blocks)
}

/// Chinese PDFs often name a standard encoding, such as `UniGB-UCS2-H`, whose codes are simply
/// UTF-16. The extractor knows none of them, so this spells the same thing out.
fn map_unicode_fonts(pdf: &mut Document) {
    let identity = pdf.add_object(Stream::new(Dictionary::new(), identity_cmap().into()));
    for object in pdf.objects.values_mut() {
        if let Ok(font) = object.as_dict_mut()
            && has_utf16_encoding(font)
        {
            font.set("Encoding", "Identity-H");
            font.set("ToUnicode", identity);
        }
    }
}

/// A character map in which each two-byte code stands for itself.
fn identity_cmap() -> String {
    (0..=u8::MAX)
        .filter(|high| !SURROGATES.contains(high))
        .map(|high| {
            format!("1 beginbfrange <{high:02X}00> <{high:02X}FF> <{high:02X}00> endbfrange\n")
        })
        .collect()
}

fn has_utf16_encoding(font: &Dictionary) -> bool {
    let Ok(name) = font
        .get(b"Encoding")
        .and_then(|encoding| encoding.as_name())
    else {
        return false;
    };
    let name = String::from_utf8_lossy(name);
    name.starts_with("Uni") && (name.contains("-UCS2-") || name.contains("-UTF16-"))
}
