//! A failed attempt, with the facts that decide whether it may be tried again.

use std::time::Duration;

use serde_json::{Value, json};

use crate::status::Status;

/// How far a request got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// It never left.
    NotSent,
    /// The tool answered that it did nothing.
    Refused,
    /// It may have taken effect.
    Unknown,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    pub status: Status,
    /// For the model, so it names no host, path or secret.
    pub message: String,
    pub details: Option<Box<Value>>,
    pub delivery: Delivery,
    /// Whether the same request might succeed in a moment.
    pub transient: bool,
    pub retry_after: Option<Duration>,
}

impl Failure {
    fn new(status: Status, message: impl Into<String>, delivery: Delivery) -> Self {
        Self {
            status,
            message: message.into(),
            details: None,
            delivery,
            transient: false,
            retry_after: None,
        }
    }

    pub fn not_sent(status: Status, message: impl Into<String>) -> Self {
        Self::new(status, message, Delivery::NotSent)
    }

    pub fn refused(status: Status, message: impl Into<String>) -> Self {
        Self::new(status, message, Delivery::Refused)
    }

    pub fn unknown(status: Status, message: impl Into<String>) -> Self {
        Self::new(status, message, Delivery::Unknown)
    }

    /// No connection was made. The cause names hosts and paths, so it goes to the log alone.
    pub fn unreachable(cause: &(dyn std::error::Error + 'static)) -> Self {
        tracing::warn!(cause, "a tool cannot be reached");
        Self::not_sent(Status::Unavailable, "The tool could not be reached.").transient()
    }

    pub fn connection_lost() -> Self {
        Self::unknown(Status::Unavailable, "The connection to the tool broke.").transient()
    }

    pub fn timed_out() -> Self {
        Self::unknown(Status::Timeout, "The tool did not answer in time.").transient()
    }

    pub fn too_large(max_bytes: usize) -> Self {
        Self::unknown(
            Status::TooLarge,
            format!("The tool's reply is over the limit of {max_bytes} bytes."),
        )
    }

    pub fn transient(self) -> Self {
        Self {
            transient: true,
            ..self
        }
    }

    pub fn retry_after(self, wait: impl Into<Option<Duration>>) -> Self {
        Self {
            retry_after: wait.into(),
            ..self
        }
    }

    pub fn with_delivery(self, delivery: Delivery) -> Self {
        Self { delivery, ..self }
    }

    pub fn with_details(self, details: Value) -> Self {
        Self {
            details: (!details.is_null()).then(|| details.into()),
            ..self
        }
    }

    /// An outcome's `data`.
    pub fn into_data(self) -> Value {
        let mut data = json!({"error": self.message, "advice": self.status.advice()});
        if let Some(details) = self.details {
            data["details"] = *details;
        }
        data
    }
}
