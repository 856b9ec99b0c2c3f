//! Probes a deployment from outside and names what is wrong.
//!
//! A probe is a chat whose JSON never ends. The filter answers it only once it holds the headers,
//! has a bundle and has read the whole body, and no tool or model can act on it.

use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::header::{CONTENT_TYPE, HOST, HeaderMap};
use reqwest::{Client, ClientBuilder};
use serde::Serialize;
use serde_json::{Value, json};
use signalbox_files::Secret;
use signalbox_protocol::policy::{Mode, Policy};
use signalbox_protocol::refusal::Cause;
use signalbox_protocol::{ADMIN_TOKEN_VARIABLE, TOKEN_VARIABLE, headers};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use url::Url;

const OPENING: &str = r#"{"signalbox-doctor":"#;
const SMALL_BYTES: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(60);
/// How long curl waits for `100 Continue`, and then some.
const CONTINUE_PATIENCE: Duration = Duration::from_millis(1500);
const QUOTED_CHARACTERS: usize = 200;

/// How a check ended.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It passed.
    Ok,
    /// It could not be run, or does not apply.
    Skipped,
    /// It passed, but something should be looked at.
    Warning,
    /// It failed.
    Failed,
}

/// The result of one check.
#[derive(Serialize)]
pub struct Finding {
    /// The check's name.
    pub check: &'static str,
    /// How it ended.
    pub verdict: Verdict,
    /// What was seen, and what to do about it.
    pub detail: String,
}

impl Verdict {
    fn of(self, check: &'static str, detail: impl Into<String>) -> Finding {
        Finding {
            check,
            verdict: self,
            detail: detail.into(),
        }
    }
}

struct Answer {
    status: u16,
    intent: Option<String>,
    degraded: Option<String>,
    /// The error's `code`, in the APIs' shape.
    code: String,
    message: String,
}

impl Answer {
    async fn to(request: reqwest::RequestBuilder) -> Result<Self> {
        let response = request.send().await?;
        let header =
            |name| String::from_utf8(response.headers().get(name)?.as_bytes().to_vec()).ok();
        let (status, intent, degraded) = (
            response.status().as_u16(),
            header(headers::INTENT),
            header(headers::DEGRADED),
        );
        let text = response.text().await?;
        let error = serde_json::from_str::<Value>(&text).unwrap_or_default()["error"].take();
        let message = error["message"]
            .as_str()
            .unwrap_or(&text)
            .chars()
            .filter(|c| !c.is_control());
        let code = error["code"].as_str().unwrap_or_default().to_owned();
        Ok(Self {
            status,
            intent,
            degraded,
            code,
            message: message.take(QUOTED_CHARACTERS).collect(),
        })
    }

    fn is(&self, cause: Cause) -> bool {
        self.status == cause.status() && self.code == cause.code()
    }

    fn is_filters_own(&self) -> bool {
        self.is(Cause::InvalidRequest) && self.message.starts_with("the body is not valid JSON")
    }
}

/// The checks of one proxy.
pub struct Examination<'p> {
    policy: &'p Policy,
    url: Url,
    headers: HeaderMap,
    http1: Client,
}

