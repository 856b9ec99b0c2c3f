//! Records one call in the audit log and the metrics.

use jiff::Timestamp;
use tokio::time::Instant;

use super::audit::{AuditLog, FORMAT_VERSION, Record};
use super::breaker::BreakerState;
use super::execution::Execution;
use crate::call::{Call, Caller};
use crate::descriptor::MAX_NAME_BYTES;
use crate::json::size_within;
use crate::metrics;
use crate::outcome::Outcome;
use crate::status::Status;
use crate::tool::Tool;

/// Records a call when dropped, so that one whose caller has left is recorded too.
pub(super) struct Recorder<'a> {
    log: &'a AuditLog,
    /// The label for metrics, which a name that the caller made up must not become.
    label: &'a str,
    name: &'a str,
    started: Instant,
    record: Option<Record>,
}

impl<'a> Recorder<'a> {
    pub fn start(
        log: &'a AuditLog,
        tool: Option<&'a Tool>,
        call: &'a Call,
        caller: &Caller,
    ) -> Self {
        let started = Instant::now();
        let name = &call.tool[..call.tool.floor_char_boundary(MAX_NAME_BYTES)];
        let allowed = call.time_allowed(started);
        let record = Record {
            version: FORMAT_VERSION,
            time: Timestamp::now(),
            tenant: caller.tenant.clone(),
            tool: name.to_owned(),
            arguments_fingerprint: log.fingerprint(&call.arguments),
            duration_ms: 0.0,
            timeout_ms: tool.map(|tool| tool.timeout().min(allowed).as_millis() as u64),
            retries: 0,
            breaker: BreakerState::Closed,
            cache_hit: false,
            sent: false,
            fallback: None,
            size_bytes: 0,
            status: Status::Cancelled,
            trace_id: caller.trace_id.clone(),
        };
        Self {
            log,
            label: tool.map_or("(unknown)", Tool::name),
            name,
            started,
            record: Some(record),
        }
    }

    /// The name that the caller gave, cut to the length of a valid one.
    pub fn tool_name(&self) -> &str {
        self.name
    }

    pub fn finish(mut self, execution: Execution) -> Outcome {
        let mut outcome = execution.outcome;
        let meta = &mut outcome.meta;
        meta.tool = self.name.to_owned();
        meta.duration_ms = self.elapsed_ms();
        if !meta.replayed
            && let Some(cache) = meta.cache
        {
            metrics::CACHE
                .with_label_values(&[self.label, cache.into()])
                .inc();
        }
        if let Some(record) = &mut self.record {
            record.retries = if meta.replayed { 0 } else { meta.retries };
            record.cache_hit = meta.cached;
            record.fallback = meta.fallback.clone();
            record.size_bytes = size_within(&outcome.data, usize::MAX).unwrap_or_default();
            record.status = outcome.status;
            record.breaker = execution.breaker;
            record.sent = execution.sent;
        }
        outcome
    }

    fn elapsed_ms(&self) -> f64 {
        self.started.elapsed().as_micros() as f64 / 1000.0
    }
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        let Some(mut record) = self.record.take() else {
            return;
        };
        record.duration_ms = self.elapsed_ms();
        metrics::CALLS
            .with_label_values(&[self.label, record.status.as_str()])
            .inc();
        metrics::DURATION
            .with_label_values(&[self.label])
            .observe(record.duration_ms / 1000.0);
        if record.retries > 0 {
            metrics::RETRIES
                .with_label_values(&[self.label])
                .inc_by(record.retries.into());
        }
        self.log.append(record);
    }
}
