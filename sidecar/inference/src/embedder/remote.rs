//! An OpenAI-compatible `/v1/embeddings` server.

use std::io::Read;
use std::time::Duration;

use backon::BlockingRetryable;
use reqwest::blocking::{Client, Response};
use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use serde_json::json;
use signalbox_files::Secret;

use super::config::EmbedderSettings;
use crate::error::{Error, Result};

const BATCH_SIZE: usize = 32;
const BATCH_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_PAUSES: [Duration; 3] = [
    Duration::from_millis(250),
    Duration::from_secs(2),
    Duration::from_secs(8),
];
const MAX_REPLY_BYTES: u64 = 32 << 20;

pub struct Server {
    client: Client,
    endpoint: String,
    model: String,
    api_key: Option<String>,
    query_timeout: Duration,
}

#[derive(Deserialize)]
struct Reply {
    data: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Server {
    pub fn new(url: &str, settings: &EmbedderSettings) -> Result<Self> {
        let model = &settings.model;
        let url = Url::parse(url)
            .map_err(|error| Error::model(model, format!("`url` is not a URL: {error}")))?;
        let client = Client::builder()
            .redirect(Policy::none())
            .build()
            .map_err(|error| Error::model(model, error))?;
        let api_key = settings.api_key.as_ref().map(Secret::reveal).transpose();
        Ok(Self {
            client,
            endpoint: embeddings_endpoint(url),
            model: model.clone(),
            api_key: api_key.map_err(|error| Error::model(model, error))?,
            query_timeout: Duration::from_millis(settings.timeout_ms),
        })
    }

    pub fn embed_query(&self, text: String) -> Result<Vec<f32>> {
        Ok(self.embed(&[text], self.query_timeout)?.concat())
    }

    /// A build can afford to wait, so this outlasts a short outage or rate limit.
    pub fn embed_documents(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        let mut vectors = Vec::with_capacity(texts.len());
        for batch in texts.chunks(BATCH_SIZE) {
            let embedded = (|| self.embed(batch, BATCH_TIMEOUT))
                .retry(RETRY_PAUSES.into_iter())
                .sleep(std::thread::sleep)
                .when(Error::is_retryable)
                .notify(|error, pause| tracing::debug!(%error, ?pause, "retrying a batch"))
                .call()?;
            vectors.extend(embedded);
        }
        Ok(vectors)
    }

    fn embed(&self, texts: &[String], timeout: Duration) -> Result<Vec<Vec<f32>>> {
        let response = self.send(texts, timeout)?;
        self.check_status(response.status())?;
        let mut body = Vec::new();
        response
            .take(MAX_REPLY_BYTES)
            .read_to_end(&mut body)
            .map_err(|error| Error::unavailable(&self.model, error))?;
        match serde_json::from_slice(&body) {
            Ok(Reply { mut data }) if data.len() == texts.len() => {
                data.sort_by_key(|item| item.index);
                Ok(data.into_iter().map(|item| item.embedding).collect())
            }
            _ => {
                let cause = "the server's reply does not hold one embedding for each text";
                Err(Error::model(&self.model, cause))
            }
        }
    }

    fn send(&self, texts: &[String], timeout: Duration) -> Result<Response> {
        let mut request = self.client.post(&self.endpoint).timeout(timeout);
        if let Some(key) = &self.api_key {
            request = request.bearer_auth(key);
        }
        let body = json!({"model": self.model, "input": texts});
        request.json(&body).send().map_err(|error| {
            let cause = if error.is_timeout() {
                "the server timed out"
            } else {
                "cannot reach the server"
            };
            Error::unavailable(&self.model, cause)
        })
    }

    /// An error's body may repeat the user's text, so only its status is told.
    fn check_status(&self, status: StatusCode) -> Result<()> {
        if status.is_success() {
            return Ok(());
        }
        let cause = format!("the server answered {status}");
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            Err(Error::unavailable(&self.model, cause))
        } else {
            Err(Error::model(&self.model, cause))
        }
    }
}

/// The config may give the server's root, its API's base or the endpoint itself.
fn embeddings_endpoint(mut url: Url) -> String {
    let base = url
        .path()
        .trim_end_matches('/')
        .trim_end_matches("/embeddings");
    let path = match base {
        "" => "/v1/embeddings".to_owned(),
        base => format!("{base}/embeddings"),
    };
    url.set_path(&path);
    url.into()
}
