//! Reads an HTTP response, and names the failure that its status stands for.

use std::time::{Duration, SystemTime};

use reqwest::header::{CONTENT_TYPE, HeaderName, LOCATION, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use serde_json::Value;
use url::Url;

use crate::adapter::decode::decode;
use crate::failure::Failure;
use crate::status::Status;

/// An error's explanation is dropped if it is longer than this.
const MAX_ERROR_BODY_BYTES: usize = 64 << 10;
const MAX_RETRY_AFTER: Duration = Duration::from_hours(24);

/// A 2xx response.
pub(super) struct Success {
    /// Whether it was a 202.
    pub accepted: bool,
    pub body: Value,
    /// Where to look next, if that is on the same origin.
    pub location: Option<Url>,
    pub retry_after: Option<Duration>,
}

pub(super) async fn read(response: Response, max_bytes: usize) -> Result<Success, Failure> {
    if !response.status().is_success() {
        return Err(read_failure(response, max_bytes).await);
    }
    let accepted = response.status() == StatusCode::ACCEPTED;
    let location = location(&response);
    let retry_after = header(&response, RETRY_AFTER).and_then(parse_retry_after);
    let body = match read_body(response, max_bytes).await {
        Ok(body) => body,
        // Accepted work is not submitted again for the sake of an unreadable receipt.
        Err(_) if accepted => Value::Null,
        Err(failure) => return Err(failure),
    };
    Ok(Success {
        accepted,
        body,
        location,
        retry_after,
    })
}

async fn read_failure(response: Response, max_bytes: usize) -> Failure {
    let failure = status_failure(response.status().as_u16(), header(&response, RETRY_AFTER));
    // Only a complaint about the request helps a model. Other errors' bodies are stack traces and
    // login pages.
    if !matches!(failure.status, Status::Rejected | Status::NotFound) {
        return failure;
    }
    let body = read_body(response, MAX_ERROR_BODY_BYTES.min(max_bytes)).await;
    failure.with_details(body.unwrap_or_default())
}

async fn read_body(response: Response, max_bytes: usize) -> Result<Value, Failure> {
    let media_type = header(&response, CONTENT_TYPE).map_or_default(str::to_lowercase);
    let bytes = read_capped(response, max_bytes).await?;
    decode(&bytes, &media_type)
}

/// The body, decompressed, unless it outgrows `max_bytes` while it is read.
pub(crate) async fn read_capped(
    mut response: Response,
    max_bytes: usize,
) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(|_| Failure::connection_lost())?
    {
        if body.len() + chunk.len() > max_bytes {
            return Err(Failure::too_large(max_bytes));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The failure that a status other than 2xx stands for.
pub(crate) fn status_failure(code: u16, retry_after: Option<&str>) -> Failure {
    let message = format!("The tool answered HTTP {code}.");
    let wait = retry_after.and_then(parse_retry_after);
    match code {
        300..=399 => Failure::unknown(
            Status::BadReply,
            "The tool answered with a redirect that is not followed.",
        ),
        401 | 403 | 407 => Failure::refused(Status::Unauthorized, message),
        404 | 410 => Failure::refused(Status::NotFound, message),
        // This is the one 4xx that is retried, and only when the tool itself says when.
        429 if wait.is_some() => Failure::refused(Status::RateLimited, message)
            .transient()
            .retry_after(wait),
        429 => Failure::refused(Status::RateLimited, message),
        400..=499 => Failure::refused(Status::Rejected, message),
        500 => Failure::unknown(Status::Failed, message)
            .transient()
            .retry_after(wait),
        502..=504 => Failure::unknown(Status::Unavailable, message)
            .transient()
            .retry_after(wait),
        _ => Failure::unknown(Status::Failed, message),
    }
}

/// The target of the `Location` header, if it is on the same origin.
pub(super) fn location(response: &Response) -> Option<Url> {
    let target = response.url().join(header(response, LOCATION)?).ok()?;
    (target.origin() == response.url().origin()).then_some(target)
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn parse_retry_after(value: &str) -> Option<Duration> {
    let wait = match value.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => {
            let date = httpdate::parse_http_date(value).ok()?;
            date.duration_since(SystemTime::now()).unwrap_or_default()
        }
    };
    Some(wait.min(MAX_RETRY_AFTER))
}
