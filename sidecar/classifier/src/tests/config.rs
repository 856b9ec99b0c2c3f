use signalbox_protocol::understand::OTHER;

use super::support::{Project, try_compile, without_encoder};

#[track_caller]
fn assert_error(yaml: &str, expected: &str) {
    let error = try_compile(yaml).unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}

#[test]
fn mistakes_in_the_config_are_named() {
    let cases = [
        (
            "  rules: {vpn: '(?i)how do i'}",
            "intents.rules.vpn: this rule captures other intents' examples: \
             \"How do I get",
        ),
        ("  rules: {vpn: ['a', '(']}", "unclosed group"),
        ("  rules: {vpn: 'vpn|'}", "matches every message"),
        ("  rules: {VPN: 'zzz'}", "differ only in letter case"),
        (
            "  overrides: {refnud: {accept: 0.5}}",
            "the nearest valid name is `refund`",
        ),
        (
            "  thresholds: {escalate: 80}",
            "intents.thresholds.escalate: 80 is not from 0 to 1",
        ),
        ("  priority: {urgnet: [now]}", "urgnet"),
        (
            "rewrite: {glossary: {K8s: a, k8s: b}}",
            "already stands for `a`",
        ),
        (
            "rewrite: {patterns: [{match: '(a)', replace: '$1st'}]}",
            "unknown group `1st`",
        ),
    ];
    for (more, expected) in cases {
        assert_error(&without_encoder(more), expected);
    }
    assert_error("intents: {judge: {upstream: a}}", "needs `examples`");
    assert_error("intents: {examples: missing.csv}", "missing.csv");
}

#[test]
fn a_threshold_can_be_set_for_one_intent() {
    let project = Project::new(&without_encoder("  overrides: {refund: {accept: 1.0}}"));
    project.assert_intent("how do I get a refund", OTHER);
    project.assert_intent("how do I reset my password", "password");
}

#[test]
fn rules_keep_their_written_order_and_match_full_width_punctuation() {
    let project = Project::new("intents: {rules: {z: '^在吗？$', a: '在吗'}}");
    project.assert_intent("在吗？", "z");
    project.assert_intent("在吗?", "z");
    project.assert_intent("在吗", "a");
    assert_eq!(project.compiled.intents, ["a", OTHER, "z"]);
}
