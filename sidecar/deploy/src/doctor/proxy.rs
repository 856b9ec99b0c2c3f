//! The checks that send requests through the proxy.
//!
//! A probe is a chat whose JSON never ends. The filter answers it only once it holds the headers,
//! has a bundle and has read the whole body, and no tool or model can act on it.

use anyhow::{Context, Result};
use reqwest::Client;
use reqwest::header::{CONTENT_TYPE, HOST, HeaderMap, HeaderValue};
use serde_json::json;
use signalbox_protocol::policy::{Mode, Policy};
use signalbox_protocol::refusal::Cause;
use url::Url;

use super::expect_continue;
use super::finding::{Finding, Verdict};
use super::http::{Reply, client_builder};

/// A probe's body is this, and then spaces.
const PROBE_START: &str = r#"{"signalbox-doctor":"#;
/// A size that any buffer holds.
const SMALL_PROBE_BYTES: usize = 64;

/// The checks of one proxy.
pub struct Examination<'p> {
    policy: &'p Policy,
    url: Url,
    headers: HeaderMap,
    http1: Client,
}

impl<'p> Examination<'p> {
    /// Prepares to probe the proxy at `base`. Each probe carries `headers`.
    pub fn new(policy: &'p Policy, base: &Url, mut headers: HeaderMap) -> Result<Self> {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(Self {
            policy,
            url: chat_url(policy, base)?,
            headers,
            http1: client_builder().http1_only().build()?,
        })
    }

    /// The later checks need the filter's answers, so they run only if the first has passed.
    pub async fn proxy(&self) -> Vec<Finding> {
        let filter = self.check_filter().await;
        if filter.verdict != Verdict::Ok {
            return vec![filter];
        }
        vec![
            filter,
            self.check_buffer("buffer", &self.http1).await,
            self.check_http2_buffer().await,
            expect_continue::check(&self.url, &self.headers).await,
        ]
    }

    /// Sends a real chat, which alone can show that an upstream's cluster works.
    pub async fn chat(&self, text: &str, model: Option<&str>) -> Finding {
        const CHECK: &str = "chat";
        let chat = json!({
            "model": model.unwrap_or("auto"),
            "messages": [{"role": "user", "content": text}],
        });
        let reply = match self.send(&self.http1, chat.to_string().into_bytes()).await {
            Ok(reply) => reply,
            Err(error) => {
                let detail = format!("there was no answer: {}", error.root_cause());
                return Finding::failed(CHECK, detail);
            }
        };
        let message = &reply.message;
        let mut finding = match (reply.status, &reply.degraded) {
            (200, None) => Finding::ok(CHECK, "it was answered"),
            (200, Some(steps)) => {
                Finding::warning(CHECK, format!("it was answered without: {steps}"))
            }
            // Envoy's own errors have no code.
            (503 | 504, _) if reply.code.is_empty() => Finding::failed(
                CHECK,
                format!("its upstream's cluster is missing or unreachable ({message})"),
            ),
            (status, _) => Finding::failed(CHECK, format!("it got {status} ({message})")),
        };
        let intent = reply.intent.as_deref().unwrap_or("none");
        finding.detail = format!("intent {intent}: {}", finding.detail);
        finding
    }

    async fn check_filter(&self) -> Finding {
        const CHECK: &str = "filter";
        let reply = match self.probe(&self.http1, SMALL_PROBE_BYTES).await {
            Ok(reply) => reply,
            Err(error) => {
                let detail = format!("the proxy gave no answer: {}", error.root_cause());
                return Finding::failed(CHECK, detail);
            }
        };
        if reply.is_filters_answer_to_probe() {
            return Finding::ok(CHECK, "it runs, holds the headers and has a bundle");
        }
        if reply.is_refusal(Cause::Misconfigured) {
            return Finding::failed(CHECK, reply.message);
        }
        if reply.is_refusal(Cause::Unavailable) || reply.degraded.is_some() {
            return Finding::failed(
                CHECK,
                "the filter has no bundle: its cluster to the sidecar is missing or unreachable, \
                 or its SIGNALBOX_TOKEN is not the sidecar's. The proxy's log says which",
            );
        }
        if self.policy.mode == Mode::Shadow || self.policy.limits.pass_unparsable {
            let detail = "this config passes a probe on, so only --sidecar can tell";
            return Finding::skipped(CHECK, detail);
        }
        let outcome = format!("the probe got {} ({})", reply.status, reply.message);
        let detail = match reply.status {
            401 | 403 => format!("{outcome}; give a client's credential with -H"),
            _ => format!(
                "{outcome}, and not from the filter: the module did not load, the manifests \
                 select another proxy, or this host or path is outside `scope`"
            ),
        };
        Finding::failed(CHECK, detail)
    }

    /// Halves the body, from the largest that the config allows, until one gets through.
    async fn check_buffer(&self, check: &'static str, client: &Client) -> Finding {
        let limit = self.policy.limits.max_body_bytes;
        let mut bytes = limit;
        while bytes > SMALL_PROBE_BYTES && !self.is_read_whole(client, bytes).await {
            bytes /= 2;
        }
        if bytes == limit {
            return Finding::ok(check, format!("a body of {limit} bytes is read whole"));
        }
        let detail = format!(
            "the proxy's buffer is too small: a body of {bytes} bytes passes and one of {} does \
             not, but `limits.max_body_bytes` is {limit}. Apply the limits that \
             `signalbox render` prints",
            2 * bytes
        );
        Finding::failed(check, detail)
    }

    async fn check_http2_buffer(&self) -> Finding {
        const CHECK: &str = "buffer, HTTP/2";
        if self.headers.contains_key(HOST) {
            return Finding::skipped(CHECK, "HTTP/2 takes its host from the URL, and not from -H");
        }
        if let Ok(http2) = client_builder().http2_prior_knowledge().build()
            && self.probe(&http2, SMALL_PROBE_BYTES).await.is_ok()
        {
            return self.check_buffer(CHECK, &http2).await;
        }
        Finding::skipped(CHECK, "the proxy does not speak HTTP/2")
    }

    async fn is_read_whole(&self, client: &Client, bytes: usize) -> bool {
        // A proxy that refuses a body may hang up before its 413 can be read.
        let reply = self.probe(client, bytes).await;
        reply.is_ok_and(|reply| reply.is_filters_answer_to_probe())
    }

    async fn probe(&self, client: &Client, bytes: usize) -> Result<Reply> {
        let mut body = PROBE_START.as_bytes().to_vec();
        body.resize(bytes.max(PROBE_START.len()), b' ');
        self.send(client, body).await
    }

    async fn send(&self, client: &Client, body: Vec<u8>) -> Result<Reply> {
        let request = client.post(self.url.clone()).headers(self.headers.clone());
        let response = request.body(body).send().await?;
        Ok(Reply::read(response).await?)
    }
}

/// `base` may be the proxy's root, an API's base or the endpoint itself.
fn chat_url(policy: &Policy, base: &Url) -> Result<Url> {
    let suffix = policy
        .scope
        .chat
        .first()
        .context("the probe is a Chat Completions request, and `scope.chat` is empty")?;
    let mut url = base.clone();
    match base.path().trim_end_matches('/') {
        "" if suffix == "/chat/completions" => url.set_path("/v1/chat/completions"),
        path if !path.ends_with(suffix) => url.set_path(&[path, suffix].concat()),
        _ => {}
    }
    Ok(url)
}
