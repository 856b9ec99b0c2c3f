//! Checks that the proxy answers `Expect: 100-continue`.
//!
//! HTTP clients hide interim replies, so this request is written by hand.

use std::io;
use std::time::Duration;

use reqwest::header::{HOST, HeaderMap};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::Url;

use super::finding::Finding;

const CHECK: &str = "100-continue";
/// How long curl waits for `100 Continue`, and then some.
const TIMEOUT: Duration = Duration::from_millis(1500);

pub(super) async fn check(url: &Url, headers: &HeaderMap) -> Finding {
    if url.scheme() != "http" {
        return Finding::skipped(CHECK, "it is checked over plain HTTP only");
    }
    match tokio::time::timeout(TIMEOUT, first_byte_of_reply(url, headers)).await {
        Ok(Ok(_)) => Finding::ok(CHECK, "the proxy answers it"),
        _ => Finding::warning(
            CHECK,
            "a client that sends `Expect: 100-continue` waits out its own timer. Turn \
             proxy_100_continue off: on Istio, set ENABLE_100_CONTINUE_HEADERS=false on istiod",
        ),
    }
}

/// Sends a request's head, and holds back its body.
async fn first_byte_of_reply(url: &Url, headers: &HeaderMap) -> io::Result<u8> {
    let addresses = url.socket_addrs(|| None)?;
    let mut stream = TcpStream::connect(addresses.as_slice()).await?;
    stream.write_all(&request_head(url, headers)).await?;
    stream.read_u8().await
}

fn request_head(url: &Url, headers: &HeaderMap) -> Vec<u8> {
    let mut head = format!("POST {} HTTP/1.1\r\n", url.path()).into_bytes();
    push_header(&mut head, "expect", b"100-continue");
    push_header(&mut head, "content-length", b"1");
    if !headers.contains_key(HOST) {
        push_header(&mut head, "host", url.authority().as_bytes());
    }
    for (name, value) in headers {
        push_header(&mut head, name.as_str(), value.as_bytes());
    }
    head.extend_from_slice(b"\r\n");
    head
}

fn push_header(head: &mut Vec<u8>, name: &str, value: &[u8]) {
    head.extend_from_slice(name.as_bytes());
    head.extend_from_slice(b": ");
    head.extend_from_slice(value);
    head.extend_from_slice(b"\r\n");
}
