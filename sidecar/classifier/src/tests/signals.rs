use signalbox_protocol::understand::{Complexity, Priority};

use super::support::Project;

#[test]
fn priority_follows_its_cues_and_heeds_negation() {
    let project = Project::new("intents: {priority: true}");
    let cases = [
        ("P0: checkout is failing", Priority::Urgent),
        ("支付失败，很紧急", Priority::Urgent),
        ("No, urgent!", Priority::Urgent),
        ("please reply ASAP", Priority::High),
        ("this is not very urgent", Priority::Low),
        ("不是很紧急", Priority::Low),
        ("part AB-P0 is insurgent", Priority::Normal),
    ];
    for (text, priority) in cases {
        assert_eq!(project.classify(text).priority, priority, "{text}");
    }
}

#[test]
fn own_priority_phrases_replace_the_built_in_ones() {
    let project = Project::new("intents: {priority: {urgent: [mayday]}}");
    assert_eq!(project.classify("mayday").priority, Priority::Urgent);
    assert_eq!(project.classify("urgent").priority, Priority::Normal);
}

#[test]
fn priority_is_off_by_default() {
    let project = Project::new("intents: {}");
    assert_eq!(project.classify("P0 urgent").priority, Priority::Normal);
}

#[test]
fn complexity_follows_what_is_asked_and_how_much() {
    let project = Project::new("intents: {complexity: {complex: [postmortem]}}");
    let cases = [
        ("hello", Complexity::Simple),
        ("Where is my order?", Complexity::Simple),
        ("Why was my card declined?", Complexity::Moderate),
        ("如何配置限流插件？", Complexity::Moderate),
        (
            "Compare Kafka with Pulsar and design a migration",
            Complexity::Complex,
        ),
        ("请分析这次故障的根因", Complexity::Complex),
        ("a postmortem, please", Complexity::Complex),
        (&"log ".repeat(1000), Complexity::Complex),
    ];
    for (text, complexity) in cases {
        assert_eq!(project.classify(text).complexity, complexity, "{text}");
    }
}
