//! The ways in which a call can end, and what a model should do about each.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// `ok`, or the name of a failure.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    /// The tool gave a result.
    Ok,
    /// The tool accepted the work and has not finished it.
    Pending,
    /// No tool has this name.
    UnknownTool,
    /// The caller has no grant for the tool, or lacks the identity that it is bound to.
    Denied,
    /// The arguments do not fit the schema, or cannot be sent safely.
    InvalidArguments,
    /// The idempotency key was first used with other arguments.
    KeyConflict,
    /// The tool has no such record.
    NotFound,
    /// The tool refused the request.
    Rejected,
    /// The caller has no credential for the tool, or the tool refused it.
    Unauthorized,
    /// The tool asked for fewer calls.
    RateLimited,
    /// A quota is used up.
    QuotaExceeded,
    /// The tool is at its concurrency cap.
    Overloaded,
    /// The tool's breaker is open.
    CircuitOpen,
    /// The tool is in a maintenance window.
    Maintenance,
    /// The tool could not be reached, or broke off.
    Unavailable,
    /// The deadline passed.
    Timeout,
    /// The tool reported an error of its own.
    Failed,
    /// The reply could not be read.
    BadReply,
    /// The reply was over the size cap.
    TooLarge,
    /// A write may or may not have taken effect.
    OutcomeUnknown,
    /// The caller left before a read ended. Seen only in the audit log and metrics.
    Cancelled,
}

impl Status {
    /// The name on the wire.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// What a model should do next.
    pub(crate) fn advice(self) -> &'static str {
        match self {
            Self::Ok => "",
            Self::Pending => "Do not submit it again. Tell the user that it is in progress.",
            Self::UnknownTool => "Call one of the tools that you were offered.",
            Self::InvalidArguments => {
                "Correct the arguments and call again. Ask the user rather than guess."
            }
            Self::KeyConflict => "Use a new idempotency key for a new request.",
            Self::NotFound => "Check the identifiers with the user. The same call will fail again.",
            Self::Rejected => {
                "Change the request, or tell the user why it was refused. \
                 The same call will fail again."
            }
            Self::TooLarge => "Ask for less: narrow the request or use a smaller page.",
            Self::OutcomeUnknown => {
                "Do not repeat it. Look up whether it took effect, or tell the user."
            }
            // A failure that sounds temporary makes a model call again and again, so this advice
            // says outright not to.
            Self::Denied
            | Self::Unauthorized
            | Self::RateLimited
            | Self::QuotaExceeded
            | Self::Overloaded
            | Self::CircuitOpen
            | Self::Maintenance
            | Self::Unavailable
            | Self::Timeout
            | Self::Failed
            | Self::BadReply
            | Self::Cancelled => {
                "Do not call this tool again for this request. \
                 Use another, or tell the user it is unavailable."
            }
        }
    }

    /// Whether the tool itself misbehaved, which is what a breaker counts.
    pub(crate) fn is_fault(self) -> bool {
        matches!(
            self,
            Self::Unavailable | Self::Timeout | Self::Failed | Self::BadReply | Self::TooLarge
        )
    }

    /// Whether the tool is out of service, so that a fallback or a stale result may be served.
    pub(crate) fn is_outage(self) -> bool {
        self.is_fault()
            || matches!(
                self,
                Self::CircuitOpen | Self::Maintenance | Self::Overloaded | Self::RateLimited
            )
    }
}
