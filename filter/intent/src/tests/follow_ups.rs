use super::support::{completed, history, resolved};

#[test]
fn follow_ups_are_made_self_contained() {
    let vpn = "How do I install the VPN client on iOS?";
    let cases = [
        (
            &[vpn][..],
            "and for Android?",
            "How do I install the VPN client for Android?",
        ),
        (
            &[vpn, "and for Android?"],
            "what about Windows 11?",
            "How do I install the VPN client on Windows 11?",
        ),
        (
            &[vpn],
            "How do I remove it?",
            "How do I remove the VPN client?",
        ),
        (&[vpn], "it's not working", "the VPN client is not working"),
        (
            &[vpn, "How do I remove it?"],
            "and on Linux?",
            "How do I remove the VPN client on Linux?",
        ),
        (
            &[vpn],
            "What are the requirements?",
            "What are the requirements of the VPN client?",
        ),
        (
            &[vpn, "What is Okta?"],
            "What are its limits?",
            "What are Okta's limits?",
        ),
        (
            &["Who was Ada Lovelace?", "What is an algorithm?"],
            "Where was she born?",
            "Where was Ada Lovelace born?",
        ),
        (
            &["如何配置限流插件？"],
            "它有什么缺点？",
            "限流插件有什么缺点?",
        ),
        (
            &["如何配置限流插件？"],
            "默认值是多少？",
            "限流插件 默认值是多少?",
        ),
        (
            &["怎么在iOS上安装客户端？"],
            "那Android呢？",
            "怎么在Android上安装客户端?",
        ),
    ];
    for (asked, text, expected) in cases {
        assert_eq!(resolved(asked, text), expected);
    }
}

#[test]
fn self_contained_messages_are_left_alone() {
    let cases = [
        "How do I reset my password?",
        "My laptop is slow, can you fix it?",
        "What is Okta and how does it work?",
        "Is it possible to export invoices?",
        "What time is it in Tokyo?",
        "Show me the invoices that are overdue",
        "And how do I get a refund?",
        "Thanks, that helped!",
        "如何申请退款?",
    ];
    for text in cases {
        assert_eq!(resolved(&["How do I install the VPN client?"], text), text);
    }
    assert_eq!(resolved(&[], "How do I remove it?"), "How do I remove it?");
}

#[test]
fn a_search_borrows_the_previous_keywords_unless_the_subject_has_changed() {
    let cases = [
        (
            "How do I get a Fresno library card?",
            "Library parking",
            "Library parking Fresno card",
        ),
        (
            "How do I get a Fresno library card?",
            "What is the refund policy?",
            "What is the refund policy?",
        ),
        (
            "网关的限流插件怎么配置",
            "限流算法有哪些",
            "限流算法有哪些 网关 限流插件",
        ),
        ("网关的限流插件怎么配置", "年假有几天", "年假有几天"),
    ];
    for (asked, text, expected) in cases {
        let understanding = completed(text, &history(&[asked]));
        assert_eq!(understanding.query, text);
        assert_eq!(understanding.search_text(), expected);
    }
}
