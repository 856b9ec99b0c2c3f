use signalbox_protocol::policy::Api;

use super::*;

fn masker(tenant: &str) -> Masker {
    Masker::new(
        &[
            Personal::Email,
            Personal::Phone,
            Personal::Card,
            Personal::Id,
        ],
        "secret",
        Some(tenant),
    )
    .unwrap()
}

fn without_digests(text: &str) -> String {
    regex::Regex::new("_[0-9a-f]{12}]")
        .unwrap()
        .replace_all(text, "]")
        .into_owned()
}

#[test]
fn personal_data_is_found_as_people_write_it_and_can_be_restored() {
    for (text, expected) in [
        ("mail kim.lee+x@mail.example.co.uk.", "mail [EMAIL]."),
        ("邮箱13800138000@qq.com谢谢", "邮箱[EMAIL]谢谢"),
        (
            "电话13800138000，或+86 139-0013-9000",
            "电话[PHONE]，或[PHONE]",
        ),
        ("13800138000 13900139000", "[PHONE] [PHONE]"),
        ("座机010-12345678。", "座机[PHONE]。"),
        ("手机：１３８００１３８０００！", "手机：[PHONE]！"),
        (
            "call (415) 555-0132 or 415.555.0133 or +44 20 7946 0958",
            "call [PHONE] or [PHONE] or [PHONE]",
        ),
        (
            "4111111111111111, 4111-1111-1111-1111 and 3782 822463 10005",
            "[CARD], [CARD] and [CARD]",
        ),
        ("card 4111 1111 1111 1111 123", "card [CARD] 123"),
        ("银行卡6205500000000000004。", "银行卡[CARD]。"),
        (
            "身份证11010519491231002X，SSN 078-05-1120",
            "身份证[ID]，SSN [ID]",
        ),
    ] {
        let mut masker = masker("a");
        let masked = masker.text(text).unwrap_or_default();
        assert_eq!(without_digests(&masked), expected);
        assert_eq!(
            without_digests(&masker.clone().text(&masker.restore(&masked)).unwrap()),
            expected
        );
        assert!(!masker.restore(&masked).contains('['));
    }
}

#[test]
fn other_numbers_are_left_alone() {
    let text = "order 20270001 at 1767225600000 on 2027-01-02, v2.3.1, 10.0.0.1, 4111111111111112, 110105194912310021, @kim";
    assert_eq!(masker("a").text(text), None);
}

#[test]
fn a_placeholder_is_stable_within_a_tenant_only() {
    assert_eq!(
        masker("a").text("138 0013 8000"),
        masker("a").text("13800138000")
    );
    assert_ne!(
        masker("a").text("13800138000"),
        masker("b").text("13800138000")
    );
    assert_ne!(
        masker("a").text("13800138000"),
        masker("a").text("13800138001")
    );
}

#[test]
fn signed_thinking_is_never_edited() {
    let thinking = r#"{"type":"thinking","thinking":"a@b.cn","signature":"s"}"#;
    let body = format!(
        r#"{{"messages":[{{"role":"assistant","content":[{thinking},{{"type":"text","text":"a\u0040b.cn"}}]}}]}}"#
    );
    let document = Document::parse(body.as_bytes(), 8).unwrap();
    let masked = masker("a")
        .request(&Conversation::read(&document, Api::Messages).unwrap())
        .unwrap();
    assert_eq!(
        without_digests(&masked),
        body.replace("a\\u0040b.cn", "[EMAIL]")
    );
}

#[test]
fn text_without_spaces_is_not_taken_for_base64() {
    let masked = |content: &str| {
        let body = format!(r#"{{"messages":[{{"role":"user","content":"{content}"}}]}}"#);
        let document = Document::parse(body.as_bytes(), 8).unwrap();
        masker("a").request(&Conversation::read(&document, Api::Chat).unwrap())
    };
    for text in [
        "\\u4f60\\ufa0e".repeat(50) + "13800138000",
        "13800138000\\n".repeat(30),
        "13800138000/".repeat(30),
    ] {
        assert!(!masked(&text).unwrap().contains("13800138000"), "{text}");
    }
    assert_eq!(masked(&("QUJD\\/".repeat(60) + "13800138000+AA==")), None);
}
