//! The tool calls of one turn, from the model's asking to their results. A paused loop stores these
//! types, so their serialized names are fixed.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::plan::Plan;
use crate::wire::Dialect;

/// The tool with which a client is asked to confirm a write.
pub const CONFIRM_TOOL: &str = "signalbox_confirm";
/// Starts the id of a pause, and so of each call that a paused loop gives to its client.
pub const PAUSE_ID_PREFIX: &str = "sbx_";

/// What a model asked for, checked, and with masked values put back.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Invocation {
    Call { tool: String, arguments: Value },
    Plan { steps: Plan },
}

impl Invocation {
    /// The names of the tools that it may call.
    pub fn tools(&self) -> Vec<&str> {
        match self {
            Self::Call { tool, .. } => vec![tool],
            Self::Plan { steps } => steps.tools().collect(),
        }
    }
}

/// One call of a turn.
#[derive(Debug, Serialize, Deserialize)]
pub struct PendingCall {
    /// The model's id for it.
    pub id: String,
    #[serde(rename = "standing")]
    pub state: CallState,
}

/// How far a call has come.
///
/// Running a `Ready` call makes it `Done`. The client's next request makes a `ForClient` call
/// `Done`, and an `Unconfirmed` one `Ready` or, if the user declined, `Done`.
#[derive(Debug, Serialize, Deserialize)]
pub enum CallState {
    Ready(Invocation),
    Unconfirmed(Invocation),
    /// The tool is the client's own.
    #[serde(rename = "Clients")]
    ForClient,
    /// Holds the result that tells the model of its mistake.
    #[serde(rename = "Mistaken")]
    Invalid(Value),
    /// Holds the call's result.
    Done(Value),
}

impl PendingCall {
    pub fn is_for_client(&self) -> bool {
        matches!(self.state, CallState::ForClient)
    }

    pub fn waits_for_client(&self) -> bool {
        matches!(self.state, CallState::Unconfirmed(_) | CallState::ForClient)
    }

    pub fn is_invalid(&self) -> bool {
        matches!(self.state, CallState::Invalid(_))
    }

    /// What the model is told, once the call has ended.
    pub fn into_result(self) -> Option<Value> {
        match self.state {
            CallState::Invalid(result) | CallState::Done(result) => Some(result),
            _ => None,
        }
    }
}

/// Why a call was not run, as the model is told.
pub struct Rejection {
    status: &'static str,
    message: String,
}

impl Rejection {
    pub fn new(status: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }

    pub fn invalid_arguments(message: String) -> Self {
        Self::new("invalid_arguments", message)
    }

    /// In the shape of a tool's outcome.
    pub fn to_json(&self) -> Value {
        json!({"status": self.status, "data": {"error": self.message}})
    }

    /// As the result of the call `id`.
    pub fn to_result(&self, dialect: &dyn Dialect, id: &str) -> Value {
        dialect.tool_result(id, self.to_json().to_string(), true)
    }
}
