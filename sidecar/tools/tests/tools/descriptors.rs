//! Loading, linting and validation.

use serde_json::json;
use signalbox_tools::{Caller, Status};

use crate::support::{Backend, Project, caller, start};

const HTTP: &str = "http: {url: 'http://127.0.0.1/'}";
const TAKES_ID: &str =
    "parameters: {type: object, properties: {id: {type: string}}, required: [id]}";

/// Checks that a descriptor with these lines after its name is refused at the first of them.
#[track_caller]
fn assert_refused(lines: &[&str], cause: &str) {
    let descriptor = format!("name: t\n{}", lines.join("\n"));
    let error = Project::new("", &[descriptor])
        .load()
        .unwrap_err()
        .to_string();
    assert!(error.contains("0.yaml:2: "), "{error}");
    assert!(error.contains(cause), "{error}");
}

#[test]
fn a_bad_setting_is_refused_with_its_file_and_line() {
    assert_refused(&["timeout_ms: 30001", HTTP], "from 1 to 30000");
    assert_refused(&["timeout: 5", HTTP], "nearest valid name is `timeout_ms`");
    assert_refused(&["cache: {ttl_s: 5}", HTTP], "idempotent");
    assert_refused(&["fallback: absent", HTTP], "unknown tool `absent`");
    assert_refused(&["credential: crm", HTTP], "unknown credential");
    assert_refused(
        &["result: {fields: [a], rename: {b: c}}", HTTP],
        "does not keep it",
    );
    assert_refused(
        &[
            "parameters: {type: object, properties: {a: {type: text}}}",
            HTTP,
        ],
        "bad schema",
    );
}

#[test]
fn an_unsafe_http_placeholder_is_refused() {
    assert_refused(&["http: {url: 'http://{id}/x'}", TAKES_ID], "host");
    assert_refused(&["http: {url: 'http://127.0.0.1{id}'}", TAKES_ID], "host");
    assert_refused(
        &["http: {url: 'http://127.0.0.1/{ib}'}", TAKES_ID],
        "nearest valid name is `id`",
    );
    assert_refused(
        &[
            "http: {url: 'http://127.0.0.1/', headers: {Host: '{id}'}}",
            TAKES_ID,
        ],
        "`host` header",
    );
    assert_refused(
        &["http: {url: 'http://127.0.0.1/', headers: {K: '{$credential}'}}"],
        "needs `credential:`",
    );
    assert_refused(
        &[
            "http: {url: 'http://127.0.0.1/', query: {q: '{$user} {a}'}}",
            "parameters: {type: object, properties: {a: {}}}",
        ],
        "optional",
    );
}

#[test]
fn a_command_that_would_run_an_argument_is_refused() {
    assert_refused(&["process: {command: ['{id}']}", TAKES_ID], "program");
    assert_refused(
        &["process: {command: [sh, -c, 'echo {id}']}", TAKES_ID],
        "run as code",
    );
}

#[test]
fn an_unsafe_sql_section_is_refused() {
    assert_refused(
        &["sql: {sqlite: a.db, query: 'SELECT {id}'}", TAKES_ID],
        "write `:id`",
    );
    assert_refused(
        &[
            "sql: {sqlite: a.db, query: 'SELECT 1'}",
            "bind: {owner: user}",
        ],
        "`:owner` is not used",
    );
    assert_refused(
        &["sql: {postgres: 'postgres://u:secret@127.0.0.1/d', query: 'SELECT 1'}"],
        "no password",
    );
}

#[test]
fn a_duplicate_names_both_files() {
    let error = Project::new(
        "",
        &[format!("name: t\n{HTTP}"), format!("{HTTP}\nname: t")],
    )
    .load()
    .unwrap_err();
    assert!(
        error.to_string().contains("1.yaml:2: ") && error.cause.ends_with("0.yaml"),
        "{error}"
    );
}

#[test]
fn a_mounted_config_map_is_read_once() {
    let project = Project::new("", &[format!("name: t\n{HTTP}")]);
    let tools = project.path().join("tools");
    std::fs::create_dir(tools.join("..data")).unwrap();
    std::fs::rename(tools.join("0.yaml"), tools.join("..data/0.yaml")).unwrap();
    std::os::unix::fs::symlink("..data/0.yaml", tools.join("0.YML")).unwrap();
    assert_eq!(
        project.load().unwrap().watched(),
        [tools.clone(), tools.join("0.YML")]
    );
}

#[test]
fn warnings_ask_for_guidance_and_name_tools_that_read_alike() {
    let tool = |name: &str, summary: &str, not: &str| {
        format!(
            "name: {name}\n\
             summary: {summary}\n\
             when_to_use: The user asks.\n\
             when_not_to_use: '{not}'\n\
             {HTTP}"
        )
    };
    let warnings = |pointer: &str| {
        let tools = [
            tool("get_order", "Look up the status of an order", "Refunds."),
            tool("order_info", "Look up the status of one order", pointer),
            tool("weather", "Forecast rain and wind for a city", ""),
        ];
        Project::new("", &tools).load().unwrap().warnings()
    };
    let [gap, twin] = &warnings("Returns.")[..] else {
        panic!("{:?}", warnings("Returns."))
    };
    assert!(gap.contains("`weather`: add `when_not_to_use`"), "{gap}");
    assert!(
        twin.contains("`order_info`: a model may confuse it with `get_order`"),
        "{twin}"
    );
    assert_eq!(warnings("For parcels, use get_order.").len(), 1);
}

