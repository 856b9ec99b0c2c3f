//! Ten thousand writes, and reads beside them, against a server on real sockets that fails in every
//! way that it can.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use signalbox_tools::{Call, Outcome, Status};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::support::{Project, caller, keyed};

const WRITES: usize = 10_000;
const FAULTS: [&str; 7] = [
    "hang", "reset", "429", "500", "garbage", "bad-json", "endless",
];
const TENANTS: [&str; 3] = ["acme", "globex", "initech"];
/// Only a guard against a hang. How closely deadlines are kept is a matter for the benchmark.
const HANG_LIMIT: Duration = Duration::from_secs(30);

/// How often each write has arrived.
type Arrivals = Arc<Mutex<HashMap<String, usize>>>;

fn reply(status: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status}\r\n\
         connection: close\r\n\
         content-type: application/json\r\n\
         retry-after: 0\r\n\
         \r\n\
         {body}"
    )
}

/// Serves `METHOD /tenant/id/fault`.
async fn serve(socket: TcpStream, arrivals: Arrivals) -> std::io::Result<()> {
    let mut socket = BufReader::new(socket);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && socket.read_line(&mut head).await? > 0 {}
    let [method, _, tenant, id, fault, ..] = head.split([' ', '/']).collect::<Vec<_>>()[..] else {
        return Ok(());
    };
    if method == "DELETE" {
        *arrivals.lock().entry(id.to_owned()).or_default() += 1;
    }
    let bytes = match fault {
        "hang" => {
            // This ends when the client hangs up.
            socket.read_line(&mut String::new()).await?;
            return Ok(());
        }
        "reset" => return socket.get_ref().set_zero_linger(),
        "garbage" => "\0\u{1}not HTTP at all\r\n\r\n".to_owned(),
        "bad-json" => reply("200 OK", "{\"tenant\":"),
        "429" | "500" => reply(&format!("{fault} No"), "{}"),
        _ => reply("200 OK", &json!({"tenant": tenant}).to_string()),
    };
    socket.write_all(bytes.as_bytes()).await?;
    while fault == "endless" && socket.write_all(&[b' '; 4096]).await.is_ok() {}
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_write_is_duplicated_and_no_tenant_sees_anothers_data() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let arrivals = Arrivals::default();
    let log = arrivals.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(socket, log.clone()));
        }
    });
    // The breaker is kept closed, or it would spare the executor nearly all of the faults.
    let tool = |name, method, more| {
        format!(
            "name: {name}\n\
             timeout_ms: 500\n\
             max_concurrency: 100\n\
             breaker: {{failures: 1000000}}\n\
             result: {{max_bytes: 8192}}\n\
             parameters: {{type: object, properties: {{id: {{}}, fault: {{}}}}, \
             required: [id, fault]}}\n\
             http: {{method: {method}, url: 'http://{address}/{{$tenant}}/{{id}}/{{fault}}'}}\n\
             {more}"
        )
    };
    let reader = tool(
        "read",
        "GET",
        "idempotent: true\nretries: 1\ncache: {ttl_s: 1, stale_s: 60}",
    );
    let tools = Project::new("", &[tool("write", "DELETE", "retries: 5"), reader]).start();

    let round = async |id: usize| -> Outcome {
        let tenant = TENANTS[id % 3];
        let fault = FAULTS[id % 7];
        let who = caller(tenant, "user");
        let call = async |call| {
            timeout(HANG_LIMIT, tools.executor.call(call, &who))
                .await
                .expect("every call ends")
        };
        // Tenants use the same keys and read the same records, so only their identity keeps them
        // apart.
        let write = || {
            call(keyed(
                "write",
                json!({"id": id, "fault": fault}),
                &(id / 3).to_string(),
            ))
        };
        let first = write().await;
        let repeat = write().await;
        assert!(
            !first.is_ok() && first.status != Status::KeyConflict,
            "{first:?}"
        );
        if matches!(first.status, Status::OutcomeUnknown | Status::RateLimited) {
            assert_eq!(repeat.status, first.status);
            assert!(repeat.meta.replayed);
        }
        let read = call(Call::new(
            "read",
            json!({"id": id % 5, "fault": if id.is_multiple_of(10) { fault } else { "none" }}),
        ))
        .await;
        assert!(
            !read.is_ok() || read.data == json!({"tenant": tenant}),
            "{tenant} got {read:?}"
        );
        read
    };
    let reads: Vec<Outcome> = stream::iter(0..WRITES)
        .map(round)
        .buffer_unordered(100)
        .collect()
        .await;

    let arrivals = arrivals.lock();
    assert_eq!(arrivals.values().max(), Some(&1));
    assert!(
        arrivals.len() > WRITES * 9 / 10,
        "only {} writes arrived",
        arrivals.len()
    );
    assert!(reads.iter().filter(|read| read.is_ok()).count() > WRITES * 8 / 10);
}
