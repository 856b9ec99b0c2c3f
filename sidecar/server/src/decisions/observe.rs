//! Turns a filter's record of a request into metrics.

use signalbox_protocol::report::{Record, Timings, Trimmed, Usage};

use super::record::outcome;
use crate::metrics::{
    DEGRADED, INTENT_CONFIDENCE, INTENTS, REQUEST_DURATION, REQUESTS, STAGE_DURATION,
    TIME_TO_FIRST_TOKEN, TOKEN_USAGE, TOKENS_USED, TRIMMED,
};

/// Counts one request that a filter reported.
pub(super) fn request(record: &Record) {
    let route = record.route.as_deref().unwrap_or_default();
    let upstream = record.upstream.as_deref().unwrap_or_default();
    let tenant = record.tenant.as_deref().unwrap_or_default();
    let mode = if record.shadow { "shadow" } else { "enforce" };
    REQUESTS
        .with_label_values(&[route, upstream, outcome(record), mode])
        .inc();

    if let Some((intent, tier, confidence)) = &record.intent {
        INTENTS.with_label_values(&[intent, tier.as_str()]).inc();
        INTENT_CONFIDENCE
            .with_label_values(&[tier.as_str()])
            .observe(f64::from(*confidence));
    }
    for step in &record.degraded {
        DEGRADED.with_label_values(&[step.as_str()]).inc();
    }
    if let Some(trimmed) = record.trimmed {
        trimming(upstream, trimmed);
    }
    stage("filter", record.micros.filter);
    if let Some(micros) = record.micros.callout {
        stage("callout", micros);
    }
    if let Some(usage) = record.usage {
        token_usage(tenant, upstream, usage);
        reply_latency(upstream, &record.micros);
    }
}

fn trimming(upstream: &str, trimmed: Trimmed) {
    let amounts = [
        ("requests", 1),
        ("messages", trimmed.messages),
        ("tool_results", trimmed.tool_results),
        ("passages", trimmed.passages),
        ("tokens", trimmed.tokens),
    ];
    for (unit, amount) in amounts {
        TRIMMED
            .with_label_values(&[upstream, unit])
            .inc_by(amount as u64);
    }
}

fn stage(name: &str, micros: u64) {
    STAGE_DURATION
        .with_label_values(&[name])
        .observe(seconds(micros));
}

fn token_usage(tenant: &str, upstream: &str, usage: Usage) {
    let source = if usage.estimated {
        "estimated"
    } else {
        "reported"
    };
    for (kind, tokens) in [("input", usage.input), ("output", usage.output)] {
        TOKENS_USED
            .with_label_values(&[tenant, upstream, kind, source])
            .inc_by(tokens);
        TOKEN_USAGE
            .with_label_values(&[upstream, kind])
            .observe(tokens as f64);
    }
}

fn reply_latency(upstream: &str, micros: &Timings) {
    REQUEST_DURATION
        .with_label_values(&[upstream])
        .observe(seconds(micros.total));
    if let Some(first_token) = micros.first_token {
        TIME_TO_FIRST_TOKEN
            .with_label_values(&[upstream])
            .observe(seconds(first_token));
    }
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}
