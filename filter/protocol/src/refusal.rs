//! Why a request is answered with an error and not forwarded.

use serde::{Deserialize, Serialize};

/// An error for the client. `filter/wire` gives it the shape of the caller's API.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// What kind of error it is.
    pub cause: Cause,
    /// Names the cause. It never quotes the prompt.
    pub message: String,
    /// Seconds after which the same request may succeed. Absent when a retry is useless or unsafe.
    pub retry_after: Option<u64>,
}

impl Refusal {
    /// A refusal that says whether to retry as its cause usually does.
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        let retry_after = matches!(cause.status(), 429 | 503).then_some(1);
        Self {
            cause,
            message: message.into(),
            retry_after,
        }
    }
}

/// The kinds of [`Refusal`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The body is not a request of its API.
    InvalidRequest,
    /// What must stay does not fit the model's window.
    ContextLength,
    /// The tenant is unknown or lacks a grant.
    Forbidden,
    /// A deny pattern or a refusing route matched.
    Denied,
    /// The body is past a limit of size.
    TooLarge,
    /// The body is compressed in a way that the filter cannot read.
    UnsupportedEncoding,
    /// A tool failed, and calling it again is useless or unsafe.
    ToolFailed,
    /// The tool loop ended without an answer, and starting it again is useless or unsafe.
    NoAnswer,
    /// The tenant is past a rate limit.
    RateLimited,
    /// Envoy is set up in a way that cannot work.
    Misconfigured,
    /// Something that the route needs cannot be reached now.
    Unavailable,
}

impl Cause {
    /// The HTTP status.
    pub fn status(self) -> u16 {
        self.describe().0
    }

    /// The error's `code`, and its label in metrics.
    pub fn code(self) -> &'static str {
        self.describe().1
    }

    fn describe(self) -> (u16, &'static str) {
        match self {
            Self::InvalidRequest => (400, "invalid_request"),
            Self::ContextLength => (400, "context_length_exceeded"),
            Self::Forbidden => (403, "forbidden"),
            Self::Denied => (403, "denied_by_policy"),
            Self::TooLarge => (413, "request_too_large"),
            Self::UnsupportedEncoding => (415, "unsupported_content_encoding"),
            Self::ToolFailed => (424, "tool_failed"),
            Self::NoAnswer => (424, "no_answer"),
            Self::RateLimited => (429, "rate_limit_exceeded"),
            Self::Misconfigured => (500, "signalbox_misconfigured"),
            Self::Unavailable => (503, "unavailable"),
        }
    }
}
