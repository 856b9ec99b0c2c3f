//! The one shape of the API's errors: `{"error": {"code", "message"}}`.

use axum::Json;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use signalbox_knowledge::Error as KnowledgeError;
use signalbox_protocol::refusal::{Cause, Refusal};

pub struct ApiError {
    status: StatusCode,
    code: &'static str,
    message: String,
    /// In seconds.
    retry_after: Option<u64>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self {
            status,
            code,
            message: message.to_string(),
            retry_after: None,
        }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Refusal::new(Cause::InvalidRequest, message.to_string()).into()
    }

    pub fn forbidden(message: impl ToString) -> Self {
        Refusal::new(Cause::Forbidden, message.to_string()).into()
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Refusal::new(Cause::Unavailable, message.to_string()).into()
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let status = StatusCode::from_u16(refusal.cause.status());
        Self {
            status: status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            code: refusal.cause.code(),
            message: refusal.message,
            retry_after: refusal.retry_after,
        }
    }
}

impl From<KnowledgeError> for ApiError {
    fn from(error: KnowledgeError) -> Self {
        match error {
            KnowledgeError::Invalid(_) => Self::invalid(error),
            KnowledgeError::NotFound(_) => Self::not_found(error),
            KnowledgeError::Rejected { .. } => {
                Self::new(StatusCode::CONFLICT, "version_rejected", error)
            }
            _ if error.is_retryable() => Self::unavailable(error),
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, "knowledge_failed", error),
        }
    }
}

impl From<BytesRejection> for ApiError {
    fn from(rejection: BytesRejection) -> Self {
        Self::new(rejection.status(), "unreadable_body", rejection.body_text())
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self::invalid(rejection.body_text())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let retry_after = self.retry_after.map(|seconds| [(RETRY_AFTER, seconds)]);
        let body = json!({"error": {"code": self.code, "message": self.message}});
        (self.status, retry_after, Json(body)).into_response()
    }
}
