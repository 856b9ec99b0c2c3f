//! Choosing tools, with the default embedder.

use signalbox_state::State;
use signalbox_tools::{Caller, Tool};

use crate::support::{Backend, Project, Received, Running};

const TOPICS: [&str; 12] = [
    "invoice", "parcel", "password", "flight", "hotel", "printer", "laptop", "meeting", "salary",
    "contract", "recipe", "playlist",
];

fn catalogue(config: &str) -> Running {
    let tool = |name: &str, summary: &str| {
        format!("name: {name}\nsummary: {summary}\nhttp: {{url: 'http://127.0.0.1/'}}")
    };
    let actions = |topic| {
        ["create", "delete", "list"]
            .map(|verb| tool(&format!("{verb}_{topic}"), &format!("{verb} a {topic}")))
    };
    let mut tools: Vec<String> = TOPICS.into_iter().flat_map(actions).collect();
    tools.push(tool("wx", "Weather forecast for a city"));
    tools.push(tool("zh", "查询订单的物流状态"));
    tools.push(
        tool("erp", "Internal lookup")
            + "\nparameters: {type: object, properties: {vat: {description: A VAT number}}}",
    );
    tools.push(tool("misc", "Odd jobs") + "\nexamples: [water the office plants]");
    Project::new(config, &tools).start()
}

async fn selected(tools: &Running, query: &str, k: Option<usize>, caller: &Caller) -> Vec<String> {
    tools
        .executor
        .select(query, k, caller)
        .await
        .iter()
        .map(|tool| Tool::name(tool).to_owned())
        .collect()
}

#[tokio::test]
async fn above_thirty_the_twelve_most_relevant_are_kept() {
    let tools = catalogue("");
    let anyone = Caller::default();
    tools.executor.warm_up().await.unwrap();
    let cases = [
        ("will it rain in Oslo?", "wx"),
        ("我的订单物流到哪了", "zh"),
        ("check VAT DE123", "erp"),
        ("my ficus needs watering", "misc"),
    ];
    for (query, best) in cases {
        let names = selected(&tools, query, None, &anyone).await;
        assert_eq!(names.len(), 12, "{query}");
        assert_eq!(&*names[0], best, "{query}");
    }
    for odd in ["", "error: {0} -x \"open", &"rain ".repeat(200_000)] {
        assert_eq!(selected(&tools, odd, None, &anyone).await.len(), 12);
    }
    assert_eq!(
        selected(&tools, "rain", Some(usize::MAX), &anyone)
            .await
            .len(),
        40
    );

    let registry = tools.executor.registry();
    let without_weather = anyone.narrowed_to(registry.names().filter(|name| *name != "wx"));
    let names = selected(&tools, "will it rain in Oslo?", None, &without_weather).await;
    assert!(names.len() == 12 && !names.contains(&"wx".to_owned()));
    assert_eq!(
        selected(
            &tools,
            "rain",
            None,
            &anyone.narrowed_to(registry.names().take(30))
        )
        .await
        .len(),
        30
    );
}

#[tokio::test]
async fn without_its_embedder_selection_goes_by_words() {
    let tools = catalogue("embedder: ./absent");
    assert!(tools.executor.warm_up().await.is_err());
    assert_eq!(
        selected(&tools, "delete my playlist", Some(1), &Caller::default()).await,
        ["delete_playlist"]
    );
}

#[tokio::test]
async fn a_restart_or_a_reload_embeds_only_what_has_changed() {
    let server = Backend::start(async |request| request.embeddings()).await;
    let tools = catalogue(&format!(
        "embedder: {{url: '{}', model: m, dimensions: 2}}",
        server.url
    ));
    let embedded_since = |count: usize| {
        server.requests()[count..]
            .iter()
            .flat_map(Received::texts)
            .collect::<Vec<_>>()
    };
    tools.executor.warm_up().await.unwrap();
    assert!(embedded_since(0).contains(&"create a invoice".to_owned()));
    let first = selected(&tools, "hotel", None, &Caller::default()).await;

    let count = server.count();
    let tools = Running {
        executor: tools.project.replica(State::default()),
        ..tools
    };
    tools.executor.warm_up().await.unwrap();
    assert_eq!(server.count(), count);
    assert_eq!(
        selected(&tools, "hotel", None, &Caller::default()).await,
        first
    );

    let count = server.count();
    tools.project.write(
        0,
        "name: create_invoice\nsummary: bill\nhttp: {url: 'http://127.0.0.1/'}",
    );
    tools.reload();
    tools.executor.warm_up().await.unwrap();
    assert_eq!(embedded_since(count), ["bill", "create invoice: bill"]);
}
