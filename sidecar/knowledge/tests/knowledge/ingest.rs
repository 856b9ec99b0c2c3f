use std::io::Write;

use pdf_extract::{Dictionary, Document, Object, Stream, dictionary};
use serde_json::json;
use signalbox_knowledge::Hit;

use crate::{HANDBOOK, Project, search};

/// The chunks of one file, in order.
fn chunks(name: &str, content: impl AsRef<[u8]>) -> Vec<Hit> {
    let project = Project::new(&[]);
    project.write(&format!("docs/{name}"), content);
    let mut hits = search(&project.open(), "anything");
    hits.sort_by_key(|hit| (hit.page, hit.lines));
    hits
}

fn outline(hits: &[Hit]) -> Vec<(&str, &str, [u32; 2])> {
    hits.iter()
        .map(|hit| (hit.title.as_str(), hit.text.as_str(), hit.lines))
        .collect()
}

const MDX: &str = r#"---
Title: Rate limits
tags: [traffic, 429]
---
<!--
# Licence
-->
import Tabs from '@theme/Tabs';

## Set `burst`

<Tabs groupId="api"
  values={[{label: 'a'}]}>
<TabItem value="a">
```jsx
# not a heading
<Button>
```
</TabItem>
</Tabs>

## Fields

| Name    | Default |
| ------- | :-----: |
| rate    | 10      |
"#;

#[test]
fn mdx_keeps_code_and_tables_and_drops_its_own_syntax() {
    let hits = chunks("limits.mdx", MDX);
    assert_eq!(
        outline(&hits),
        [
            (
                "Rate limits > Set burst",
                "```jsx\n# not a heading\n<Button>\n```",
                [15, 18]
            ),
            (
                "Rate limits > Fields",
                "| Name | Default |\n| - | :-: |\n| rate | 10 |",
                [24, 26]
            ),
        ]
    );
    assert_eq!(
        (&*hits[0].source, &*hits[0].metadata["tags"]),
        ("docs/limits.mdx", &["traffic", "429"].map(String::from)[..])
    );
}

#[test]
fn a_file_saved_on_windows_gives_the_same_chunks() {
    let windows = format!("\u{FEFF}{}", MDX.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(chunks("limits.mdx", windows), chunks("limits.mdx", MDX));
    assert_eq!(chunks("limits.mdx", utf16), chunks("limits.mdx", MDX));
}

#[test]
fn html_gives_its_content_without_scripts_or_menus() {
    let page = "<title>Plans &amp; prices</title><script>if (a<b) track('<p>')</script>\n<nav><nav>Home</nav>Blog</nav>\n\
        <h2>Basic</h2>\n<p>Costs <b>ten</b>\neuros.<br>Monthly.\n<h2>Limits</h2>\n<table><tr><th>Plan<th>Seats<th>Note\n\
        <tr><td>Basic<td><td><p>a|b</table>\n<pre>x  = 1\n  y</pre>";
    assert_eq!(
        outline(&chunks("plans.HTML", page)),
        [
            (
                "Plans & prices > Basic",
                "Costs ten euros. Monthly.",
                [4, 5]
            ),
            (
                "Plans & prices > Limits",
                "| Plan | Seats | Note |\n| Basic |  | a\\|b |\n\nx  = 1\n  y",
                [7, 10]
            ),
        ]
    );
}

#[test]
fn a_title_that_is_given_twice_is_not_run_together() {
    let page = chunks(
        "a.html",
        "<meta name=title content=Plans><title>Plans | Shop</title><p>Ten euros.",
    );
    let markdown = chunks(
        "a.md",
        "---\ntitle: Plans\n---\n<head>\n<title>Plans | Shop</title>\n</head>\n\nTen euros.",
    );
    assert_eq!([&page[0].title, &markdown[0].title], ["Plans"; 2]);
}

#[test]
fn docx_gives_headings_in_any_language_and_tables_with_tracked_changes_accepted() {
    let run = |text| format!("<w:p><w:r><w:t>{text}</w:t></w:r></w:p>");
    let row = |a, b| {
        format!(
            "<w:tr><w:tc>{}</w:tc><w:tc>{}</w:tc></w:tr>",
            run(a),
            run(b)
        )
    };
    let body = format!(
        r#"<w:document><w:p><w:pPr><w:pStyle w:val="1"/></w:pPr><w:r><w:t>休假</w:t></w:r></w:p>
        <w:p><w:pPr><w:pPrChange><w:pPr><w:pStyle w:val="1"/></w:pPr></w:pPrChange></w:pPr>
        <w:r><w:t>R&amp;D gets </w:t></w:r><w:del><w:delText>20</w:delText></w:del><w:r><w:t>25 days.</w:t></w:r></w:p>
        <w:tbl>{}{}</w:tbl></w:document>"#,
        row("Years", "Days"),
        row("5", "30")
    );
    let styles =
        r#"<w:styles><w:style w:styleId="1"><w:name w:val="heading 1"/></w:style></w:styles>"#;
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, xml) in [
        ("word/document.xml", body.as_str()),
        ("word/styles.xml", styles),
    ] {
        archive
            .start_file(name, zip::write::SimpleFileOptions::default())
            .unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    }
    let hits = chunks("leave.docx", archive.finish().unwrap().into_inner());
    assert_eq!(
        outline(&hits),
        [(
            "休假",
            "R&D gets 25 days.\n\n| Years | Days |\n| 5 | 30 |",
            [2, 6]
        )]
    );
}

