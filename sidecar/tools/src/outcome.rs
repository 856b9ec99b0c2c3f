//! The one shape in which every call ends.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// How a call ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// `ok`, or the name of the failure.
    pub status: Status,
    /// The result; for a failure `{error, advice}`, with `details` where there are any.
    pub data: Value,
    /// How the result came about.
    pub meta: Meta,
}

impl Outcome {
    /// Whether the tool gave a result.
    pub fn is_ok(&self) -> bool {
        self.status == Status::Ok
    }

    /// The outcome as a model should see it: with what qualifies the result, and without timings
    /// and counters.
    pub fn for_model(&self) -> Value {
        let mut seen = json!({"status": self.status, "data": self.data});
        if let Value::Object(mut meta) = json!(self.meta) {
            meta.retain(|name, _| {
                ["stale", "age_s", "cut", "fallback", "retry_after_ms"].contains(&name.as_str())
            });
            if !meta.is_empty() {
                seen["meta"] = meta.into();
            }
        }
        seen
    }
}

/// How a result came about.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    /// The tool that was called.
    pub tool: String,
    /// The whole call's time.
    pub duration_ms: f64,
    /// Attempts after the first.
    pub retries: u32,
    /// Whether the result came from the cache.
    pub cached: bool,
    /// What the cache did, if the tool has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<CacheUse>,
    /// The result is past its time to live, and is served because the tool is down.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stale: bool,
    /// A stale result's age.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub age_s: Option<u64>,
    /// This is the outcome of an earlier call with the same idempotency key.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replayed: bool,
    /// The tool that answered in place of the one called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    /// What was left out to meet the token budget.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cut: Vec<Cut>,
    /// When another call may succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
}

/// What the cache did for a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CacheUse {
    /// It had no result.
    Miss,
    /// It had a result for these arguments.
    Hit,
    /// It had a result for arguments that mean the same.
    Similar,
    /// The call shared the flight of a concurrent miss.
    Joined,
    /// It had an expired result, and the tool was down.
    Stale,
}

/// One part of a result that is shown only in part.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    /// Where the part is, such as `data.orders`.
    pub path: String,
    /// How much of it is shown.
    pub shown: usize,
    /// How much there was.
    pub total: usize,
    /// `items`, `fields` or `characters`.
    pub unit: String,
}

/// Declares each status once: its variant, its name on the wire, its meaning and what a model
/// should do about it.
macro_rules! statuses {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $advice:expr;)*) => {
        /// `ok`, or the name of a failure.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
        pub enum Status {
            $($(#[$doc])* #[serde(rename = $name)] $variant,)*
        }

        impl Status {
            /// The name on the wire.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub(crate) fn advice(self) -> &'static str {
                match self { $(Self::$variant => $advice,)* }
            }
        }
    };
}

// A failure that reads as passing makes a model call again and again, so this advice says outright
// not to.
const GIVE_UP: &str = "Do not call this tool again for this request. Use another, or tell the user it is unavailable.";

statuses! {
    /// The tool gave a result.
    Ok = "ok", "";
    /// The tool accepted the work and has not finished it.
    Pending = "pending", "Do not submit it again. Tell the user that it is in progress.";
    /// No tool has this name.
    UnknownTool = "unknown_tool", "Call one of the tools that you were offered.";
    /// The caller has no grant for the tool, or lacks the identity that it is bound to.
    Denied = "denied", GIVE_UP;
    /// The arguments do not fit the schema, or cannot be sent safely.
    InvalidArguments = "invalid_arguments", "Correct the arguments and call again. Ask the user rather than guess.";
    /// The idempotency key was first used with other arguments.
    KeyConflict = "key_conflict", "Use a new idempotency key for a new request.";
    /// The tool has no such record.
    NotFound = "not_found", "Check the identifiers with the user. The same call will fail again.";
    /// The tool refused the request.
    Rejected = "rejected", "Change the request, or tell the user why it was refused. The same call will fail again.";
    /// The caller has no credential for the tool, or the tool refused it.
    Unauthorized = "unauthorized", GIVE_UP;
    /// The tool asked for fewer calls.
    RateLimited = "rate_limited", GIVE_UP;
    /// A quota is used up.
    QuotaExceeded = "quota_exceeded", GIVE_UP;
    /// The tool is at its concurrency cap.
    Overloaded = "overloaded", GIVE_UP;
    /// The tool's breaker is open.
    CircuitOpen = "circuit_open", GIVE_UP;
    /// The tool is in a maintenance window.
    Maintenance = "maintenance", GIVE_UP;
    /// The tool could not be reached, or broke off.
    Unavailable = "unavailable", GIVE_UP;
    /// The deadline passed.
    Timeout = "timeout", GIVE_UP;
    /// The tool reported an error of its own.
    Failed = "failed", GIVE_UP;
    /// The reply could not be read.
    BadReply = "bad_reply", GIVE_UP;
    /// The reply was over the size cap.
    TooLarge = "too_large", "Ask for less: narrow the request or use a smaller page.";
    /// A write may or may not have taken effect.
    OutcomeUnknown = "outcome_unknown", "Do not repeat it. Look up whether it took effect, or tell the user.";
    /// The caller left before a read ended. Seen only in the audit log and metrics.
    Cancelled = "cancelled", GIVE_UP;
}

impl Status {
    /// Whether the tool itself misbehaved, which is what a breaker counts.
    pub(crate) fn is_fault(self) -> bool {
        matches!(
            self,
            Self::Unavailable | Self::Timeout | Self::Failed | Self::BadReply | Self::TooLarge
        )
    }

    /// Whether the tool is out of service, so that a fallback or a stale result may stand in.
    pub(crate) fn is_outage(self) -> bool {
        self.is_fault()
            || matches!(
                self,
                Self::CircuitOpen | Self::Maintenance | Self::Overloaded | Self::RateLimited
            )
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.as_str())
    }
}
