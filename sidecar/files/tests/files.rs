//! Files as people save them.

use serde::Deserialize;
use signalbox_files::{FileError, Row, YamlFile, read_rows};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Example {
    text: String,
    label: String,
}

fn rows(
    name: &str,
    content: impl AsRef<[u8]>,
    required: &[&str],
) -> Result<Vec<Row<Example>>, FileError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, content).unwrap();
    read_rows(&path, required)
}

#[test]
fn saved_forms_of_a_table_read_alike() {
    let expected = Example {
        text: "你好, there".into(),
        label: "greet".into(),
    };
    for (name, content) in [
        ("a.csv", "text,label\n\"你好, there\",greet\n"),
        ("a.CSV", "\u{feff}Text;LABEL\r\n你好, there;greet\r\n;\r\n"),
        ("a.tsv", "Our examples\n\nlabel\ttext\n\ngreet\t你好, there"),
        (
            "a.jsonl",
            "\u{feff}\r\n{\"Text\": \"你好, there\", \"label\": \"greet\"}\r\n\r\n",
        ),
    ] {
        for required in [&["text", "label"][..], &[]] {
            let rows = rows(name, content, required).unwrap();
            let values: Vec<_> = rows.iter().map(|row| &row.value).collect();
            assert_eq!(values, [&expected], "{content:?}");
        }
    }
}

#[test]
fn a_row_with_too_many_cells_is_named_by_line() {
    let error = rows("a.csv", "text,label\nok,a\n\none, two,b\n", &["text"]).unwrap_err();
    assert_eq!(error.line, Some(4));
    assert_eq!(
        error.cause,
        "3 cells under 2 columns; quote cells that hold ','"
    );
}

#[test]
fn a_row_that_lacks_a_field_is_named_by_line() {
    let error = rows("a.jsonl", "\n{\"text\": \"x\"}", &[]).unwrap_err();
    assert_eq!(error.line, Some(2));
    assert_eq!(error.cause, "missing field `label`");
}

#[test]
fn a_file_in_a_legacy_encoding_is_refused() {
    let error = rows("a.csv", b"text,label\n\xc4\xe3,a", &[]).unwrap_err();
    assert!(error.cause.contains("UTF-8"), "{error}");
}

#[test]
fn a_quote_that_never_closes_is_named_and_swallows_no_rows() {
    let content = "text\tlabel\nok\ta\n\"Hello\tb\nbye\tc\n";
    let error = rows("a.tsv", content, &["text"]).unwrap_err();
    assert_eq!(error.line, Some(3));
    assert!(error.cause.contains("never closes"), "{error}");
}

#[test]
fn a_quoted_cell_may_span_lines() {
    let rows = rows("a.csv", "label,text\na,\"two\nlines\"", &["text"]).unwrap();
    assert_eq!(rows[0].value.text, "two\nlines");
}

#[test]
fn an_empty_table_has_no_rows_unless_columns_are_required() {
    assert_eq!(rows("a.csv", "\n", &[]), Ok(Vec::new()));
    assert_eq!(
        rows("a.csv", "\n", &["text"]).unwrap_err().cause,
        "found no header row with the columns text"
    );
}

#[test]
fn a_wrong_number_is_explained_without_the_name_of_a_type() {
    for text in ["'3000'", "3s", "-1", "1.5"] {
        let error = YamlFile::new("x.yaml", text).parse::<u64>().unwrap_err();
        assert!(
            error.cause.starts_with("expected a whole number"),
            "{error}"
        );
    }
}

#[test]
fn a_mistyped_key_names_the_line_and_the_nearest_key() {
    let error = YamlFile::new("x.yaml", "text: a\nlable: b\n")
        .parse::<Example>()
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "x.yaml:2: unknown key `lable`; the nearest valid name is `label`"
    );
}

#[test]
fn a_pointer_finds_its_line_or_the_enclosing_one() {
    let file = YamlFile::new(
        "x.yaml",
        "a: 1\nroutes:\n  - {b: null}\n  - c: 2.5\n    d: [x]\n",
    );
    assert_eq!(file.error_at("routes/1/d", "").line, Some(5));
    assert_eq!(file.error_at("routes/0/missing", "").line, Some(3));
}
