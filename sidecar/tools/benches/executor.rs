//! What the executor adds to a direct call, and how closely it keeps deadlines, against a mock on
//! loopback.
//!
//! `cargo bench -p signalbox-tools` prints one JSON object.

use std::error::Error;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Path;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use signalbox_state::State;
use signalbox_tools::{Call, Caller, Executor, Registry, ToolsConfig};
use tokio::net::TcpListener;

const ROUNDS: usize = 5000;
const LARGE_ROUNDS: usize = 100;
const LARGE_REPLY_ORDERS: usize = 5000;
const FAULTY_CALLS: usize = 10_000;
const DRILL_TIMEOUT_MS: u64 = 250;
const DRILL_CONCURRENCY: usize = 64;
const FAULTS: [&str; 6] = ["hang", "reset", "429", "500", "garbage", "endless"];

fn main() -> Result<(), Box<dyn Error>> {
    // The mock has a thread of its own, as a real tool has a machine.
    let mock_runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let listener = mock_runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}", listener.local_addr()?);
    let router = Router::new().route("/{id}", any(mock));
    mock_runtime.spawn(axum::serve(listener, router).into_future());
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
    let bench = Bench {
        executor,
        caller,
        url,
    };
    let report = json!({
        "read": bench.overhead("read", None, ROUNDS).await?,
        "read_with_quota": bench.overhead("limited", None, ROUNDS).await?,
        "write_with_key": bench.overhead("write", None, ROUNDS).await?,
        "cache_hit": bench.overhead("cached", Some("1"), ROUNDS).await?,
        "large_reply_cut": bench.overhead("read", Some("large"), LARGE_ROUNDS).await?,
        "drill": bench.drill().await,
    });
    println!("{report:#}");
    Ok(())
}

struct Bench {
    executor: Executor,
    caller: Caller,
    url: String,
}

impl Bench {
    /// Direct calls and the executor's take turns, so that both meet the same machine. With no
    /// `id`, each round asks for a new one.
    async fn overhead(
        &self,
        tool: &str,
        id: Option<&str>,
        rounds: usize,
    ) -> reqwest::Result<Value> {
        let client = reqwest::Client::new();
        let is_write = tool == "write";
        let method = if is_write {
            Method::DELETE
        } else {
            Method::GET
        };
        let mut direct_times = Vec::new();
        let mut executor_times = Vec::new();
        for round in 0..rounds {
            let id = id.map_or_else(|| format!("order-{round}"), str::to_owned);

            let started = Instant::now();
            let request = client.request(method.clone(), format!("{}/{id}", self.url));
            let response = request.header("x-user", "ann").send().await?;
            response.json::<Value>().await?;
            direct_times.push(started.elapsed());

            let started = Instant::now();
            let mut call = Call::new(tool, json!({"id": id}));
            call.idempotency_key = is_write.then(|| id.clone());
            assert!(self.executor.call(call, &self.caller).await.is_ok());
            executor_times.push(started.elapsed());
        }
        let direct_us = percentile_us(&mut direct_times, 50);
        let executor_us = percentile_us(&mut executor_times, 50);
        Ok(json!({
            "direct_us": direct_us,
            "executor_us": executor_us,
            "added_us": (executor_us - direct_us).round(),
            "p99_us": percentile_us(&mut executor_times, 99),
        }))
    }

    /// Counts the failing calls that end after their deadline.
    async fn drill(&self) -> Value {
        let mut times: Vec<Duration> = stream::iter(0..FAULTY_CALLS)
            .map(|number| self.time_faulty_call(number))
            .buffer_unordered(DRILL_CONCURRENCY)
            .collect()
            .await;
        let timeout = Duration::from_millis(DRILL_TIMEOUT_MS);
        json!({
            "calls": FAULTY_CALLS,
            "timeout_ms": DRILL_TIMEOUT_MS,
            "late": times.iter().filter(|time| **time > timeout).count(),
            "slowest_ms": percentile_us(&mut times, 100) / 1000.0,
        })
    }

    async fn time_faulty_call(&self, number: usize) -> Duration {
        let tool = ["faulty_read", "faulty_write"][number / FAULTS.len() % 2];
        let fault = FAULTS[number % FAULTS.len()];
        let started = Instant::now();
        let call = Call::new(tool, json!({"id": fault}));
        assert!(!self.executor.call(call, &self.caller).await.is_ok());
        started.elapsed()
    }
}

fn percentile_us(samples: &mut [Duration], percent: usize) -> f64 {
    samples.sort_unstable();
    samples[(samples.len() * percent).div_ceil(100) - 1].as_nanos() as f64 / 1000.0
}

fn executor(url: &str, folder: &std::path::Path) -> Result<Executor, Box<dyn Error>> {
    let quota = "idempotent: true\ntenant_quota: {calls: 1000000, window_s: 60}";
    let drill = format!(
        "timeout_ms: {DRILL_TIMEOUT_MS}\n\
         breaker: {{failures: 1000000}}\n\
         result: {{max_bytes: 16384}}"
    );
    let tools = [
        ("read", "GET", "idempotent: true"),
        ("limited", "GET", quota),
        ("cached", "GET", "idempotent: true\ncache: {ttl_s: 600}"),
        ("write", "DELETE", ""),
        ("faulty_read", "GET", &format!("idempotent: true\n{drill}")),
        ("faulty_write", "DELETE", &drill),
    ];
    for (name, method, more) in tools {
        let descriptor = format!(
            "name: {name}\n\
             summary: An order\n\
             parameters: {{type: object, properties: {{id: {{type: string, maxLength: 40}}}}, \
                           required: [id]}}\n\
             http: {{method: {method}, url: '{url}/{{id}}', headers: {{X-User: '{{$user}}'}}}}\n\
             {more}"
        );
        std::fs::write(folder.join(format!("{name}.yaml")), descriptor)?;
    }
    let mut config = ToolsConfig::default();
    config.sources.push(".".into());
    config.audit.path = Some("audit.jsonl".into());
    let registry = Registry::load(&config, folder)?;
    Ok(Executor::new(registry, State::default())?)
}

/// Answers with an order, or with the fault that `id` names.
async fn mock(Path(id): Path<String>) -> Response {
    match id.as_str() {
        "large" => {
            let orders = (0..LARGE_REPLY_ORDERS).map(|id| order(&id.to_string()));
            Json(orders.collect::<Value>()).into_response()
        }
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

fn order(id: &str) -> Value {
    json!({"id": id, "status": "shipped", "total": 42.5, "carrier": "DHL"})
}
