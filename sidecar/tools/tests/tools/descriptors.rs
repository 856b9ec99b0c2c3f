//! Loading, linting and validation.

use serde_json::json;
use signalbox_tools::{Caller, Status};

use crate::support::{Backend, Project, caller, start};

const HTTP: &str = "http: {url: 'http://127.0.0.1/'}";
const TAKES_ID: &str =
    "parameters: {type: object, properties: {id: {type: string}}, required: [id]}";

#[test]
fn a_bad_descriptor_is_refused_with_its_file_and_line() {
    let cases = [
        (format!("timeout_ms: 30001\n{HTTP}"), "from 1 to 30000"),
        (format!("timeout: 5\n{HTTP}"), "nearest valid name is `timeout_ms`"),
        (format!("cache: {{ttl_s: 5}}\n{HTTP}"), "idempotent"),
        (format!("fallback: absent\n{HTTP}"), "unknown tool `absent`"),
        (format!("credential: crm\n{HTTP}"), "unknown credential"),
        (format!("result: {{fields: [a], rename: {{b: c}}}}\n{HTTP}"), "does not keep it"),
        (format!("parameters: {{type: object, properties: {{a: {{type: text}}}}}}\n{HTTP}"), "bad schema"),
        (format!("http: {{url: 'http://{{id}}/x'}}\n{TAKES_ID}"), "host"),
        (format!("http: {{url: 'http://127.0.0.1{{id}}'}}\n{TAKES_ID}"), "host"),
        (format!("http: {{url: 'http://127.0.0.1/{{ib}}'}}\n{TAKES_ID}"), "nearest valid name is `id`"),
        (format!("http: {{url: 'http://127.0.0.1/', headers: {{Host: '{{id}}'}}}}\n{TAKES_ID}"), "`host` header"),
        ("http: {url: 'http://127.0.0.1/', headers: {K: '{$credential}'}}".into(), "needs `credential:`"),
        ("http: {url: 'http://127.0.0.1/', query: {q: '{$user} {a}'}}\nparameters: {type: object, properties: {a: {}}}".into(), "optional"),
        (format!("process: {{command: ['{{id}}']}}\n{TAKES_ID}"), "program"),
        (format!("process: {{command: [sh, -c, 'echo {{id}}']}}\n{TAKES_ID}"), "run as code"),
        (format!("sql: {{sqlite: a.db, query: 'SELECT {{id}}'}}\n{TAKES_ID}"), "write `:id`"),
        ("sql: {sqlite: a.db, query: 'SELECT 1'}\nbind: {owner: user}".into(), "`:owner` is not used"),
        ("sql: {postgres: 'postgres://u:secret@127.0.0.1/d', query: 'SELECT 1'}".into(), "no password"),
    ];
    for (rest, cause) in cases {
        let error = Project::new("", &[format!("name: t\n{rest}")])
            .load()
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("0.yaml:2: ") && error.contains(cause),
            "{rest}\n{error}"
        );
    }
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
            "name: {name}\nsummary: {summary}\nwhen_to_use: The user asks.\nwhen_not_to_use: '{not}'\n{HTTP}"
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
    let tools = start(&[format!(
        "name: book\nhttp: {{url: '{}'}}\nparameters:\n  type: object\n  required: [city]\n  properties:
    city: {{type: string, description: Where to}}
    seats: {{type: integer, maximum: 9}}
    trip: {{type: object, properties: {{class: {{enum: [first, second]}}, day: {{type: string, format: date}}}}}}",
        backend.url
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
        assert_eq!(
            (&problem["sent"], &problem["expected"]),
            (&sent, &json!(expected))
        );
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
        "name: orders\nbind: {{customer: user}}\nhttp: {{url: '{}/o', headers: {{X-Org: '{{$tenant}}'}}}}
parameters: {{type: object, properties: {{customer: {{type: string}}}}, required: [customer], additionalProperties: true}}",
        backend.url
    )]);
    assert!(
        !tools
            .executor
            .registry()
            .get("orders")
            .unwrap()
            .definition()
            .to_string()
            .contains("customer")
    );
    let ann = caller("acme", "ann");
    for name in ["customer", "Customer"] {
        assert_eq!(
            tools
                .call_as(&ann, "orders", json!({name: "bob"}))
                .await
                .status,
            Status::InvalidArguments
        );
    }
    assert_eq!(tools.call("orders", json!({})).await.status, Status::Denied);
    assert_eq!(
        tools
            .call_as(&ann.narrowed_to(["other"]), "orders", json!({}))
            .await
            .status,
        Status::Denied
    );
    assert_eq!(backend.count(), 0);
    assert!(tools.call_as(&ann, "orders", json!({})).await.is_ok());
    assert_eq!(
        (&*backend.last().uri, backend.last().header("x-org")),
        ("/o?customer=ann", "acme")
    );
}

#[test]
fn a_call_can_be_checked_and_rehearsed_without_making_it() {
    let cases = "tests: [{arguments: {id: x}, status: not_found}, {arguments: {id: y}, data: 7}]";
    let tools = [
        format!("name: t\n{TAKES_ID}\n{HTTP}\n{cases}"),
        format!("name: waived\nconfirm: false\n{HTTP}"),
    ];
    let registry = Project::new("", &tools).load().unwrap();
    let (tool, anyone, pending) = (
        registry.get("t").unwrap(),
        Caller::default(),
        ["/id".to_owned()],
    );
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
