//! An OpenAI-compatible `/v1/embeddings` server.

use std::io::Read;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::blocking::Client;
use serde::Deserialize;
use serde_json::json;

use super::config::EmbedderSettings;
use crate::{Error, Result};

const BATCH: usize = 32;
const BATCH_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_PAUSES: [Duration; 3] = [
    Duration::from_millis(250),
    Duration::from_secs(2),
    Duration::from_secs(8),
];
const LARGEST_REPLY: u64 = 32 << 20;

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
        let fail = |cause: &dyn std::fmt::Display| Error::model(&settings.model, cause);
        let mut endpoint = reqwest::Url::parse(url)
            .map_err(|error| fail(&format!("`url` is not a URL: {error}")))?;
        let path = match endpoint
            .path()
            .trim_end_matches('/')
            .trim_end_matches("/embeddings")
        {
            "" => "/v1/embeddings".to_owned(),
            base => format!("{base}/embeddings"),
        };
        endpoint.set_path(&path);
        Ok(Self {
            client: Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .build()
                .map_err(|e| fail(&e))?,
            endpoint: endpoint.into(),
            model: settings.model.clone(),
            api_key: settings
                .api_key
                .as_ref()
                .map(|key| key.reveal())
                .transpose()
                .map_err(|error| fail(&error))?,
            query_timeout: Duration::from_millis(settings.timeout_ms),
        })
    }

    pub fn embed_query(&self, text: String) -> Result<Vec<f32>> {
        Ok(self.call(&[text], self.query_timeout)?.concat())
    }

    /// A build can afford to wait, so this outlasts a short outage or rate limit.
    pub fn embed_documents(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        let mut vectors = Vec::with_capacity(texts.len());
        for batch in texts.chunks(BATCH) {
            let mut pauses = RETRY_PAUSES.iter();
            vectors.extend(loop {
                match (self.call(batch, BATCH_TIMEOUT), pauses.next()) {
                    (Err(error), Some(&pause)) if error.is_retryable() => std::thread::sleep(pause),
                    (result, _) => break result?,
                }
            });
        }
        Ok(vectors)
    }

    fn call(&self, texts: &[String], timeout: Duration) -> Result<Vec<Vec<f32>>> {
        let unavailable = |cause: String| Error::Unavailable {
            name: self.model.clone(),
            cause,
        };
        let mut request = self.client.post(&self.endpoint).timeout(timeout);
        if let Some(key) = &self.api_key {
            request = request.bearer_auth(key);
        }
        let response = request
            .json(&json!({"model": self.model, "input": texts}))
            .send()
            .map_err(|error| {
                unavailable(
                    if error.is_timeout() {
                        "the server timed out"
                    } else {
                        "cannot reach the server"
                    }
                    .to_owned(),
                )
            })?;
        // An error's body may repeat the user's text, so only its status is told.
        let (status, answer) = (
            response.status(),
            format!("the server answered {}", response.status()),
        );
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            return Err(unavailable(answer));
        } else if !status.is_success() {
            return Err(Error::model(&self.model, answer));
        }
        let mut body = Vec::new();
        response
            .take(LARGEST_REPLY)
            .read_to_end(&mut body)
            .map_err(|error| unavailable(error.to_string()))?;
        match serde_json::from_slice(&body) {
            Ok(Reply { mut data }) if data.len() == texts.len() => {
                data.sort_by_key(|item| item.index);
                Ok(data.into_iter().map(|item| item.embedding).collect())
            }
            _ => Err(Error::model(
                &self.model,
                "the server's reply does not hold one embedding for each text",
            )),
        }
    }
}
