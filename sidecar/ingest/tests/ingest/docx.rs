use std::io::{Cursor, Write};

use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::{chunks, outline};

const STYLES: &str =
    r#"<w:styles><w:style w:styleId="1"><w:name w:val="heading 1"/></w:style></w:styles>"#;

fn docx(body: &str) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, xml) in [("word/document.xml", body), ("word/styles.xml", STYLES)] {
        archive
            .start_file(name, SimpleFileOptions::default())
            .unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn table_row(cells: [&str; 2]) -> String {
    let cells = cells.map(|text| format!("<w:tc><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:tc>"));
    format!("<w:tr>{}</w:tr>", cells.concat())
}

#[test]
fn docx_gives_headings_in_any_language_and_tables_with_tracked_changes_accepted() {
    let body = format!(
        r#"<w:document>
        <w:p><w:pPr><w:pStyle w:val="1"/></w:pPr><w:r><w:t>休假</w:t></w:r></w:p>
        <w:p><w:pPr><w:pPrChange><w:pPr><w:pStyle w:val="1"/></w:pPr></w:pPrChange></w:pPr>
        <w:r><w:t>R&amp;D gets </w:t></w:r><w:del><w:delText>20</w:delText></w:del>
        <w:r><w:t>25 days.</w:t></w:r></w:p>
        <w:tbl>{}{}</w:tbl></w:document>"#,
        table_row(["Years", "Days"]),
        table_row(["5", "30"])
    );
    let text = "R&D gets 25 days.\n\n| Years | Days |\n| 5 | 30 |";
    assert_eq!(
        outline(&chunks("leave.docx", docx(&body))),
        [("休假", text, [2, 6])]
    );
}
