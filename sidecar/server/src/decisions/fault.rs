//! Which part is to blame for a request that went badly.

use serde::Serialize;
use signalbox_protocol::callout::Skipped;
use signalbox_protocol::policy::{Action, Policy};
use signalbox_protocol::refusal::Cause;
use signalbox_protocol::report::Record;

/// The part that made a request fail, or go without something.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Client,
    Policy,
    Intent,
    Retrieval,
    Tool,
    Model,
    Signalbox,
}

impl Fault {
    pub const ALL: [Self; 7] = [
        Self::Client,
        Self::Policy,
        Self::Intent,
        Self::Retrieval,
        Self::Tool,
        Self::Model,
        Self::Signalbox,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Policy => "policy",
            Self::Intent => "intent",
            Self::Retrieval => "retrieval",
            Self::Tool => "tool",
            Self::Model => "model",
            Self::Signalbox => "signalbox",
        }
    }

    /// An error counts before a step that was only skipped.
    pub(super) fn of(record: &Record, policy: &Policy) -> Option<Self> {
        let was_searched = record.kb_version.is_some();
        if let Some(cause) = record.refused {
            let route = policy
                .routes
                .iter()
                .find(|route| Some(&route.name) == record.route.as_ref());
            let action = route.map(|route| &route.action);
            Some(Self::of_refusal(cause, action, was_searched))
        } else if record.status >= 400 {
            Some(Self::Model)
        } else if let Some(&step) = record.degraded.first() {
            Some(Self::of_skipped(step))
        } else if was_searched && record.sources.is_empty() {
            Some(Self::Retrieval)
        } else {
            None
        }
    }

    fn of_refusal(cause: Cause, action: Option<&Action>, was_searched: bool) -> Self {
        match (cause, action) {
            (Cause::ToolFailed, _) | (Cause::Unavailable, Some(Action::Tool { .. })) => Self::Tool,
            (Cause::Unavailable, Some(Action::Forward(target)))
                if target.knowledge.is_some() && !was_searched =>
            {
                Self::Retrieval
            }
            _ => match cause.status() {
                403 | 429 => Self::Policy,
                ..500 => Self::Client,
                _ => Self::Signalbox,
            },
        }
    }

    fn of_skipped(step: Skipped) -> Self {
        match step {
            Skipped::Intent | Skipped::Judge | Skipped::Rewrite => Self::Intent,
            Skipped::Knowledge => Self::Retrieval,
            Skipped::Tool => Self::Tool,
            // The bundle or the limits were out of reach, which is not the policy's doing.
            Skipped::Policy | Skipped::Limits => Self::Signalbox,
        }
    }
}
