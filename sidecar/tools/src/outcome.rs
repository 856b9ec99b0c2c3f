//! The one shape in which every call ends.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::status::Status;

/// The fields of [`Meta`] that qualify a result, and so are shown to a model.
const META_FOR_MODEL: [&str; 5] = ["stale", "age_s", "cut", "fallback", "retry_after_ms"];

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
        let mut visible = json!({"status": self.status, "data": self.data});
        if let Value::Object(mut meta) = json!(self.meta) {
            meta.retain(|name, _| META_FOR_MODEL.contains(&name.as_str()));
            if !meta.is_empty() {
                visible["meta"] = meta.into();
            }
        }
        visible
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CacheUse {
    /// It had no result.
    Miss,
    /// It had a result for these arguments.
    Hit,
    /// It had a result for arguments that mean the same.
    Similar,
    /// The call shared the request of a concurrent miss.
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
