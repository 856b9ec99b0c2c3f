use super::support::rewriter;

#[test]
fn the_glossary_replaces_the_longest_whole_phrase_once() {
    let glossary = [
        ("pay api", "payment-service"),
        ("pay", "pay service"),
        ("k8s", "pay"),
    ];
    let rewriter = rewriter(&glossary, &[]);
    assert_eq!(
        rewriter.rewrite("Is the Pay   API on K8s?").as_str(),
        "Is the payment-service on pay?"
    );
    assert_eq!(
        rewriter.rewrite("pay service, or pay").as_str(),
        "pay service, or pay service"
    );
    let cases = [
        "repay paying",
        "pay-later",
        "auto_pay",
        "example.com/pay",
        "pay++",
    ];
    for untouched in cases {
        assert_eq!(rewriter.rewrite(untouched).as_str(), untouched);
    }
}

#[test]
fn the_glossary_works_within_chinese() {
    let glossary = [
        ("支付接口", "payment-service"),
        ("大会", "年会"),
        ("人大会", "人大会"),
        ("k8s", "集群"),
    ];
    let rewriter = rewriter(&glossary, &[]);
    assert_eq!(
        rewriter.rewrite("ｋ８ｓ上支付接口v2和人大会").as_str(),
        "集群上payment-service v2和人大会"
    );
}

#[test]
fn an_acronym_that_is_also_an_everyday_word_needs_its_capitals() {
    let rewriter = rewriter(&[("IT", "the helpdesk"), ("VPN", "tunnel")], &[]);
    assert_eq!(
        rewriter.rewrite("ask IT if it is the vpn").as_str(),
        "ask the helpdesk if it is the tunnel"
    );
}

#[test]
fn patterns_apply_in_order_and_cannot_grow_a_query_without_bound() {
    let tickets = rewriter(&[], &[(r"(?i)ora ?(\d{5})", "ORA-$1"), ("^please ", "")]);
    assert_eq!(
        tickets.rewrite("please explain ora 01555").as_str(),
        "explain ORA-01555"
    );
    let growing = rewriter(&[], &[("a", "aaaa"); 20]);
    assert_eq!(growing.rewrite("a").as_str().len(), 4096);
}