fn client() -> ClientBuilder {
    Client::builder()
        .timeout(TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
}

impl<'p> Examination<'p> {
    /// Prepares to probe the proxy at `base`. Each probe carries `headers`.
    pub fn new(policy: &'p Policy, base: &Url, mut headers: HeaderMap) -> Result<Self> {
        let ending = policy
            .scope
            .chat
            .first()
            .context("the probe is a Chat Completions request, and `scope.chat` is empty")?;
        let mut url = base.clone();
        match base.path().trim_end_matches('/') {
            "" if ending == "/chat/completions" => url.set_path("/v1/chat/completions"),
            path if !path.ends_with(ending) => url.set_path(&[path, ending].concat()),
            _ => {}
        }
        headers.insert(CONTENT_TYPE, "application/json".try_into()?);
        Ok(Self {
            policy,
            url,
            headers,
            http1: client().http1_only().build()?,
        })
    }

    async fn send(&self, client: &Client, body: Vec<u8>) -> Result<Answer> {
        Answer::to(
            client
                .post(self.url.clone())
                .headers(self.headers.clone())
                .body(body),
        )
        .await
    }

    async fn probe(&self, client: &Client, bytes: usize) -> Result<Answer> {
        let mut body = OPENING.as_bytes().to_vec();
        body.resize(bytes.max(OPENING.len()), b' ');
        self.send(client, body).await
    }

    /// The later checks need the filter's answers, so they run only if the first has passed.
    pub async fn proxy(&self) -> Vec<Finding> {
        let filter = self.filter().await;
        if filter.verdict != Verdict::Ok {
            return vec![filter];
        }
        vec![
            filter,
            self.buffer("buffer", &self.http1).await,
            self.http2_buffer().await,
            self.continuation().await,
        ]
    }

    async fn filter(&self) -> Finding {
        let answer = match self.probe(&self.http1, SMALL_BYTES).await {
            Ok(answer) => answer,
            Err(error) => {
                return Verdict::Failed.of(
                    "filter",
                    format!("the proxy gave no answer: {}", error.root_cause()),
                );
            }
        };
        let Answer {
            status, message, ..
        } = &answer;
        let no_bundle = "the filter has no bundle: its cluster to the sidecar is missing or unreachable, or its \
                         SIGNALBOX_TOKEN is not the sidecar's. The proxy's log says which";
        let (verdict, detail) = match status {
            _ if answer.is_filters_own() => (
                Verdict::Ok,
                "it runs, holds the headers and has a bundle".to_owned(),
            ),
            _ if answer.is(Cause::Misconfigured) => (Verdict::Failed, message.clone()),
            _ if answer.is(Cause::Unavailable) || answer.degraded.is_some() => {
                (Verdict::Failed, no_bundle.to_owned())
            }
            _ if self.policy.mode == Mode::Shadow || self.policy.limits.pass_unparsable => (
                Verdict::Skipped,
                "this config passes a probe on, so only --sidecar can tell".to_owned(),
            ),
            401 | 403 => (
                Verdict::Failed,
                format!("the probe got {status} ({message}); give a client's credential with -H"),
            ),
            _ => (
                Verdict::Failed,
                format!(
                    "the probe got {status} ({message}), and not from the filter: the module did not load, the manifests \
                     select another proxy, or this host or path is outside `scope`"
                ),
            ),
        };
        verdict.of("filter", detail)
    }

    async fn buffer(&self, check: &'static str, client: &Client) -> Finding {
        let limit = self.policy.limits.max_body_bytes;
        let mut bytes = limit;
        // A proxy that refuses a body may hang up before its 413 can be read.
        while bytes > SMALL_BYTES
            && !self
                .probe(client, bytes)
                .await
                .is_ok_and(|answer| answer.is_filters_own())
        {
            bytes /= 2;
        }
        if bytes == limit {
            return Verdict::Ok.of(check, format!("a body of {limit} bytes is read whole"));
        }
        let detail = format!(
            "the proxy's buffer is too small: a body of {bytes} bytes passes and one of {} does not, but \
             `limits.max_body_bytes` is {limit}. Apply the limits that `signalbox render` prints",
            2 * bytes
        );
        Verdict::Failed.of(check, detail)
    }

    async fn http2_buffer(&self) -> Finding {
        const CHECK: &str = "buffer, HTTP/2";
        if self.headers.contains_key(HOST) {
            return Verdict::Skipped
                .of(CHECK, "HTTP/2 takes its host from the URL, and not from -H");
        }
        match client().http2_prior_knowledge().build() {
            Ok(http2) if self.probe(&http2, SMALL_BYTES).await.is_ok() => {
                self.buffer(CHECK, &http2).await
            }
            _ => Verdict::Skipped.of(CHECK, "the proxy does not speak HTTP/2"),
        }
    }

    /// HTTP clients hide interim replies, so this one is written by hand.
    async fn continuation(&self) -> Finding {
        const CHECK: &str = "100-continue";
        if self.url.scheme() != "http" {
            return Verdict::Skipped.of(CHECK, "it is checked over plain HTTP only");
        }
        let mut head = format!(
            "POST {} HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 1\r\n",
            self.url.path()
        );
        if !self.headers.contains_key(HOST) {
            head += &format!("host: {}\r\n", self.url.authority());
        }
        let lines = self
            .headers
            .iter()
            .map(|(name, value)| [name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
        let head = [
            head.into_bytes(),
            lines.flatten().collect(),
            b"\r\n".to_vec(),
        ]
        .concat();
        let first_byte = async {
            let mut wire =
                tokio::net::TcpStream::connect(&*self.url.socket_addrs(|| None)?).await?;
            wire.write_all(&head).await?;
            wire.read_u8().await
        };
        match tokio::time::timeout(CONTINUE_PATIENCE, first_byte).await {
            Ok(Ok(_)) => Verdict::Ok.of(CHECK, "the proxy answers it"),
            _ => Verdict::Warning.of(
                CHECK,
                "a client that sends `Expect: 100-continue` waits out its own timer. Turn proxy_100_continue off: on \
                 Istio, set ENABLE_100_CONTINUE_HEADERS=false on istiod",
            ),
        }
    }

    /// Sends a real chat, which alone can show that an upstream's cluster works.
    pub async fn chat(&self, text: &str, model: Option<&str>) -> Finding {
        let chat = json!({"model": model.unwrap_or("auto"), "messages": [{"role": "user", "content": text}]});
        let answer = match self.send(&self.http1, chat.to_string().into_bytes()).await {
            Ok(answer) => answer,
            Err(error) => {
                return Verdict::Failed.of(
                    "chat",
                    format!("there was no answer: {}", error.root_cause()),
                );
            }
        };
        let (
            Answer {
                status, message, ..
            },
            intent,
        ) = (&answer, answer.intent.as_deref().unwrap_or("none"));
        let (verdict, detail) = match (status, &answer.degraded) {
            (200, None) => (Verdict::Ok, "it was answered".to_owned()),
            (200, Some(steps)) => (
                Verdict::Warning,
                format!("it was answered without: {steps}"),
            ),
            (503 | 504, _) if answer.code.is_empty() => (
                Verdict::Failed,
                format!("its upstream's cluster is missing or unreachable ({message})"),
            ),
            _ => (Verdict::Failed, format!("it got {status} ({message})")),
        };
        verdict.of("chat", format!("intent {intent}: {detail}"))
    }
}

/// What the sidecar knows of itself and of the proxies.
pub async fn sidecar(url: &Url) -> Vec<Finding> {
    let ask = async {
        let token = |name: &str| {
            Secret {
                env: name.to_owned(),
            }
            .reveal()
        };
        let token = token(ADMIN_TOKEN_VARIABLE).or_else(|_| token(TOKEN_VARIABLE))?;
        let response = client()
            .build()?
            .get(url.join("v1/status")?)
            .bearer_auth(token)
            .send()
            .await?;
        anyhow::Ok(response.error_for_status()?.json::<Value>().await?)
    };
    let status = match ask.await {
        Ok(status) => status,
        Err(error) => {
            return vec![Verdict::Failed.of(
                "sidecar",
                format!("it cannot be asked: {}", error.root_cause()),
            )];
        }
    };
    let list = |key: &str| status[key].as_array().into_iter().flatten();
    let name = |item: &Value, key: &str| item[key].as_str().unwrap_or_default().to_owned();
    let offered = name(&status["bundles"], "offered");
    let behind: Vec<_> = list("proxies")
        .filter(|it| it["bundle"] != offered)
        .map(|it| name(it, "proxy"))
        .collect();
    let proxies = match list("proxies").count() {
        0 => Verdict::Failed.of(
            "proxies",
            "none polls this sidecar: their cluster is unreachable, or their token is wrong",
        ),
        _ if behind.is_empty() => Verdict::Ok.of("proxies", "all that poll run that bundle"),
        _ => Verdict::Warning.of(
            "proxies",
            format!(
                "these run another bundle, and log why: {}",
                behind.join(", ")
            ),
        ),
    };
    let stale = list("knowledge")
        .filter(|it| it["build_error"].is_string())
        .map(|it| {
            Verdict::Warning.of(
                "knowledge",
                format!(
                    "`{}` is stale: {}",
                    name(it, "name"),
                    name(it, "build_error")
                ),
            )
        });
    let down = list("tools").filter(|it| it["in_service"] == false);
    let down = down.map(|it| {
        Verdict::Warning.of("tools", format!("`{}` is out of service", name(it, "name")))
    });
    [
        Verdict::Ok.of("sidecar", format!("it offers bundle {offered}")),
        proxies,
    ]
    .into_iter()
    .chain(stale)
    .chain(down)
    .collect()
}
