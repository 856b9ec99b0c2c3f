//! What the executor adds to a direct call, and how closely it keeps deadlines, against a mock on
//! loopback.
//!
//! `cargo bench -p signalbox-tools` prints one JSON object.

use std::{
    error::Error,
    time::{Duration, Instant},
};

use axum::{
    Json, Router, body::Body, extract::Path, http::StatusCode, response::IntoResponse, routing::any,
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use signalbox_state::State;
use signalbox_tools::{AuditConfig, Call, Caller, Executor, Registry, ToolsConfig};
use tokio::net::TcpListener;

const ROUNDS: usize = 5000;
const LARGE_ROUNDS: usize = 100;
const FAULTY_CALLS: usize = 10_000;
const DRILL_TIMEOUT_MS: u64 = 250;
const FAULTS: [&str; 6] = ["hang", "reset", "429", "500", "garbage", "endless"];

async fn mock(Path(id): Path<String>) -> axum::response::Response {
    let order = |id: &str| json!({"id": id, "status": "shipped", "total": 42.5, "carrier": "DHL"});
    match id.as_str() {
        "large" => Json(
            (0..5000)
                .map(|id| order(&id.to_string()))
                .collect::<Value>(),
        )
        .into_response(),
        "hang" => std::future::pending().await,
        "reset" => Body::from_stream(stream::iter([Ok("{"), Err("reset")])).into_response(),
        "429" => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response(),
        "500" => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        "garbage" => vec![0xff_u8; 64].into_response(),
        "endless" => {
            Body::from_stream(stream::repeat(Ok::<_, !>(&[b' '; 4096][..]))).into_response()
        }
        id => Json(order(id)).into_response(),
    }
}

fn executor(url: &str, folder: &std::path::Path) -> Result<Executor, Box<dyn Error>> {
    let drill = format!(
        "timeout_ms: {DRILL_TIMEOUT_MS}\nbreaker: {{failures: 1000000}}\nresult: {{max_bytes: 16384}}"
    );
    let tools = [
        ("read", "GET", "idempotent: true".to_owned()),
        (
            "limited",
            "GET",
            "idempotent: true\ntenant_quota: {calls: 1000000, window_s: 60}".to_owned(),
        ),
        (
            "cached",
            "GET",
            "idempotent: true\ncache: {ttl_s: 600}".to_owned(),
        ),
        ("write", "DELETE", String::new()),
        ("faulty_read", "GET", format!("idempotent: true\n{drill}")),
        ("faulty_write", "DELETE", drill),
    ];
    for (name, method, more) in tools {
        let parameters =
            "{type: object, properties: {id: {type: string, maxLength: 40}}, required: [id]}";
        let http =
            format!("{{method: {method}, url: '{url}/{{id}}', headers: {{X-User: '{{$user}}'}}}}");
        let descriptor = format!(
            "name: {name}\nsummary: An order\nparameters: {parameters}\nhttp: {http}\n{more}"
        );
        std::fs::write(folder.join(format!("{name}.yaml")), descriptor)?;
    }
    let audit = AuditConfig {
        path: Some("audit.jsonl".into()),
        ..AuditConfig::default()
    };
    let config = ToolsConfig {
        sources: vec![".".into()],
        audit,
        ..ToolsConfig::default()
    };
    Ok(Executor::new(
        Registry::load(&config, folder)?,
        State::default(),
    )?)
}

fn percentile(samples: &mut [Duration], percent: usize) -> f64 {
    samples.sort_unstable();
    samples[(samples.len() * percent).div_ceil(100) - 1].as_nanos() as f64 / 1000.0
}

/// Direct calls and the executor's take turns, so that both meet the same machine.
async fn overhead(
    executor: &Executor,
    caller: &Caller,
    url: &str,
    tool: &str,
    id: Option<&str>,
) -> reqwest::Result<Value> {
    let (client, is_write) = (reqwest::Client::new(), tool == "write");
    let (mut direct, mut through) = (Vec::new(), Vec::new());
    for round in 0..if id == Some("large") {
        LARGE_ROUNDS
    } else {
        ROUNDS
    } {
        let id = id.map_or_else(|| format!("order-{round}"), str::to_owned);
        let started = Instant::now();
        let request = if is_write {
            client.delete(format!("{url}/{id}"))
        } else {
            client.get(format!("{url}/{id}"))
        };
        drop(
            request
                .header("x-user", "ann")
                .send()
                .await?
                .json::<Value>()
                .await?,
        );
        direct.push(started.elapsed());

        let started = Instant::now();
        let call = Call {
            idempotency_key: is_write.then(|| id.clone()),
            ..Call::new(tool, json!({"id": id}))
        };
        assert!(executor.call(call, caller).await.is_ok());
        through.push(started.elapsed());
    }
    let (direct, median) = (percentile(&mut direct, 50), percentile(&mut through, 50));
    Ok(
        json!({"direct_us": direct, "executor_us": median, "added_us": (median - direct).round(), "p99_us": percentile(&mut through, 99)}),
    )
}

async fn drill(executor: &Executor, caller: &Caller) -> Value {
    let timed = async |number: usize| {
        let (tool, started) = (
            ["faulty_read", "faulty_write"][number / FAULTS.len() % 2],
            Instant::now(),
        );
        assert!(
            !executor
                .call(
                    Call::new(tool, json!({"id": FAULTS[number % FAULTS.len()]})),
                    caller
                )
                .await
                .is_ok()
        );
        started.elapsed()
    };
    let mut times: Vec<Duration> = stream::iter(0..FAULTY_CALLS)
        .map(timed)
        .buffer_unordered(64)
        .collect()
        .await;
    let late = times
        .iter()
        .filter(|time| **time > Duration::from_millis(DRILL_TIMEOUT_MS))
        .count();
    json!({"calls": FAULTY_CALLS, "timeout_ms": DRILL_TIMEOUT_MS, "late": late, "slowest_ms": percentile(&mut times, 100) / 1000.0})
}

fn main() -> Result<(), Box<dyn Error>> {
    // The mock has a thread of its own, as a real tool has a machine.
    let mock_runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let listener = mock_runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}", listener.local_addr()?);
    mock_runtime
        .spawn(axum::serve(listener, Router::new().route("/{id}", any(mock))).into_future());
    measure(url)
}

#[tokio::main(flavor = "current_thread")]
async fn measure(url: String) -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let executor = executor(&url, folder.path())?;
    executor.warm_up().await?;
    let caller = Caller {
        tenant: Some("acme".into()),
        user: Some("ann".into()),
        ..Caller::default()
    };
    let report = json!({
        "read": overhead(&executor, &caller, &url, "read", None).await?,
        "read_with_quota": overhead(&executor, &caller, &url, "limited", None).await?,
        "write_with_key": overhead(&executor, &caller, &url, "write", None).await?,
        "cache_hit": overhead(&executor, &caller, &url, "cached", Some("1")).await?,
        "large_reply_cut": overhead(&executor, &caller, &url, "read", Some("large")).await?,
        "drill": drill(&executor, &caller).await,
    });
    println!("{report:#}");
    Ok(())
}