fn pdf(pages: &[&str]) -> Vec<u8> {
    pdf_in(
        dictionary! {"Type" => "Font", "Subtype" => "Type1", "BaseFont" => "Helvetica"},
        pages,
    )
}

fn pdf_in(font: Dictionary, pages: &[&str]) -> Vec<u8> {
    let mut pdf = Document::with_version("1.5");
    let (tree, font) = (pdf.new_object_id(), pdf.add_object(font));
    let resources = pdf.add_object(dictionary! {"Font" => dictionary! {"F1" => font}});
    let mut page = |text: &&str| -> Object {
        let content = pdf.add_object(Stream::new(
            dictionary! {},
            format!("BT /F1 12 Tf 72 700 Td ({text}) Tj ET").into(),
        ));
        let media = [0, 0, 595, 842].map(Object::from).to_vec();
        pdf.add_object(dictionary! {"Type" => "Page", "Parent" => tree, "Contents" => content, "Resources" => resources, "MediaBox" => media}).into()
    };
    let kids: Vec<Object> = pages.iter().map(&mut page).collect();
    pdf.set_object(
        tree,
        dictionary! {"Type" => "Pages", "Count" => kids.len() as i64, "Kids" => kids},
    );
    let catalog = pdf.add_object(dictionary! {"Type" => "Catalog", "Pages" => tree});
    pdf.trailer.set("Root", catalog);
    let mut bytes = Vec::new();
    pdf.save_to(&mut bytes).unwrap();
    bytes
}

#[test]
fn pdf_chunks_know_their_page() {
    let hits = chunks(
        "terms.pdf",
        pdf(&["Notice takes a month.", "Deposits are returned."]),
    );
    let pages: Vec<_> = hits
        .iter()
        .map(|hit| (hit.page, hit.text.as_str()))
        .collect();
    assert_eq!(
        pages,
        [
            (Some(1), "Notice takes a month."),
            (Some(2), "Deposits are returned.")
        ]
    );
}

#[test]
fn a_chinese_pdf_in_a_standard_unicode_encoding_is_read() {
    let glyphs =
        vec![dictionary! {"Subtype" => "CIDFontType0", "FontDescriptor" => dictionary! {}}.into()];
    let font = dictionary! {
        "Type" => "Font", "Subtype" => "Type0", "BaseFont" => "STSong-Light",
        "Encoding" => "UniGB-UCS2-H", "DescendantFonts" => Object::Array(glyphs),
    };
    // The bytes 5E74 5047.
    assert_eq!(chunks("leave.pdf", pdf_in(font, &["^tPG"]))[0].text, "年假");
}

