use serde_json::json;
use signalbox_protocol::understand::OTHER;

use super::support::{EXAMPLES, Project, WITH_ENCODER, without_encoder};

#[test]
fn a_few_examples_are_enough_for_words_that_they_never_used() {
    WITH_ENCODER.assert_intent("I'd like a reimbursement for that purchase", "refund");
    WITH_ENCODER.assert_intent("remote network access drops constantly", "vpn");
    WITH_ENCODER.assert_intent("locked out, can't remember my passcode", "password");
    WITH_ENCODER.assert_intent("我想申请退款", "refund");
    WITH_ENCODER.assert_intent("忘了登录密码怎么办", "password");
}

#[test]
fn text_that_fits_no_intent_is_other_without_negative_examples() {
    let ngrams_only = Project::new(&without_encoder(""));
    for project in [&*WITH_ENCODER, &ngrams_only] {
        project.assert_intent("What is the capital of Australia?", OTHER);
        project.assert_intent("tell me a joke about owls", OTHER);
        project.assert_intent("今天天气真不错", OTHER);
        project.assert_intent("", OTHER);
        project.assert_intent("?!", OTHER);
    }
}

#[test]
fn its_own_examples_get_their_intent_however_few_and_unlike_they_are() {
    let all_questions = [
        "How do I reset my password?",
        "When is support open?",
        "Can I export my data?",
        "客服几点上班？",
    ];
    let all_greetings = ["hello", "good morning", "thanks, goodbye", "你好"];
    for count in [1, 3, 4] {
        let questions = &all_questions[..count];
        let greetings = &all_greetings[..count];
        let examples = json!({"question": questions, "7": greetings});
        let projects = [
            Project::with_shared_cache(&format!("intents: {{examples: {examples}}}")),
            Project::new(&format!("intents: {{examples: {examples}, encoder: none}}")),
        ];
        for project in &projects {
            for text in questions {
                project.assert_intent(text, "question");
            }
            for text in greetings {
                project.assert_intent(text, "7");
            }
            project.assert_intent("please reset my password", "question");
        }
    }
}

#[test]
fn a_single_example_that_the_encoder_cannot_read_gets_its_intent() {
    let project = Project::with_shared_cache("intents: {examples: {'7': [你好]}}");
    project.assert_intent("你好", "7");
}

#[test]
fn one_intent_is_told_from_everything_else() {
    let (refund_only, _) = EXAMPLES.split_once("    vpn:").unwrap();
    let project = Project::with_shared_cache(&format!("intents:{refund_only}"));
    project.assert_intent("please reimburse me", "refund");
    project.assert_intent("What is the capital of Australia?", OTHER);
}

#[test]
fn a_follow_up_keeps_the_intent_and_a_change_of_subject_does_not() {
    let vpn = "How do I install the VPN client on iOS?";
    let cases = [
        ("and for Android?", "vpn"),
        ("it still doesn't work", "vpn"),
        ("那安卓呢？", "vpn"),
        ("what about a refund?", "refund"),
        ("I want a refund for it", "refund"),
        ("What is the capital of Australia?", OTHER),
    ];
    for (text, intent) in cases {
        let found = WITH_ENCODER.classify_after(&["I forgot my password", vpn], text);
        assert_eq!(found.intent, intent, "{found:?}");
    }

    let chain = [vpn, "and for Android?", "and Linux?"];
    assert_eq!(WITH_ENCODER.classify_after(&chain, "why?").intent, "vpn");
}

#[test]
fn a_question_at_either_end_of_a_long_message_is_seen() {
    let fillers = [
        "春眠不觉晓处处闻啼鸟".repeat(200),
        "9f86d081884c7d65".repeat(65_000),
        "The sky was grey. ".repeat(40),
    ];
    let questions = [
        ("How do I reset my password?", "password"),
        ("请问怎么申请退款？", "refund"),
    ];
    for filler in fillers {
        for (question, intent) in questions {
            WITH_ENCODER.assert_intent(&format!("{filler} {question}"), intent);
            WITH_ENCODER.assert_intent(&format!("{filler}{question}\nThanks"), intent);
            WITH_ENCODER.assert_intent(&format!("{question}\n{filler}"), intent);
        }
    }
}
