//! What is asked for, and by whom.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

/// One call of one tool.
#[derive(Debug, Clone)]
pub struct Call {
    /// The tool's name.
    pub tool: String,
    /// The arguments, as the model sent them.
    pub arguments: Value,
    /// A later call of this tool with the same key, tenant and user gets this call's outcome.
    pub idempotency_key: Option<String>,
    /// When the caller stops waiting. The tool's own timeout applies if it is sooner.
    pub deadline: Option<Instant>,
}

impl Call {
    /// A call with no idempotency key and no deadline but the tool's own.
    pub fn new(tool: impl Into<String>, arguments: Value) -> Self {
        Self {
            tool: tool.into(),
            arguments,
            idempotency_key: None,
            deadline: None,
        }
    }

    /// How long the caller will wait, counted from `now`.
    pub(crate) fn time_allowed(&self, now: Instant) -> Duration {
        match self.deadline {
            Some(deadline) => deadline.saturating_duration_since(now),
            None => Duration::MAX,
        }
    }
}

/// Who calls, as verified outside the model's reach. The default is anonymous, and may use every
/// tool.
#[derive(Debug, Clone, Default)]
pub struct Caller {
    /// The verified tenant.
    pub tenant: Option<String>,
    /// The verified user.
    pub user: Option<String>,
    /// The tools that the caller may use.
    pub tools: Grant,
    /// Goes into the audit record.
    pub trace_id: Option<String>,
    /// The W3C `traceparent` header to send to HTTP tools.
    pub traceparent: Option<String>,
}

impl Caller {
    /// The same caller, with only those of its tools that are among `names`.
    pub fn narrowed_to(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let tools = names
            .into_iter()
            .filter(|name| self.tools.allows(name.as_ref()))
            .collect();
        Self {
            tools,
            ..self.clone()
        }
    }
}

/// The tools that a caller may use.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Grant {
    /// Every tool.
    #[default]
    All,
    /// The tools named.
    Only(Arc<BTreeSet<String>>),
}

impl Grant {
    /// Whether `tool` is granted.
    pub fn allows(&self, tool: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.contains(tool),
        }
    }
}

impl<S: AsRef<str>> FromIterator<S> for Grant {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        let names = names.into_iter().map(|name| name.as_ref().to_owned());
        Self::Only(Arc::new(names.collect()))
    }
}
