//! Metrics, in the default registry. Every label is a configured name or a fixed word.

use std::sync::LazyLock;

use prometheus::{
    HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, register_histogram_vec,
    register_int_counter, register_int_counter_vec, register_int_gauge_vec,
};

const REGISTERED_ONCE: &str = "a unique, valid name";

pub(crate) static CALLS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!(
        "signalbox_tool_calls_total",
        "Tool calls, by outcome.",
        &["tool", "status"]
    )
    .expect(REGISTERED_ONCE)
});

pub(crate) static DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    register_histogram_vec!(
        "signalbox_tool_duration_seconds",
        "A tool call's whole time.",
        &["tool"],
        vec![
            0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0
        ]
    )
    .expect(REGISTERED_ONCE)
});

pub(crate) static RETRIES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!(
        "signalbox_tool_retries_total",
        "Attempts after the first.",
        &["tool"]
    )
    .expect(REGISTERED_ONCE)
});

pub(crate) static IN_FLIGHT: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    register_int_gauge_vec!(
        "signalbox_tool_in_flight",
        "Calls that run or wait for a slot.",
        &["tool"]
    )
    .expect(REGISTERED_ONCE)
});

pub(crate) static BREAKER_OPENED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!(
        "signalbox_tool_breaker_opened_total",
        "Times that a breaker opened.",
        &["tool"]
    )
    .expect(REGISTERED_ONCE)
});

pub(crate) static CACHE: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!(
        "signalbox_tool_cache_total",
        "Calls of cached tools, by what the cache did.",
        &["tool", "result"]
    )
    .expect(REGISTERED_ONCE)
});

pub(crate) static SEMANTIC_CHECKS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!(
        "signalbox_tool_semantic_checks_total",
        "Semantic matches that were checked against a real call.",
        &["tool", "result"]
    )
    .expect(REGISTERED_ONCE)
});

pub(crate) static SELECTIONS_DEGRADED: LazyLock<IntCounter> = LazyLock::new(|| {
    register_int_counter!(
        "signalbox_tool_selections_degraded_total",
        "Selections made without the embedder."
    )
    .expect(REGISTERED_ONCE)
});

pub(crate) static AUDIT_DROPPED: LazyLock<IntCounter> = LazyLock::new(|| {
    register_int_counter!(
        "signalbox_tool_audit_dropped_total",
        "Audit records that could not be written."
    )
    .expect(REGISTERED_ONCE)
});

pub(crate) static DRIFT: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    register_int_gauge_vec!(
        "signalbox_tool_drift",
        "Differences between a descriptor and its live schema; -1 if that could not be read.",
        &["tool"]
    )
    .expect(REGISTERED_ONCE)
});
