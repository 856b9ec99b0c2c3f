use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use serde_json::{Value, json};

use crate::open;

struct Request {
    first_line: String,
    body: Value,
}

struct ScriptedServer {
    url: String,
    requests: mpsc::Receiver<Request>,
}

impl ScriptedServer {
    /// Answers each request with the next status and body.
    fn start(replies: Vec<(u16, Value)>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for (status, body) in replies {
                let (mut stream, _) = listener.accept().unwrap();
                sender.send(read_request(&stream)).unwrap();
                write!(
                    stream,
                    "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{body}"
                )
                .unwrap();
            }
        });
        Self { url, requests }
    }
}

fn read_request(stream: &TcpStream) -> Request {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map(Result::unwrap);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: "))
        .unwrap();
    Request {
        first_line: head[0].clone(),
        body: serde_json::from_reader(reader.take(length.parse().unwrap())).unwrap(),
    }
}

#[test]
fn a_server_gets_its_familys_prefix_and_is_retried_during_a_build() {
    let reversed =
        json!({"data": [{"index": 1, "embedding": [0, 2]}, {"index": 0, "embedding": [3, 0]}]});
    let server = ScriptedServer::start(vec![(429, json!({})), (200, reversed)]);
    let embedder =
        open(json!({"url": server.url, "model": "intfloat/e5-small-v2", "dimensions": 2}));

    let vectors = embedder.embed_documents(&["a", "b"]).unwrap();
    assert_eq!(vectors, [[1.0, 0.0], [0.0, 1.0]]);
    let request = server.requests.recv().unwrap();
    assert_eq!(request.first_line, "POST /v1/embeddings HTTP/1.1");
    assert_eq!(request.body["input"], json!(["passage: a", "passage: b"]));
}

#[test]
fn a_servers_bad_replies_are_errors_that_say_whether_to_retry() {
    let server = ScriptedServer::start(vec![
        (503, json!({})),
        (200, json!({"data": []})),
        (200, json!({"data": [{"embedding": [0, 0]}]})),
        (200, json!({"data": [{"embedding": [1]}]})),
    ]);
    let embedder = open(json!({"url": server.url, "model": "m", "dimensions": 2}));
    for retryable in [true, false, false, false] {
        let error = embedder.embed_query("a").unwrap_err();
        assert_eq!(error.is_retryable(), retryable, "{error}");
    }
}
