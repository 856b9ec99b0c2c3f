use pdf_extract::{Dictionary, Document, Object, Stream, dictionary};

use crate::{assert_unreadable, chunks};

fn helvetica() -> Dictionary {
    dictionary! {"Type" => "Font", "Subtype" => "Type1", "BaseFont" => "Helvetica"}
}

/// A PDF with one line of text on each page.
fn pdf(font: Dictionary, pages: &[&str]) -> Vec<u8> {
    let mut pdf = Document::with_version("1.5");
    let tree = pdf.new_object_id();
    let font = pdf.add_object(font);
    let resources = pdf.add_object(dictionary! {"Font" => dictionary! {"F1" => font}});
    let mut kids: Vec<Object> = Vec::new();
    for text in pages {
        let operators = format!("BT /F1 12 Tf 72 700 Td ({text}) Tj ET");
        let content = pdf.add_object(Stream::new(dictionary! {}, operators.into()));
        let page = pdf.add_object(dictionary! {
            "Type" => "Page",
            "Parent" => tree,
            "Contents" => content,
            "Resources" => resources,
            "MediaBox" => [0, 0, 595, 842].map(Object::from).to_vec(),
        });
        kids.push(page.into());
    }
    let count = kids.len() as i64;
    pdf.set_object(
        tree,
        dictionary! {"Type" => "Pages", "Count" => count, "Kids" => kids},
    );
    let catalog = pdf.add_object(dictionary! {"Type" => "Catalog", "Pages" => tree});
    pdf.trailer.set("Root", catalog);
    let mut bytes = Vec::new();
    pdf.save_to(&mut bytes).unwrap();
    bytes
}

#[test]
fn pdf_chunks_know_their_page() {
    let pages = ["Notice takes a month.", "Deposits are returned."];
    let chunks = chunks("terms.pdf", pdf(helvetica(), &pages));
    let found: Vec<_> = chunks
        .iter()
        .map(|chunk| (chunk.page, chunk.text.as_str()))
        .collect();
    assert_eq!(found, [(Some(1), pages[0]), (Some(2), pages[1])]);
}

#[test]
fn a_chinese_pdf_in_a_standard_unicode_encoding_is_read() {
    let glyphs = dictionary! {"Subtype" => "CIDFontType0", "FontDescriptor" => dictionary! {}};
    let font = dictionary! {
        "Type" => "Font",
        "Subtype" => "Type0",
        "BaseFont" => "STSong-Light",
        "Encoding" => "UniGB-UCS2-H",
        "DescendantFonts" => Object::Array(vec![glyphs.into()]),
    };
    // These are the bytes 5E74 5047.
    let file = pdf(font, &["^tPG"]);
    assert_eq!(chunks("leave.pdf", file)[0].text, "年假");
}

#[test]
fn a_pdf_without_text_asks_for_ocr() {
    assert_unreadable("scan.pdf", pdf(helvetica(), &[""]), "OCR");
}
