//! The checks' HTTP client, and what they read of a proxy's reply.

use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Response};
use serde_json::Value;
use signalbox_protocol::headers;
use signalbox_protocol::refusal::Cause;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_QUOTED_CHARACTERS: usize = 200;

pub(super) fn client_builder() -> ClientBuilder {
    Client::builder().timeout(TIMEOUT).redirect(Policy::none())
}

pub(super) struct Reply {
    pub status: u16,
    pub intent: Option<String>,
    /// The steps that the filter had to leave out.
    pub degraded: Option<String>,
    /// The error's `code`, if the body is an error in the APIs' shape, and else empty.
    pub code: String,
    /// The start of the error's message or of the body, safe to print on a terminal.
    pub message: String,
}

impl Reply {
    pub async fn read(response: Response) -> reqwest::Result<Self> {
        let status = response.status().as_u16();
        let intent = header(&response, headers::INTENT);
        let degraded = header(&response, headers::DEGRADED);
        let text = response.text().await?;
        let body: Value = serde_json::from_str(&text).unwrap_or_default();
        let error = &body["error"];
        Ok(Self {
            status,
            intent,
            degraded,
            code: error["code"].as_str().unwrap_or_default().to_owned(),
            message: excerpt(error["message"].as_str().unwrap_or(&text)),
        })
    }

    pub fn is_refusal(&self, cause: Cause) -> bool {
        self.status == cause.status() && self.code == cause.code()
    }

    /// Whether this is how the filter answers a probe that it has read whole.
    pub fn is_filters_answer_to_probe(&self) -> bool {
        self.is_refusal(Cause::InvalidRequest)
            && self.message.starts_with("the body is not valid JSON")
    }
}

fn header(response: &Response, name: &str) -> Option<String> {
    let value = response.headers().get(name)?;
    String::from_utf8(value.as_bytes().to_vec()).ok()
}

fn excerpt(text: &str) -> String {
    let printable = text.chars().filter(|c| !c.is_control());
    printable.take(MAX_QUOTED_CHARACTERS).collect()
}
