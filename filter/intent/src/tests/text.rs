use signalbox_protocol::understand::Language;

use crate::text::{Text, normalise};

#[test]
fn normalising_folds_widths_and_keeps_identifiers_whole() {
    assert_eq!(
        normalise("  ＯＲＡ－０１５５５\u{200b} on\tv2.3.1，why？ "),
        "ORA-01555 on v2.3.1,why?"
    );
    assert_eq!(
        normalise("ORA\u{2011}01555 “ﬁle”\r\n\r\ncafe\u{301}\0"),
        "ORA-01555 \"file\"\ncafé"
    );
}

#[test]
fn languages_are_told_apart() {
    let cases = [
        ("where is my order", Language::En),
        ("", Language::En),
        ("报错 connection refused by upstream 怎么办", Language::Zh),
        ("what does 退 mean on the label of my parcel", Language::En),
        ("注文はどこですか", Language::Other),
        ("где мой заказ", Language::Other),
        ("wo ist mein Paket", Language::Other),
    ];
    for (text, expected) in cases {
        assert_eq!(Text::new(text.into()).span().language(), expected, "{text}");
    }
}
