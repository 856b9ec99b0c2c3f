//! The request that `explain` is asked about.

use serde_json::json;
use signalbox_core::head::Head;
use signalbox_protocol::callout::Caller;
use signalbox_protocol::policy::Api;
use signalbox_wire::json::Document;

/// The most that a config may allow. The config's own limit is applied later, by the exchange.
const MAX_JSON_DEPTH: usize = 512;

/// A request to explain.
pub struct Probe {
    /// The API that the body is written for.
    pub api: Api,
    /// The body, as a client would send it.
    pub body: Vec<u8>,
    /// Who sends it.
    pub caller: Caller,
    /// `host` and `:path` stand for the request's own.
    pub headers: Vec<(String, String)>,
}

impl Probe {
    /// A chat in which `history` alternates from the user to the assistant.
    pub fn chat(history: &[String], text: &str, model: Option<&str>) -> Self {
        let roles = ["user", "assistant"].into_iter().cycle();
        let mut messages = Vec::new();
        for (role, content) in roles.zip(history) {
            messages.push(json!({"role": role, "content": content}));
        }
        messages.push(json!({"role": "user", "content": text}));
        let body = json!({"model": model.unwrap_or("auto"), "messages": messages});
        Self::body(Some(Api::Chat), body.to_string().into_bytes())
    }

    /// A request body. With no `api`, its keys tell which it is for.
    pub fn body(api: Option<Api>, body: Vec<u8>) -> Self {
        Self {
            api: api.or_else(|| guess_api(&body)).unwrap_or_default(),
            body,
            caller: Caller::default(),
            headers: Vec::new(),
        }
    }

    /// The headers as Envoy would show them. The given ones come first, and so win.
    pub(super) fn request_headers(&self) -> Head {
        let mut headers = Vec::new();
        for (name, value) in &self.headers {
            let mut name = name.to_ascii_lowercase();
            if name == "host" {
                name = ":authority".to_owned();
            }
            headers.push((name, value.clone().into_bytes()));
        }
        let path = format!("/v1{}", self.api.endpoint());
        headers.push((":method".to_owned(), b"POST".to_vec()));
        headers.push((":path".to_owned(), path.into_bytes()));
        Head(headers)
    }
}

fn guess_api(body: &[u8]) -> Option<Api> {
    let document = Document::parse(body, MAX_JSON_DEPTH).ok()?;
    let [messages, input, system] = document
        .root()
        .fields(["messages", "input", "system"])
        .ok()?;
    if messages.is_none() && input.is_some() {
        Some(Api::Responses)
    } else if system.is_some() {
        Some(Api::Messages)
    } else {
        None
    }
}
