//! The process adapter.

use serde_json::json;
use signalbox_tools::Status;

use crate::support::{Running, caller, eventually, start};

fn tool(process: &str, more: &str) -> Running {
    let parameters =
        "parameters: {type: object, properties: {word: {}, limit: {}}, required: [word]}";
    start(&[format!(
        "name: t\nidempotent: true\nretries: 0\n{parameters}\nprocess: {process}\n{more}"
    )])
}

#[tokio::test]
async fn arguments_are_words_and_never_options_or_code() {
    let tools = tool(
        "{command: [printf, '%s|', '--limit={limit}', '{word}']}",
        "",
    );
    let outcome = tools.call("t", json!({"word": "a b; $(c)"})).await;
    assert_eq!(outcome.data, "a b; $(c)|");
    let outcome = tools.call("t", json!({"word": "a", "limit": -1})).await;
    assert_eq!(outcome.data, "--limit=-1|a|");
    for word in [json!("--help"), json!(-1), json!("a\0b"), json!(null)] {
        let outcome = tools.call("t", json!({"word": word})).await;
        assert_eq!(outcome.status, Status::InvalidArguments, "{word}");
    }
    let outcome = tool("{command: [printf, '%s|', --, '{word}']}", "")
        .call("t", json!({"word": "-x"}))
        .await;
    assert_eq!(outcome.data, "--|-x|");
}

#[tokio::test]
async fn the_environment_is_clean_and_the_arguments_arrive_on_standard_input() {
    let outcome = tool("{command: [env], env: {WHO: '{$user}'}}", "")
        .call_as(&caller("acme", "ann"), "t", json!({"word": 1}))
        .await;
    let variables: Vec<&str> = outcome
        .data
        .as_str()
        .unwrap()
        .lines()
        .filter(|line| !line.starts_with("PATH="))
        .collect();
    assert_eq!(variables, ["WHO=ann"]);
    let outcome = tool("{command: [cat]}", "")
        .call("t", json!({"word": ["好"]}))
        .await;
    assert_eq!(outcome.data, json!({"word": ["好"]}));
}

#[tokio::test]
async fn a_flood_a_missing_program_and_a_bad_exit_each_have_their_status() {
    let arguments = || json!({"word": 1});
    let outcome = tool("{command: ['yes']}", "result: {max_bytes: 1000}")
        .call("t", arguments())
        .await;
    assert_eq!(outcome.status, Status::TooLarge);
    let outcome = tool("{command: [./absent]}", "")
        .call("t", arguments())
        .await;
    assert_eq!(outcome.status, Status::Unavailable);
    let failed = tool("{command: [sh, -c, 'echo no such city >&2; exit 3']}", "")
        .call("t", arguments())
        .await;
    assert_eq!(failed.status, Status::Failed);
    assert_eq!(failed.data["details"], json!("no such city"));
}

#[tokio::test]
async fn a_programs_children_are_killed_when_the_call_ends() {
    for (ending, status) in [("wait", Status::Timeout), ("exit", Status::Ok)] {
        let tools = tool(
            &format!("{{command: [sh, -c, 'sleep 100 & echo $! > child; {ending}']}}"),
            "timeout_ms: 1000",
        );
        assert_eq!(tools.call("t", json!({"word": 1})).await.status, status);
        let child = std::fs::read_to_string(tools.project.path().join("tools/child")).unwrap();
        let state = || std::fs::read_to_string(format!("/proc/{}/stat", child.trim()));
        eventually("the child is gone", || {
            state().map_or(true, |state| state.contains(") Z "))
        })
        .await;
    }
}
