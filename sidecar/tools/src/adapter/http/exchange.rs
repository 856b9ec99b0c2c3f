//! Sends a request once, and follows its redirects and its 202 without ever sending a write again.

use std::time::{Duration, SystemTime};

use reqwest::{
    Client, Method, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, LOCATION, RETRY_AFTER},
};
use serde_json::Value;
use tokio::time::{sleep, timeout_at};
use url::Url;

use super::Http;
use crate::{
    Status,
    adapter::{Reply, Request, reply::decode},
    failure::{Failure, Reach},
};

const MAX_REDIRECTS: usize = 3;
/// A refusal's explanation is dropped if it is longer than this.
const MAX_REFUSAL_BYTES: usize = 64 << 10;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

/// A successful reply.
struct Answer {
    accepted: bool,
    body: Value,
    /// Where to look next, if that is on the same origin.
    location: Option<Url>,
    retry_after: Option<Duration>,
}

impl Http {
    pub(in crate::adapter) async fn send(
        &self,
        request: Request<'_>,
        client: &Client,
    ) -> Result<Reply, Failure> {
        let outgoing = self.build(&request)?;
        let headers = outgoing.headers().clone();
        let mut answer = exchange(client, outgoing, &request).await?;
        if !answer.accepted {
            return Ok(Reply::Done(answer.body));
        }
        let Some(mut url) = answer.location.take().filter(|_| self.poll.enabled) else {
            return Ok(Reply::Pending(answer.body));
        };
        // The work is accepted now. A poll that fails leaves it pending, since a failure would
        // invite another submission.
        let interval = Duration::from_millis(self.poll.interval_ms.into());
        let polling = async {
            loop {
                sleep(answer.retry_after.take().unwrap_or_default().max(interval)).await;
                match exchange(client, get(url.clone(), headers.clone()), &request).await {
                    Ok(next) if !next.accepted && !self.is_unfinished(&next.body) => {
                        return Some(Ok(next.body));
                    }
                    Ok(next) => answer = next,
                    Err(failure) if failure.transient => answer.retry_after = failure.retry_after,
                    // The job itself has ended badly, perhaps part of the way through.
                    Err(failure) if failure.status == Status::Rejected => {
                        return Some(Err(Failure {
                            reach: Reach::Unknown,
                            ..failure
                        }));
                    }
                    Err(_) => return None,
                }
                url = answer.location.take().unwrap_or(url);
            }
        };
        let finished = timeout_at(request.deadline, polling).await;
        finished
            .ok()
            .flatten()
            .map_or(Ok(Reply::Pending(answer.body)), |ending| {
                ending.map(Reply::Done)
            })
    }

    fn is_unfinished(&self, body: &Value) -> bool {
        self.poll
            .unfinished
            .iter()
            .any(|(field, values)| values.contains(&body[field]))
    }
}

fn get(url: Url, mut headers: HeaderMap) -> reqwest::Request {
    headers.remove(CONTENT_TYPE);
    headers.remove(CONTENT_LENGTH);
    let mut request = reqwest::Request::new(Method::GET, url);
    *request.headers_mut() = headers;
    request
}

async fn exchange(
    client: &Client,
    first: reqwest::Request,
    request: &Request<'_>,
) -> Result<Answer, Failure> {
    let copy = first.try_clone();
    let mut response = client.execute(first).await.map_err(transport_failure)?;
    let Some(mut sent) = copy.filter(|_| response.status().is_redirection()) else {
        return read(response, request.max_bytes()).await;
    };
    let following = async {
        for _ in 0..MAX_REDIRECTS {
            let Some(url) = location(&response).filter(|_| response.status().is_redirection())
            else {
                break;
            };
            if response.status() == StatusCode::SEE_OTHER {
                sent = get(url, sent.headers().clone());
            } else if request.tool.is_idempotent()
                || (sent.method() == Method::GET && url != *sent.url())
            {
                *sent.url_mut() = url;
            } else {
                break;
            }
            let Some(next) = sent.try_clone() else { break };
            response = client.execute(next).await.map_err(transport_failure)?;
        }
        read(response, request.max_bytes()).await
    };
    // Whatever a later hop says, the first one has arrived.
    following.await.map_err(|failure| Failure {
        reach: Reach::Unknown,
        ..failure
    })
}

async fn read(response: Response, max_bytes: usize) -> Result<Answer, Failure> {
    let status = response.status();
    let header = |name| {
        response
            .headers()
            .get(name)
            .and_then(|value| value.to_str().ok())
    };
    let media_type = header(CONTENT_TYPE).unwrap_or_default().to_lowercase();
    if !status.is_success() {
        let failure = refusal(status.as_u16(), header(RETRY_AFTER));
        // Only a complaint about the request helps a model. Other errors' bodies are stack traces
        // and login pages.
        if !matches!(failure.status, Status::Rejected | Status::NotFound) {
            return Err(failure);
        }
        let body = read_capped(response, MAX_REFUSAL_BYTES.min(max_bytes)).await;
        return Err(failure.with_details(
            body.and_then(|bytes| decode(&bytes, &media_type))
                .unwrap_or_default(),
        ));
    }
    let (location, retry_after) = (
        location(&response),
        header(RETRY_AFTER).and_then(parse_retry_after),
    );
    let accepted = status == StatusCode::ACCEPTED;
    let body = read_capped(response, max_bytes)
        .await
        .and_then(|bytes| decode(&bytes, &media_type));
    // Accepted work is not submitted again for the sake of an unreadable receipt.
    let body = if accepted {
        body.unwrap_or_default()
    } else {
        body?
    };
    Ok(Answer {
        accepted,
        body,
        location,
        retry_after,
    })
}

/// The body, decompressed, unless it outgrows `max_bytes` while it is read.
pub(crate) async fn read_capped(
    mut response: Response,
    max_bytes: usize,
) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|_| Failure::broke_off())? {
        if body.len() + chunk.len() > max_bytes {
            return Err(Failure::too_large(max_bytes));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The failure that a status other than 2xx stands for.
pub(crate) fn refusal(code: u16, retry_after: Option<&str>) -> Failure {
    let message = format!("The tool answered HTTP {code}.");
    let wait = retry_after.and_then(parse_retry_after);
    match code {
        300..=399 => Failure::unknown(
            Status::BadReply,
            "The tool answered with a redirect that is not followed.",
        ),
        401 | 403 | 407 => Failure::refused(Status::Unauthorized, message),
        404 | 410 => Failure::refused(Status::NotFound, message),
        // The one 4xx that is retried, and only when the tool itself says when.
        429 => Failure {
            transient: wait.is_some(),
            ..Failure::refused(Status::RateLimited, message)
        }
        .retry_after(wait),
        400..=499 => Failure::refused(Status::Rejected, message),
        502..=504 => Failure::unknown(Status::Unavailable, message)
            .transient()
            .retry_after(wait),
        500 => Failure::unknown(Status::Failed, message)
            .transient()
            .retry_after(wait),
        _ => Failure::unknown(Status::Failed, message),
    }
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
        Failure::broke_off()
    }
}

fn location(response: &Response) -> Option<Url> {
    let target = response
        .url()
        .join(response.headers().get(LOCATION)?.to_str().ok()?)
        .ok()?;
    (target.origin() == response.url().origin()).then_some(target)
}

fn parse_retry_after(value: &str) -> Option<Duration> {
    let wait = match value.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => httpdate::parse_http_date(value)
            .ok()?
            .duration_since(SystemTime::now())
            .unwrap_or_default(),
    };
    Some(wait.min(MAX_RETRY_AFTER))
}
