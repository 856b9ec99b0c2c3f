//! The failures that the MCP client's errors stand for.

use rmcp::ServiceError;
use rmcp::model::ErrorCode;
use rmcp::service::ClientInitializeError;
use rmcp::transport::streamable_http_client::StreamableHttpError;

use crate::adapter::http;
use crate::failure::{Delivery, Failure};
use crate::status::Status;

impl From<ServiceError> for Failure {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(error)
                if [ErrorCode::INVALID_PARAMS, ErrorCode::METHOD_NOT_FOUND]
                    .contains(&error.code) =>
            {
                Self::refused(Status::Rejected, "The tool refused the call.")
                    .with_details(error.message.into())
            }
            ServiceError::McpError(_) => {
                Self::unknown(Status::Failed, "The tool's server reported an error.")
            }
            ServiceError::TransportSend(error) => transport_failure(&*error.error),
            ServiceError::Timeout { .. } => Self::timed_out(),
            ServiceError::UnexpectedResponse | ServiceError::ResponseDecode { .. } => {
                Self::unknown(Status::BadReply, "The reply is not a tool's result.")
            }
            _ => Self::connection_lost(),
        }
    }
}

impl From<ClientInitializeError> for Failure {
    fn from(error: ClientInitializeError) -> Self {
        match &error {
            // Only the handshake has left, and not the call.
            ClientInitializeError::TransportError { error: cause, .. } => {
                transport_failure(&*cause.error).with_delivery(Delivery::NotSent)
            }
            _ => Self::unreachable(&error),
        }
    }
}

fn transport_failure(error: &(dyn std::error::Error + Send + Sync + 'static)) -> Failure {
    match error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) if error.is_connect() => {
            Failure::unreachable(error)
        }
        Some(StreamableHttpError::HttpStatus(error)) => {
            http::status_failure(error.status, error.retry_after.as_deref())
        }
        Some(StreamableHttpError::AuthRequired(_) | StreamableHttpError::InsufficientScope(_)) => {
            http::status_failure(401, None)
        }
        Some(StreamableHttpError::ResponseBodyTooLarge { max_size }) => {
            Failure::too_large(*max_size)
        }
        _ => Failure::connection_lost(),
    }
}
