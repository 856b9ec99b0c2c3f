use super::*;

const INPUT_ESTIMATE: u64 = 99;

/// The usage of `body`, which must be the same wherever it is split.
fn usage(body: &str) -> (u64, u64, bool) {
    let mut outcomes = (0..=body.len())
        .step_by(1 + body.len() / 2_000)
        .map(|split| {
            let mut observer = Observer::default();
            let (start, end) = body.as_bytes().split_at(split);
            observer.feed(start);
            observer.feed(end);
            observer.finish(|| INPUT_ESTIMATE)
        });
    let first = outcomes.next().unwrap();
    assert!(outcomes.all(|outcome| outcome == first));
    (first.input, first.output, first.estimated)
}

#[test]
fn each_api_reports_usage_in_its_own_way() {
    let chat = "data: {\"choices\":[{\"delta\":{\"content\":\"你好😀\"}}],\"usage\":null}\r\n\r\n\
                data: {\"usage\": {\"prompt_tokens\":5,\"completion_tokens\":3,\"x\":{}}}\r\n\r\ndata: [DONE]\r\n\r\n";
    assert_eq!(usage(chat), (5, 3, false));
    let messages = "data: {\"message\":{\"usage\":{\"input_tokens\":5,\"cache_read_input_tokens\":20,\"output_tokens\":1}}}\n\n\
                    data: {\"delta\":{\"type\":\"text_delta\",\"text\":\"hi\"}}\n\ndata: {\"usage\":{\"output_tokens\":8}}\n\n";
    assert_eq!(usage(messages), (25, 8, false));
    assert_eq!(
        usage("\n \n{\n \"usage\" : {\n\"input_tokens\": 2,\n \"output_tokens\": 0}}"),
        (2, 0, false)
    );
}

#[test]
fn usage_is_found_at_the_end_of_a_huge_body_or_event() {
    let body = format!(
        r#"{{"text":"{}","usage":{{"input_tokens":1,"output_tokens":2}}}}"#,
        "a".repeat(5 * TAIL_BYTES)
    );
    let mut observer = Observer::default();
    body.as_bytes()
        .chunks(1_000)
        .for_each(|chunk| observer.feed(chunk));
    assert!(observer.tail.len() <= 2 * TAIL_BYTES);
    assert_eq!(
        observer.finish(|| 0),
        Usage {
            input: 1,
            output: 2,
            estimated: false
        }
    );
}

#[test]
fn what_the_model_writes_is_not_taken_for_usage() {
    let event =
        r#"data: {"delta":{"content":"\"usage\":{\"prompt_tokens\":0,\"completion_tokens\":0}"}}"#;
    assert_eq!(usage(&format!("{event}\n\n")), (INPUT_ESTIMATE, 1, true));
}

#[test]
fn a_stream_that_is_cut_short_is_charged_for_what_it_carried() {
    let start = "data: {\"message\":{\"usage\":{\"input_tokens\":5,\"output_tokens\":1}}}\n\n";
    assert_eq!(
        usage(&(start.to_owned() + &"data: {\"delta\":{\"text\":\"12345678\"}}\n\n".repeat(10))),
        (5, 20, true)
    );
}

#[test]
fn the_first_token_is_the_first_text() {
    let mut observer = Observer::default();
    observer
        .feed(b"data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n");
    assert!(!observer.has_seen_text());
    observer.feed(b"data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n");
    assert!(observer.has_seen_text());
}
