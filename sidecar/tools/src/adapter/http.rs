//! Calls an HTTP endpoint, and follows its redirects and its 202 without ever sending a write
//! again.

mod encode;
mod request;
mod response;

use std::time::Duration;

use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap};
use reqwest::{Client, Method, Response, StatusCode};
use serde_json::Value;
use tokio::time::{sleep, timeout_at};
use url::Url;

pub(super) use self::request::render_headers;
use self::response::{Success, location};
pub(crate) use self::response::{read_capped, status_failure};
use super::{Reply, Request};
use crate::descriptor::http::{Http, Poll};
use crate::failure::{Delivery, Failure};
use crate::status::Status;

const MAX_REDIRECTS: usize = 3;

pub(super) async fn send(
    config: &Http,
    request: Request<'_>,
    client: &Client,
) -> Result<Reply, Failure> {
    let outgoing = request::build(config, &request)?;
    let headers = outgoing.headers().clone();
    let first = fetch(client, outgoing, &request).await?;
    if !first.accepted {
        return Ok(Reply::Done(first.body));
    }
    let Some(url) = first.location.filter(|_| config.poll.enabled) else {
        return Ok(Reply::Pending(first.body));
    };
    let mut job = Job {
        url,
        headers,
        last_body: first.body,
        retry_after: first.retry_after,
    };
    match timeout_at(request.deadline, job.poll(&config.poll, client, &request)).await {
        Ok(Some(result)) => result.map(Reply::Done),
        // The work is accepted. A poll that fails leaves it pending, since a failure would invite
        // another submission.
        Ok(None) | Err(_) => Ok(Reply::Pending(job.last_body)),
    }
}

/// Work that the tool has accepted with a 202.
struct Job {
    url: Url,
    headers: HeaderMap,
    last_body: Value,
    retry_after: Option<Duration>,
}

impl Job {
    /// Polls until the job ends. Gives nothing if its state cannot be read.
    async fn poll(
        &mut self,
        config: &Poll,
        client: &Client,
        request: &Request<'_>,
    ) -> Option<Result<Value, Failure>> {
        let interval = Duration::from_millis(config.interval_ms.into());
        loop {
            sleep(self.retry_after.unwrap_or_default().max(interval)).await;
            let outgoing = get_request(self.url.clone(), self.headers.clone());
            match fetch(client, outgoing, request).await {
                Ok(reply) if reply.accepted || config.is_unfinished(&reply.body) => {
                    self.last_body = reply.body;
                    self.retry_after = reply.retry_after;
                    if let Some(url) = reply.location {
                        self.url = url;
                    }
                }
                Ok(reply) => return Some(Ok(reply.body)),
                Err(failure) if failure.transient => self.retry_after = failure.retry_after,
                // The job itself has ended badly, perhaps part of the way through.
                Err(failure) if failure.status == Status::Rejected => {
                    return Some(Err(failure.with_delivery(Delivery::Unknown)));
                }
                Err(_) => return None,
            }
        }
    }
}

/// Sends a request and reads the reply at the end of its redirects.
async fn fetch(
    client: &Client,
    outgoing: reqwest::Request,
    request: &Request<'_>,
) -> Result<Success, Failure> {
    let copy = outgoing.try_clone();
    let response = client.execute(outgoing).await.map_err(transport_failure)?;
    match copy {
        Some(sent) if response.status().is_redirection() => {
            let result = follow_redirects(client, sent, response, request).await;
            // Whatever a later hop says, the first one has arrived.
            result.map_err(|failure| failure.with_delivery(Delivery::Unknown))
        }
        _ => response::read(response, request.max_bytes()).await,
    }
}

async fn follow_redirects(
    client: &Client,
    mut sent: reqwest::Request,
    mut response: Response,
    request: &Request<'_>,
) -> Result<Success, Failure> {
    for _ in 0..MAX_REDIRECTS {
        if !response.status().is_redirection() {
            break;
        }
        let Some(url) = location(&response) else {
            break;
        };
        let is_get_of_another_url = sent.method() == Method::GET && url != *sent.url();
        if response.status() == StatusCode::SEE_OTHER {
            sent = get_request(url, sent.headers().clone());
        } else if request.tool.is_idempotent() || is_get_of_another_url {
            *sent.url_mut() = url;
        } else {
            break;
        }
        let Some(next) = sent.try_clone() else { break };
        response = client.execute(next).await.map_err(transport_failure)?;
    }
    response::read(response, request.max_bytes()).await
}

fn get_request(url: Url, mut headers: HeaderMap) -> reqwest::Request {
    headers.remove(CONTENT_TYPE);
    headers.remove(CONTENT_LENGTH);
    let mut request = reqwest::Request::new(Method::GET, url);
    *request.headers_mut() = headers;
    request
}

fn transport_failure(error: reqwest::Error) -> Failure {
    if error.is_connect() {
        // The URL holds arguments, which stay out of logs.
        Failure::unreachable(&error.without_url())
    } else if error.is_builder() {
        Failure::not_sent(
            Status::InvalidArguments,
            "The arguments are too long for a URL.",
        )
    } else {
        Failure::connection_lost()
    }
}
