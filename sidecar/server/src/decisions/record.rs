//! What the decision log and `/v1/decisions` show of a request.

use jiff::Timestamp;
use serde::Serialize;
use signalbox_protocol::callout::Skipped;
use signalbox_protocol::policy::{Api, Policy};
use signalbox_protocol::report::{Record, Timings, Trimmed, Usage};
use signalbox_protocol::understand::Tier;

use super::fault::Fault;
use crate::telemetry;

/// A [`Record`] as operators read it.
#[derive(Clone, Serialize)]
pub struct DecisionRecord {
    /// When the sidecar heard of it, which is usually within a tenth of a second of the reply's
    /// end.
    time: Timestamp,
    pub request_id: Option<String>,
    pub trace_id: Option<String>,
    api: Api,
    shadow: bool,
    tenant: Option<String>,
    intent: Option<String>,
    tier: Option<Tier>,
    confidence: Option<f32>,
    route: Option<String>,
    upstream: Option<String>,
    kb_version: Option<String>,
    chunks: Vec<String>,
    degraded: Vec<Skipped>,
    trimmed: Option<Trimmed>,
    status: u16,
    outcome: &'static str,
    pub fault: Option<Fault>,
    usage: Option<Usage>,
    micros: Timings,
}

impl DecisionRecord {
    pub(super) fn new(record: Record, policy: &Policy, time: Timestamp) -> Self {
        Self {
            time,
            outcome: outcome(&record),
            fault: Fault::of(&record, policy),
            request_id: record.request_id,
            trace_id: record.traceparent.as_deref().and_then(telemetry::trace_id),
            api: record.api,
            shadow: record.shadow,
            tenant: record.tenant,
            tier: record.intent.as_ref().map(|(_, tier, _)| *tier),
            confidence: record.intent.as_ref().map(|(_, _, confidence)| *confidence),
            intent: record.intent.map(|(intent, ..)| intent),
            route: record.route,
            upstream: record.upstream,
            kb_version: record.kb_version,
            chunks: record.sources,
            degraded: record.degraded,
            trimmed: record.trimmed,
            status: record.status,
            usage: record.usage,
            micros: record.micros,
        }
    }
}

/// How the request ended, as records and metrics name it.
pub(super) fn outcome(record: &Record) -> &'static str {
    if let Some(cause) = record.refused {
        return cause.code();
    }
    match record.status {
        0 => "client_left",
        1..400 => "ok",
        400..500 => "upstream_4xx",
        500.. => "upstream_5xx",
    }
}