#[tokio::test]
async fn each_problem_says_which_argument_what_was_sent_what_is_expected_and_what_to_do() {
    let backend = Backend::counting().await;
    let parameters = json!({
        "type": "object",
        "required": ["city"],
        "properties": {
            "city": {"type": "string", "description": "Where to"},
            "seats": {"type": "integer", "maximum": 9},
            "trip": {
                "type": "object",
                "properties": {
                    "class": {"enum": ["first", "second"]},
                    "day": {"type": "string", "format": "date"},
                },
            },
        },
    });
    let url = &backend.url;
    let tools = start(&[format!(
        "name: book\nhttp: {{url: '{url}'}}\nparameters: {parameters}"
    )]);
    let outcome = tools
        .call(
            "book",
            json!({"seats": "2", "trip": {"class": "First", "day": "1/2/27"}, "town": 1}),
        )
        .await;
    assert_eq!(outcome.status, Status::InvalidArguments);
    let problems = outcome.data["details"].as_array().unwrap();
    let expected = [
        (
            "seats",
            json!("2"),
            "a value of type integer",
            "never converted",
        ),
        (
            "trip.class",
            json!("First"),
            r#"one of ["first","second"]"#,
            "Send `trip.class`",
        ),
        (
            "trip.day",
            json!("1/2/27"),
            "text in the format date",
            "Send `trip.day`",
        ),
        (
            "city",
            json!(null),
            "a value of type string (Where to)",
            "ask the user",
        ),
        ("town", json!(1), "only city, seats, trip", "Leave out"),
    ];
    for (argument, sent, expected, fix) in expected {
        let problem = problems
            .iter()
            .find(|problem| problem["argument"] == argument)
            .expect(argument);
        assert_eq!(problem["sent"], sent);
        assert_eq!(problem["expected"], json!(expected));
        assert!(problem["fix"].as_str().unwrap().contains(fix), "{problem}");
    }
    for arguments in [
        json!("city"),
        json!(null),
        json!({"city": "好".repeat(400_000)}),
    ] {
        let outcome = tools.call("book", arguments).await;
        assert!(
            outcome.status == Status::InvalidArguments && outcome.data.to_string().len() < 1000
        );
    }
    assert_eq!(backend.count(), 0);
    let typed = tools
        .executor
        .registry()
        .get("book")
        .unwrap()
        .arguments_from_text([("seats", "2"), ("city", "7"), ("x", "")]);
    assert_eq!(typed, json!({"seats": 2, "city": "7"}));
}

#[tokio::test]
async fn the_model_neither_sees_nor_sets_what_is_bound() {
    let backend = Backend::counting().await;
    let tools = start(&[format!(
        "name: orders\n\
         bind: {{customer: user}}\n\
         http: {{url: '{}/o', headers: {{X-Org: '{{$tenant}}'}}}}\n\
         parameters: {{type: object, properties: {{customer: {{type: string}}}}, \
         required: [customer], additionalProperties: true}}",
        backend.url
    )]);
    let registry = tools.executor.registry();
    let definition = registry.get("orders").unwrap().definition();
    assert!(!definition.to_string().contains("customer"));
    let ann = caller("acme", "ann");
    for name in ["customer", "Customer"] {
        let outcome = tools.call_as(&ann, "orders", json!({name: "bob"})).await;
        assert_eq!(outcome.status, Status::InvalidArguments);
    }
    assert_eq!(tools.call("orders", json!({})).await.status, Status::Denied);
    let outcome = tools
        .call_as(&ann.narrowed_to(["other"]), "orders", json!({}))
        .await;
    assert_eq!(outcome.status, Status::Denied);
    assert_eq!(backend.count(), 0);
    assert!(tools.call_as(&ann, "orders", json!({})).await.is_ok());
    assert_eq!(backend.last().uri, "/o?customer=ann");
    assert_eq!(backend.last().header("x-org"), "acme");
}

#[test]
fn a_call_can_be_checked_and_dry_run_without_making_it() {
    let cases = "tests: [{arguments: {id: x}, status: not_found}, {arguments: {id: y}, data: 7}]";
    let tools = [
        format!("name: t\n{TAKES_ID}\n{HTTP}\n{cases}"),
        format!("name: waived\nconfirm: false\n{HTTP}"),
    ];
    let registry = Project::new("", &tools).load().unwrap();
    let tool = registry.get("t").unwrap();
    let anyone = Caller::default();
    let pending = ["/id".to_owned()];
    assert_eq!(
        tool.check(&json!({"id": 1}), &[], &anyone).unwrap_err(),
        "`id` is 1; expected a value of type string."
    );
    assert_eq!(tool.check(&json!({"id": 1}), &pending, &anyone), Ok(()));
    assert!(
        tool.check(&json!({"id": 1, "other": 1}), &pending, &anyone)
            .is_err()
    );
    assert!(
        tool.check(&json!({"id": "1"}), &[], &anyone.narrowed_to(["waived"]))
            .is_err()
    );
    assert_eq!(
        tool.golden(&json!({"id": "x"})),
        Some((Status::NotFound, json!(null)))
    );
    assert_eq!(
        tool.golden(&json!({"id": "z"})),
        Some((Status::Ok, json!(7)))
    );
    assert!(tool.needs_confirmation() && !registry.get("waived").unwrap().needs_confirmation());
}