#[test]
fn rows_are_documents_and_records_read_as_columns_and_values() {
    let hits = chunks(
        "a.jsonl",
        "\n{\"_id\": 7, \"title\": \"T\", \"text\": \"Hello.\", \"metadata\": {\"Lang\": \"en\"}}\n",
    );
    assert_eq!(
        (
            &*hits[0].doc_id,
            outline(&hits),
            &*hits[0].metadata["lang"][0]
        ),
        ("7", vec![("T", "Hello.", [2, 2])], "en")
    );
    let hits = chunks(
        "faq.csv",
        "Our FAQ\n\nQuestion;Answer\nOpen?;At nine\nClosed?;At five\n",
    );
    assert_eq!(
        outline(&hits),
        [
            ("", "question: Open?\nanswer: At nine", [4, 4]),
            ("", "question: Closed?\nanswer: At five", [5, 5])
        ]
    );
}

#[test]
fn a_file_that_cannot_be_read_fails_the_build_by_name() {
    let twice = b"{\"_id\": \"x\", \"text\": \"a\"}\n{\"_id\": \"x\", \"text\": \"b\"}";
    for (name, content, cause) in [
        ("latin.txt", &b"caf\xE9"[..], "UTF-8"),
        ("broken.pdf", b"%PDF-1.4 nothing", "PDF"),
        ("scan.pdf", &pdf(&[""]), "OCR"),
        ("broken.docx", b"plain", "not a DOCX"),
        ("old.doc", b"", "convert"),
        (
            "front.md",
            b"---\ntitle: a\ntags: [b\n---\nText",
            "front.md:",
        ),
        ("rows.jsonl", b"{\"text\": \"a\"}\n{oops", "rows.jsonl:2"),
        (
            "twice.jsonl",
            twice,
            "twice.jsonl:2: the id `x` is already used by docs/twice.jsonl:1",
        ),
    ] {
        let project = Project::new(&HANDBOOK);
        project.write(&format!("docs/{name}"), content);
        let error = project.error();
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
}

#[test]
fn files_that_are_not_documents_are_named_unless_hidden_or_excluded() {
    let extras = [
        ("docs/logo.png", ""),
        ("docs/.git/a.md", "secret"),
        ("docs/drafts/b.doc", ""),
        ("docs/~$c.docx", ""),
    ];
    let mut project = Project::new(&[&HANDBOOK[..], &extras].concat());
    project.config = json!({"sources": [{"path": "docs/", "exclude": ["drafts/"]}]});
    let base = project.open();
    assert_eq!(base.current().summary().documents, 3);
    assert_eq!(
        base.warnings(),
        ["1 files are not documents and were left out: docs/logo.png"]
    );
}

#[test]
fn chunks_are_sized_in_the_embedders_tokens() {
    let mut project = Project::new(&[(
        "docs/long.txt",
        &"Internationalisation is unbelievably complicated. ".repeat(60),
    )]);
    project.config["chunk_tokens"] = 40.into();
    let sizes: Vec<_> = search(&project.open(), "x")
        .iter()
        .map(|hit| crate::EMBEDDER.count_tokens(&hit.text))
        .collect();
    assert!(
        sizes.len() > 10 && sizes.iter().all(|size| (10..=40).contains(size)),
        "{sizes:?}"
    );
    project.config["chunk_tokens"] = 4000.into();
    assert!(
        project
            .error()
            .contains("`chunk_tokens` must be between 32 and the embedder's 256")
    );
}

#[test]
fn garbled_chunks_are_reported() {
    let project = Project::new(&[
        HANDBOOK[0],
        ("docs/ocr.txt", "\n\u{FFFD}\u{FFFD}a ~~ ^^ \u{FFFD}%% ;;"),
    ]);
    let notes = project.library().build().unwrap().notes;
    assert_eq!(
        notes
            .incoherent
            .iter()
            .map(|chunk| (&*chunk.source, chunk.line))
            .collect::<Vec<_>>(),
        [("docs/ocr.txt", 2)]
    );
}
