use serde_json::{Value, json};

use super::*;

fn parse(text: &str) -> Result<Document<'_>, JsonError> {
    Document::parse(text.as_bytes(), 16)
}

fn to_value(node: Node<'_>) -> Value {
    match node.kind() {
        Kind::Object => node
            .members()
            .map(|(key, value)| (key.string().unwrap().into_owned(), to_value(value)))
            .collect(),
        Kind::Array => node.children().map(to_value).collect(),
        Kind::String => node.string().unwrap().into(),
        _ => serde_json::from_str(node.raw()).unwrap(),
    }
}

#[test]
fn mutated_documents_are_accepted_and_read_exactly_as_serde_json_does() {
    let seed = r#" {"a": [1, -0.5e+3, true, null, {}], "longer than one block of sixteen": "x\n\"\u00e9 你好 \ud83d\ude00", "": []} "#;
    let alphabet = b"{}[]\",:\\/ \n\t\x01019-+.eEtfnu\xff";
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..30_000 {
        let mut bytes = seed.as_bytes().to_vec();
        for _ in 0..random.usize(1..3) {
            let position = random.usize(..bytes.len());
            let byte = *random.choice(alphabet).unwrap();
            bytes.splice(
                position..position + random.usize(..2),
                random.bool().then_some(byte),
            );
        }
        // Only skipping lets serde_json accept lone surrogates and huge numbers, as the scanner
        // must.
        let is_json = str::from_utf8(&bytes)
            .is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
        let ours = Document::parse(&bytes, 16);
        assert_eq!(ours.is_ok(), is_json, "{}", String::from_utf8_lossy(&bytes));
        if let (Ok(ours), Ok(theirs)) = (ours, serde_json::from_slice::<Value>(&bytes)) {
            assert_eq!(to_value(ours.root()), theirs);
            accepted += 1;
        }
    }
    assert!(accepted > 5_000);
}

#[test]
fn a_lone_surrogate_reads_as_the_replacement_character() {
    assert_eq!(
        parse(r#""a\ud83d\u0041\ude00\ud83d""#)
            .unwrap()
            .root()
            .string()
            .unwrap(),
        "a\u{fffd}A\u{fffd}\u{fffd}"
    );
}

#[test]
fn a_key_matches_in_any_spelling_but_only_once() {
    let field = |text: &str| {
        parse(text)
            .unwrap()
            .root()
            .fields(["messages"])
            .map(|[value]| value.map(to_value))
    };
    for key in ["messages", "Messages", "m\\u0065ssages", "meſſages"] {
        assert_eq!(field(&format!(r#"{{"{key}": 1}}"#)), Ok(Some(json!(1))));
        assert_eq!(
            field(&format!(r#"{{"messages": null, "{key}": 1}}"#)),
            Err(JsonError::Duplicate("messages"))
        );
    }
}

#[test]
fn nesting_is_bounded() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(parse(&nested(16)).is_ok());
    assert_eq!(parse(&nested(17)).unwrap_err(), JsonError::Depth(16));
}

#[test]
fn members_added_to_an_empty_object_are_separated() {
    let document = parse("\u{feff}{ }").unwrap();
    let mut patch = Patch::default();
    patch.set_string(document.root(), "a", None, "\"");
    patch.set_string(document.root(), "b", None, "2");
    assert_eq!(
        patch.apply(document.text()).unwrap(),
        "\u{feff}{ \"a\":\"\\\"\",\"b\":\"2\"}"
    );
}
